//! Giving the wiki the shipped patterns, made out for this node.

use anyhow::{Context, Result};
use ocx_protocol::pattern::Pattern;
use secrecy::ExposeSecret;
use serde_json::Value;

use super::document::{DEFAULT_USER, Draft};
use ocx_client::account::Account;
use ocx_client::patterns::FOLDER;
use ocx_client::site::Site;
use ocx_fossil::web::Web;

const SHIPPED: [(&str, &str); 3] = [
    ("make", include_str!("../../../../../examples/patterns/make.json")),
    ("cargo", include_str!("../../../../../examples/patterns/cargo.json")),
    ("agent", include_str!("../../../../../examples/patterns/agent.json")),
];

/// Adds those that the wiki lacks, in the node's session, if `agree` says so of their pages' names.
/// A page that someone has emptied stays empty.
pub async fn offer(
    draft: &Draft,
    web: Web,
    agree: impl FnOnce(&str) -> Result<bool>,
) -> Result<()> {
    let project = draft.project();
    let account = Account {
        url: project.url.clone(),
        login: project.login.clone(),
        cookie: web.cookie().expose_secret().to_owned(),
        ca_file: project.ca_file.as_ref().map(|file| file.to_path_buf()),
        node_logins: Default::default(),
        accepted: Default::default(),
    };
    let (site, mut missing) = (Site { account, web }, Vec::new());
    for (name, text) in SHIPPED {
        let page = format!("{FOLDER}{name}");
        match site.wiki_page(&page).await? {
            Some(_) => say!("Kept the wiki page {page}."),
            None => missing.push((page, made_out(draft, text)?.to_page(name))),
        }
    }
    let pages: Vec<&str> = missing.iter().map(|(page, _)| page.as_str()).collect();
    if pages.is_empty() || !agree(&pages.join(", "))? {
        return Ok(());
    }
    for (page, text) in &missing {
        site.write_wiki_page(page, text).await.with_context(|| format!("cannot write {page}"))?;
        say!("Added the wiki page {page}.");
    }
    Ok(())
}

fn made_out(draft: &Draft, text: &str) -> Result<Pattern> {
    let mut fields: Value = serde_json::from_str(text)?;
    fields["node"] = draft.config.name.as_str().into();
    let user = &mut fields["process"]["user"];
    if user == DEFAULT_USER && !draft.project().user.contains_key(DEFAULT_USER) {
        *user = draft.users[0].as_str().into();
    }
    Ok(Pattern::read(&fields.to_string())?)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_example_is_shipped() {
        let examples = concat!(env!("CARGO_MANIFEST_DIR"), "/../../examples/patterns");
        let files = std::fs::read_dir(examples).unwrap().map(|entry| entry.unwrap().file_name());
        let mut files: Vec<_> = files.map(|name| name.into_string().unwrap()).collect();
        let mut shipped = SHIPPED.map(|(name, _)| format!("{name}.json"));
        files.sort();
        shipped.sort();
        assert_eq!(files, shipped);
    }
}
