//! Learning whether the store is older than the server's record of this node, before anything is run.

use anyhow::Result;

use super::link::Link;
use super::receipts;
use super::served::Project;

/// Reads the receipts of what came in the node's name and is new to the store, and has the store act.
pub async fn verify(project: &Project) -> Result<()> {
    let hashes = project.transact(|tx, name| tx.echoes(name)).await?;
    if hashes.is_empty() {
        return Ok(());
    }
    let read = async |link: &Link| {
        let (receipts, fault) = receipts::read(link, hashes.clone()).await;
        fault.map_or(Ok(()), Err)?;
        // This proves that the session was an admin's, and so that the receipts are real.
        link.web.users().await?;
        Ok(receipts)
    };
    let (receipts, login) = (project.with_link(read).await?, project.config()?.login);
    let own =
        receipts.into_iter().filter(|(_, it)| it.as_ref().is_some_and(|it| it.sender == login));
    let own = own.map(|(hash, _)| hash).collect();
    if project.transact(move |tx, name| tx.follow_echoes(name, &own)).await? {
        tracing::warn!(
            project = %project.name,
            "the store is older than this node's answers on the server; what they show as started is \
             not run again, and the present check-ins and tags are history"
        );
    }
    Ok(())
}
