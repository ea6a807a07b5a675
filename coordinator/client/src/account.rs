//! What is remembered about each server, in a private file apiece, and which one a command means.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, DirBuilder};
use std::io::{ErrorKind, Write};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use ocx_fossil::http::Http;
use ocx_fossil::site::Site;
use ocx_fossil::url::BaseUrl;
use serde::{Deserialize, Serialize};

use crate::checkout;
use crate::inside::{self, unless_inside};

/// One login on one server. It has no `Debug`, because of the cookie.
#[derive(Serialize, Deserialize)]
pub struct Account {
    pub url: BaseUrl,
    /// The user's name there.
    pub login: String,
    /// The web session. The password is never stored.
    pub cookie: String,
    /// The only certificate authorities to trust, if not the system's.
    #[serde(default)]
    pub ca_file: Option<PathBuf>,
    /// The login of each node that does not post under its own name.
    #[serde(default)]
    pub node_logins: BTreeMap<String, String>,
    /// The versions of each pattern that the user has said yes to.
    #[serde(default)]
    pub accepted: BTreeMap<String, BTreeSet<String>>,
}

impl Account {
    /// What is stored for `url`, if anything.
    pub fn load(url: &BaseUrl) -> Result<Option<Self>> {
        read(&file_for(url)?)
    }

    /// The account for the server that was named, else the checkout's, else the only one.
    pub fn choose(server: Option<&str>) -> Result<Self> {
        let url = match server {
            Some(url) => Some(url.parse().map_err(anyhow::Error::msg)?),
            None => checkout::remote()?.map(|remote| remote.url),
        };
        if let Some(url) = url {
            let missing =
                || unless_inside(format!("you are not logged in to {url}; run: ocx2 login {url}"));
            return Self::load(&url)?.with_context(missing);
        }
        let mut all = Self::all()?;
        match all.len() {
            0 => bail!(unless_inside("you are not logged in; run: ocx2 login URL")),
            1 => Ok(all.remove(0)),
            _ => bail!(
                "you are logged in to several servers; work inside a checkout, or choose one with \
                 --server or OCX_SERVER:{}",
                all.iter().map(|account| format!("\n  {}", account.url)).collect::<String>()
            ),
        }
    }

    /// The account that `site` was opened with.
    pub fn of(site: &Site) -> Result<Self> {
        Self::choose(Some(site.url().as_str()))
    }

    /// Every stored account, by address.
    fn all() -> Result<Vec<Self>> {
        let directory = directory()?;
        let entries = match fs::read_dir(&directory) {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(Vec::new()),
            entries => entries.with_context(|| format!("cannot read {}", directory.display()))?,
        };
        let mut files: Vec<_> = entries.flatten().map(|entry| entry.path()).collect();
        files.retain(|file| file.extension().is_some_and(|it| it == "json"));
        files.sort();
        files.iter().filter_map(|file| read(file).transpose()).collect()
    }

    pub fn http(&self) -> Result<Http> {
        Http::new(self.url.clone(), self.ca_file.as_deref())
    }

    /// Replaces its file in one step, with mode 0600.
    pub fn save(&self) -> Result<()> {
        let directory = directory()?;
        let path = file_for(&self.url)?;
        let write = || -> Result<()> {
            DirBuilder::new().recursive(true).mode(0o700).create(&directory)?;
            let mut file = tempfile::NamedTempFile::new_in(&directory)?;
            writeln!(file, "{}", serde_json::to_string_pretty(self)?)?;
            file.as_file().sync_all()?;
            file.persist(&path)?;
            Ok(())
        };
        write().with_context(|| format!("cannot write {}", path.display()))
    }

    pub fn forget(&self) -> Result<()> {
        let path = file_for(&self.url)?;
        fs::remove_file(&path).with_context(|| format!("cannot remove {}", path.display()))
    }
}

fn read(path: &Path) -> Result<Option<Account>> {
    let bytes = match fs::read(path) {
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
        bytes => bytes.with_context(|| format!("cannot read {}", path.display()))?,
    };
    serde_json::from_slice(&bytes).map(Some).or_else(|error| {
        let then = inside::only_outside(" and run: ocx2 login");
        bail!("{}:{} is damaged; remove it{then}", path.display(), error.line())
    })
}

fn file_for(url: &BaseUrl) -> Result<PathBuf> {
    let name: String = form_urlencoded::byte_serialize(url.as_str().as_bytes()).collect();
    Ok(directory()?.join(name + ".json"))
}

fn directory() -> Result<PathBuf> {
    let variable = |name| std::env::var_os(name).map(PathBuf::from).filter(|it| it.is_absolute());
    let config = variable("XDG_CONFIG_HOME").or_else(|| Some(variable("HOME")?.join(".config")));
    let config = config
        .context(unless_inside("there is nowhere to keep a login; set HOME or XDG_CONFIG_HOME"))?;
    Ok(config.join("ocx/servers"))
}
