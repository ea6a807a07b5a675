//! Learning whether the store is older than the server's record of this node, before anything is run.

use anyhow::Result;

use super::link::Link;
use super::receipts;
use super::served::Project;

/// Reads the receipts of what came in the node's name and is new to the store, and has the store act.
pub async fn verify(project: &Project) -> Result<()> {
    let sift = async |link: &Link| loop {
        let hashes = project.transact(|tx, name| tx.signs_of_restore(name)).await?;
        if hashes.is_empty() {
            return Ok(());
        }
        let (receipts, fault) = receipts::read(link, hashes).await;
        // This proves that the session was an admin's, and so that the receipts are real.
        link.web.users().await?;
        project.transact(move |tx, name| tx.keep_own_artifacts(name, &receipts)).await?;
        fault.map_or(Ok(()), Err)?;
    };
    project.with_link(sift).await?;
    if project.transact(|tx, name| tx.recover_from_restore(name)).await? {
        tracing::warn!(
            project = %project.name,
            "the store is older than this node's answers on the server; what they show as started is \
             not run again"
        );
    }
    Ok(())
}
