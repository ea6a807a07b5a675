//! The projects that are served just now, for runs to find theirs.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::rc::Rc;

use anyhow::{Context, Result};
use ocx_core::ids::ProjectName;

use super::mirror::Mirror;
use super::served::Project;

/// Each project's mirror, which leads to the project.
#[derive(Clone, Debug, Default)]
pub struct Projects(Rc<RefCell<BTreeMap<ProjectName, Rc<Mirror>>>>);

impl Projects {
    pub fn add(&self, mirror: Rc<Mirror>) {
        self.0.borrow_mut().insert(mirror.project.name.clone(), mirror);
    }

    pub fn remove(&self, name: &ProjectName) {
        self.0.borrow_mut().remove(name);
    }

    pub fn mirror(&self, name: &ProjectName) -> Result<Rc<Mirror>> {
        let mirror = self.0.borrow().get(name).cloned();
        mirror.with_context(|| format!("the project {name} is no longer served"))
    }

    pub fn get(&self, name: &ProjectName) -> Result<Rc<Project>> {
        Ok(self.mirror(name)?.project.clone())
    }

    pub fn all(&self) -> Vec<Rc<Project>> {
        self.0.borrow().values().map(|mirror| mirror.project.clone()).collect()
    }
}
