//! Speaking to a registry, through skopeo. It runs as the node's user, and opens no layer.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use ocx_core::config::Config;
use ocx_protocol::image::Reference;
use secrecy::{ExposeSecret, SecretString};

use crate::config::read_secret;
use crate::keeper::Target;
use crate::tree;

/// How an operator tells the node of a proxy or of the system's authorities.
const PASSED_ON: [&str; 7] =
    ["PATH", "HTTPS_PROXY", "https_proxy", "NO_PROXY", "no_proxy", "SSL_CERT_FILE", "SSL_CERT_DIR"];

pub fn find_skopeo() -> Result<PathBuf> {
    which::which("skopeo").ok().context("the node lacks skopeo; ask its operator to install that")
}

/// `USER:PASSWORD`, from the text of a `credentials_file`.
pub fn read_credentials(text: &SecretString) -> Result<&str> {
    let line = text.expose_secret().trim();
    let is_fit = line.contains(':') && !line.contains('\n') && !line.starts_with(['{', ':']);
    ensure!(is_fit, "it must hold one line, USER:PASSWORD");
    Ok(line)
}

/// skopeo, set up for one registry.
#[derive(Debug)]
pub struct Skopeo {
    program: PathBuf,
    /// Its home, which no jail can be shown.
    home: PathBuf,
    verifies: bool,
    /// What its output must not show.
    pub secrets: Vec<String>,
}

impl Skopeo {
    /// Writes the credentials and the authority of `image`'s registry in `home`, until this is dropped.
    pub fn new(config: &Config, image: &Reference, home: PathBuf) -> Result<Self> {
        let host = image.registry();
        let registry = config.registry.get(host).cloned().unwrap_or_default();
        let program = find_skopeo()?;
        let verifies = !registry.may_be_plain(host);
        let mut skopeo = Self { program, home, verifies, secrets: Vec::new() };
        tree::remove(&skopeo.home)?;
        tree::make_private(&skopeo.home.join("authorities"))?;
        // The thread is not told of the node's paths.
        let unusable = |key: &str, error: anyhow::Error| {
            tracing::warn!("registry.{host:?}.{key}: {error:#}");
            anyhow::anyhow!("the node cannot use its {key} for {host}; tell its operator")
        };
        if let Some(file) = &registry.ca_file {
            let copied = fs::copy(&**file, skopeo.home.join("authorities/ca.crt"));
            copied.map_err(|error| unusable("ca_file", error.into()))?;
        }
        let mut logins = serde_json::json!({"auths": {}});
        if let Some(file) = &registry.credentials_file {
            let line = read_secret(file).and_then(|text| Ok(read_credentials(&text)?.to_owned()));
            let line = line.map_err(|error| unusable("credentials_file", error))?;
            logins["auths"][host]["auth"] = STANDARD.encode(&line).into();
            skopeo.secrets.extend(line.split_once(':').map(|(_, password)| password.to_owned()));
            skopeo.secrets.push(line);
        }
        fs::write(skopeo.home.join("auth.json"), logins.to_string())?;
        Ok(skopeo)
    }

    /// The command that writes the manifest of `image` to [`Self::manifest`].
    pub fn look_up(&self, image: &Reference) -> Target {
        // A keeper cleans the output that it reads, which would change the manifest's digest.
        let redirect =
            ["/bin/sh", "-c", r#"exec "$@" >"$0""#, &self.manifest().display().to_string()];
        self.command(redirect.map(str::to_owned).into(), ["inspect", "--raw"], "--", image)
    }

    pub fn manifest(&self) -> PathBuf {
        self.home.join("manifest")
    }

    /// The command that puts the manifest and the blobs in `layers`.
    pub fn download(&self, image: &Reference, layers: &Path) -> Target {
        let mut target = self.command(Vec::new(), ["copy", "--quiet"], "--src-", image);
        if let Target::Unconfined { command, .. } = &mut target {
            command.push(format!("dir:{}", layers.display()));
        }
        target
    }

    fn command(
        &self,
        mut command: Vec<String>,
        verb: [&str; 2],
        flag: &str,
        image: &Reference,
    ) -> Target {
        let home = self.home.display().to_string();
        // OCX checks digests and no signatures, whatever this host's other container tools do.
        command.extend([self.program.display().to_string(), "--insecure-policy".into()]);
        command.extend(verb.map(str::to_owned));
        command.extend([
            format!("{flag}authfile={home}/auth.json"),
            format!("{flag}cert-dir={home}/authorities"),
            format!("{flag}tls-verify={}", self.verifies),
            format!("docker://{image}"),
        ]);
        let passed = PASSED_ON.iter().filter_map(|&it| Some((it.into(), std::env::var(it).ok()?)));
        let own = ["HOME", "XDG_RUNTIME_DIR", "TMPDIR"].map(|name| (name.to_owned(), home.clone()));
        Target::Unconfined { command, env: passed.chain(own).collect(), cwd: home }
    }
}

impl Drop for Skopeo {
    fn drop(&mut self) {
        // What stays is swept with the run's log.
        let _ = tree::remove(&self.home);
    }
}

/// skopeo's message, without the time and level that its log adds.
pub fn complaint(words: &str) -> String {
    let Some((_, message)) = words.rsplit_once(" msg=") else { return words.to_owned() };
    let message = serde_json::from_str(message).unwrap_or_else(|_| message.to_owned());
    // skopeo starts every error with these words, which wrongly suggest a typing mistake.
    let cause =
        message.strip_prefix("Error parsing image name").and_then(|it| it.split_once("\": "));
    cause.map_or(&*message, |(_, cause)| cause).to_owned()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_complaint_is_only_its_cause() {
        let said = r#"time="1" level=fatal msg="Error parsing image name \"docker://a:1\": \"b\" is down""#;
        assert_eq!([complaint(said), complaint("killed")], ["\"b\" is down", "killed"]);
    }

    #[test]
    fn credentials_are_one_line_as_any_editor_saves_it() {
        assert_eq!(read_credentials(&"me:a:b \r\n".into()).unwrap(), "me:a:b");
        for wrong in ["token", ":x", "me:a\nyou:b", r#"{"auths": {}}"#] {
            assert!(read_credentials(&wrong.into()).is_err(), "{wrong}");
        }
    }
}
