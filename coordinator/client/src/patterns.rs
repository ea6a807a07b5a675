//! `ocx2 pattern`, and the consent that `create` needs before it uses one.

use std::path::{Path, PathBuf};
use std::str::FromStr;

use anyhow::{Context, Result, anyhow, ensure};
use ocx_fossil::site::Site;
use ocx_fossil::site::wiki::WikiPage;
use ocx_inside::terminal::{self, one_line, print, tell};
use ocx_protocol::pattern::{FOLDER, Pattern};
use serde_json::{Value, json};

use crate::account::Account;
use crate::check::located;
use crate::login;

/// Whoever can write the page could search for another version with a shorter prefix.
const FEWEST_DIGITS: usize = 16;

#[derive(Debug, clap::Subcommand)]
pub enum PatternCommand {
    /// List the patterns, and whether you have accepted each
    List {
        /// Print JSON
        #[arg(long)]
        json: bool,
    },
    /// Print a pattern's fields
    Show {
        /// The pattern
        name: Name,
        /// Print JSON that also holds the pattern's hash
        #[arg(long)]
        json: bool,
    },
    /// Store a pattern as the wiki page run/NAME, and print NAME@HASH
    Put {
        /// What to call it
        name: Name,
        /// A JSON object with any of a run's fields; "-" is standard input
        file: PathBuf,
    },
}

impl PatternCommand {
    pub async fn run(self, server: Option<&str>) -> Result<()> {
        match self {
            Self::List { json } => list(&login::open(server).await?, json).await,
            Self::Show { name, json } => {
                let site = login::open(server).await?;
                let Stored { version, pattern } = Stored::fetch(&site, &name).await?;
                let name = &name.name;
                let status = status(&Account::of(&site)?, name, &version);
                if json {
                    let fields = pattern.fields();
                    print(
                        json!({"name": name, "hash": version, "status": status, "fields": fields}),
                    )?;
                } else {
                    tell(format_args!("{name}@{version} ({status})"));
                    print(pattern.to_json())?;
                }
                Ok(())
            }
            Self::Put { name: Name { name, hash }, file } => {
                ensure!(hash.is_none(), "the server makes the hash; give only the name {name}");
                let text = read_file(&file)?.to_page(&name);
                let site = login::open(server).await?;
                let version = site.write_wiki_page(&format!("{FOLDER}{name}"), &text).await?;
                accept(&mut Account::of(&site)?, &name, &version)?;
                Ok(print(format_args!("{name}@{version}"))?)
            }
        }
    }
}

async fn list(site: &Site, json: bool) -> Result<()> {
    let account = Account::of(site)?;
    let describe = |page: &WikiPage| {
        let name = &page.name[FOLDER.len()..];
        let pattern = Pattern::read(&page.content).ok();
        let status =
            if pattern.is_some() { status(&account, name, &page.version) } else { "invalid" };
        let objective = pattern.as_ref().map(|pattern| &pattern.fields()["objective"]);
        json!({"name": name, "hash": page.version, "status": status, "objective": objective})
    };
    let patterns: Vec<Value> = site.wiki_pages(FOLDER).await?.iter().map(describe).collect();
    if json {
        print(json!(patterns))?;
    } else if patterns.is_empty() {
        tell("There are no patterns yet. Store one with: ocx2 pattern put NAME FILE");
    } else {
        let row = |it: &Value| {
            let cell = |key: &str| it[key].as_str().unwrap_or_default();
            let hash = format!("{:.FEWEST_DIGITS$}", cell("hash"));
            [
                one_line(cell("name"), 60),
                hash,
                cell("status").into(),
                one_line(cell("objective"), 60),
            ]
        };
        terminal::table(
            ["NAME", "HASH", "STATUS", "OBJECTIVE"],
            patterns.iter().map(row).collect(),
        )?;
    }
    Ok(())
}

pub fn read_file(path: &Path) -> Result<Pattern> {
    Pattern::read(&terminal::read_text(path)?)
        .map_err(|refusal| anyhow!(located(&terminal::name_of(path), &refusal)))
}

/// `NAME` or `NAME@HASH`.
#[derive(Clone, Debug)]
pub struct Name {
    name: String,
    hash: Option<String>,
}

impl FromStr for Name {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let (name, hash) = match text.split_once('@') {
            Some((name, hash)) => (name, Some(hash)),
            None => (text, None),
        };
        let name = name.strip_prefix(FOLDER).unwrap_or(name);
        let is_plain = name.chars().all(|c| c.is_alphanumeric() || "-_./".contains(c));
        if !is_plain || !(1..=90).contains(&name.len()) {
            return Err("a pattern's name is up to 90 letters, digits and \"-_./\"".into());
        }
        let is_hash =
            |it: &str| it.len() >= FEWEST_DIGITS && it.bytes().all(|c| c.is_ascii_hexdigit());
        if !hash.is_none_or(is_hash) {
            return Err(format!("after the @, give at least {FEWEST_DIGITS} digits of its hash"));
        }
        Ok(Self { name: name.to_owned(), hash: hash.map(str::to_ascii_lowercase) })
    }
}

/// The current version of a pattern in the wiki.
pub struct Stored {
    version: String,
    pub pattern: Pattern,
}

impl Stored {
    /// Fails if `name` pins another version.
    pub async fn fetch(site: &Site, Name { name, hash }: &Name) -> Result<Self> {
        let page = site.wiki_page(&format!("{FOLDER}{name}")).await?.filter(|page| !page.is_empty);
        let WikiPage { version, content, name: page, .. } = page.with_context(|| {
            let advice = if Path::new(name).is_file() {
                "for a file, use --file"
            } else {
                "see: ocx2 pattern list"
            };
            format!("{} has no pattern {name}; {advice}", site.url())
        })?;
        ensure!(
            hash.as_ref().is_none_or(|hash| version.starts_with(hash)),
            "the pattern is now {name}@{version}, not the version that you named; read it with: \
             ocx2 pattern show {name}"
        );
        let pattern = Pattern::read(&content)
            .map_err(|refusal| anyhow!(located(&format!("the wiki page {page}"), &refusal)))?;
        Ok(Self { version, pattern })
    }

    /// Makes sure that the user has agreed to this version: a run is sent with their rights, and
    /// people with fewer can write the page.
    pub fn have_accepted(&self, account: &mut Account, Name { name, hash }: &Name) -> Result<()> {
        let version = &self.version;
        let status = status(account, name, version);
        if status == "accepted" {
            return Ok(());
        }
        if hash.is_none() {
            let news =
                if status == "new" { "is new to you" } else { "has changed since you accepted it" };
            tell(format_args!("The pattern {name} {news}:\n\n{}\n", self.pattern.to_json()));
            ensure!(
                terminal::is_attended(),
                "there is no terminal to ask at, so nothing was posted; to accept the pattern, \
                 name it {name}@{version}"
            );
            let answer = terminal::ask(&format!("Run it as {}? [y/N]", account.login))?;
            ensure!(matches!(&*answer.to_lowercase(), "y" | "yes"), "nothing was posted");
        }
        accept(account, name, version)
    }
}

fn status(account: &Account, name: &str, version: &str) -> &'static str {
    match account.accepted.get(name) {
        None => "new",
        Some(versions) if versions.contains(version) => "accepted",
        Some(_) => "changed",
    }
}

fn accept(account: &mut Account, name: &str, version: &str) -> Result<()> {
    account.accepted.entry(name.to_owned()).or_default().insert(version.to_owned());
    account.save()
}
