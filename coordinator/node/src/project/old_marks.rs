//! Telling the symbolic marks of release 0.1.0 from people's tags with such names, as `qa-passed` is.

use anyhow::Result;
use ocx_fossil::{Leaf, mark, repository};

use super::mirror::Mirror;
use super::served::Project;

/// Asks for a look at the branches if there has been none since the upgrade.
pub async fn ask_for_look(project: &Project) {
    let is_due = async || project.transact(|tx, name| tx.awaits_old_marks(name)).await;
    if project.troubles.retry(format!("the marks of {}", project.name)).until_done(is_due).await {
        project.to_branches.notify_one();
    }
}

/// Keeps the marks among `tags` from starting jobs, and replaces this node's.
pub async fn sort_out(mirror: &Mirror, tags: &[Leaf]) -> Result<()> {
    let project = &mirror.project;
    let mut alike = tags.to_vec();
    alike.retain(|tag| mark::read_old(&tag.branch).is_some());
    let new = project.transact(move |tx, name| tx.new_tags(name, alike)).await?;
    let mut found = Vec::new();
    let mut people = Vec::new();
    if !new.is_empty() {
        let users = project.with_link(async |link| Ok(link.web.users().await?)).await?;
        let read = mirror.read(move |db, _| {
            let authors: Result<Vec<_>, _> =
                new.iter().map(|tag| repository::tagged_by(db, tag)).collect();
            Ok(Vec::from_iter(new.into_iter().zip(authors?)))
        });
        for (tag, author) in read.await? {
            match author {
                Some(login) if users.is_node(&login) => found.push((tag, login)),
                _ => people.push(tag),
            }
        }
    }
    project.transact(move |tx, name| tx.take_old_marks(name, &found, &people)).await
}
