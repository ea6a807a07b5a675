//! Emptying a project's outbox.

use anyhow::Result;

use super::served::Project;

/// Pushes the outbox whenever it holds something.
pub async fn push(project: &Project) {
    loop {
        let retry = project.troubles.retry(format!("posting to {}", project.name));
        if !retry.until_done(async || push_some(project).await).await {
            project.to_push.notified().await;
        }
    }
}

async fn push_some(project: &Project) -> Result<bool> {
    let (artifacts, last) = project.transact(|tx, name| tx.unsent(name)).await?;
    if artifacts.is_empty() {
        return Ok(false);
    }
    project.with_link(async |link| Ok(link.sync.push(&artifacts).await?)).await?;
    project.transact(move |tx, name| tx.sent(name, last)).await.map(|()| true)
}
