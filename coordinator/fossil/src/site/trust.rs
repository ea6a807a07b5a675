//! Whether a post is a node's. Anyone can type an `ended`, and whoever may push can sign it with
//! any name; only an admin is shown who really sent it.

use std::cell::RefCell;
use std::collections::HashMap;

use anyhow::Result;
use tokio::sync::OnceCell;

use super::{Post, Site};
use crate::Fault;
use crate::users::Users;

/// Checks as much as the login can, and remembers what it found.
pub struct Trust<'a> {
    pub site: &'a Site,
    /// `None` for a login that is not an admin.
    users: OnceCell<Option<Users>>,
    /// For each post, whether its author sent it.
    genuine: RefCell<HashMap<String, bool>>,
}

impl<'a> Trust<'a> {
    pub fn new(site: &'a Site) -> Self {
        Self { site, users: OnceCell::new(), genuine: RefCell::default() }
    }

    /// Whether the login holds admin or setup.
    pub async fn is_admin(&self) -> Result<bool> {
        Ok(self.users().await?.is_some())
    }

    pub async fn is_login_of(&self, node: &str, login: &str) -> Result<bool> {
        let expected = self.site.node_logins.get(node).map_or(node, String::as_str);
        Ok(match self.users().await? {
            Some(users) => login == expected && users.is_admin(login) || users.is_node(login),
            None => login == expected,
        })
    }

    /// Whether `post` counts as the word of `node`.
    pub async fn is_from(&self, node: &str, post: &Post) -> Result<bool> {
        let author = &post.author;
        let is_in_its_name = self.is_login_of(node, author).await?;
        if !is_in_its_name || !self.is_admin().await? {
            return Ok(is_in_its_name);
        }
        if let Some(known) = self.genuine.borrow().get(&post.hash) {
            return Ok(*known);
        }
        let receipt = self.site.web.receipt(&post.hash).await?;
        let genuine = receipt.is_some_and(|it| it.only_a_post && it.sender == *author);
        self.genuine.borrow_mut().insert(post.hash.clone(), genuine);
        Ok(genuine)
    }

    async fn users(&self) -> Result<Option<&Users>> {
        let ask = async || match self.site.web.users().await {
            Err(Fault::NotAdmin { .. }) => Ok(None),
            users => users.map(Some),
        };
        Ok(self.users.get_or_try_init(ask).await?.as_ref())
    }
}
