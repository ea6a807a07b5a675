//! A host for workers: a jailer of its own, and a configuration with no project.

use std::os::unix::fs::chown;
use std::path::PathBuf;

use crate::host::{files_below, fossil, make_dir, write_file};
use crate::jailer::Jailer;
use crate::lab::Lab;
use crate::settings::Settings;

/// One such host. Its workers run as the same id as the lab's nodes.
pub struct WorkerHost {
    pub name: String,
    /// Its `node.toml`.
    pub config: PathBuf,
    pub state: PathBuf,
    /// Its jailer, which is not started yet.
    pub jailer: Jailer,
}

impl WorkerHost {
    /// Makes it in the directory `name` of the lab. `config` and `policy` are further lines of TOML.
    pub fn create(lab: &Lab, name: &str, config: &str, policy: &str) -> Self {
        let dir = lab.dir().join(name);
        let node = lab.node();
        let mut extra = Settings::default();
        let state = dir.join("state");
        make_dir(&dir, 0o755);
        make_dir(&state, 0o700);
        chown(&state, Some(node.uid), Some(node.uid)).unwrap();
        extra.set("", policy);
        let jailer = Jailer::create(lab.dir(), &dir, &state.join("work"), &extra);
        let release = &node.release;
        let socket = &jailer.socket;
        let fossil = fossil();
        let text = format!(
            "name = {name:?}\nstate = {state:?}\nrelease = {release:?}\njailer = {socket:?}\n\
             fossil = {fossil:?}\n{config}\n"
        );
        write_file(&dir.join("node.toml"), &text, 0o644);
        Self { name: name.to_owned(), config: dir.join("node.toml"), state, jailer }
    }

    /// What jobs have left there, apart from images and caches.
    pub fn leftovers(&self) -> Vec<PathBuf> {
        let own = [
            "workers/runs",
            "work/.workers/.jobs",
            "work/.workers/.sockets",
            "work/.workers/.copies",
        ];
        own.iter().flat_map(|dir| files_below(&self.state.join(dir))).collect()
    }
}
