//! `[images]`, `[registry."HOST"]`, and the globs in a user's `images`.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Result, ensure};
use globset::Glob;
use ocx_protocol::image::{self, Reference, Version};
use ocx_protocol::units::{Size, Span};
use serde::Deserialize;

use crate::config::paths::Absolute;
use crate::jail::egress::Host;

/// How images are stored.
#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct ImagesConfig {
    /// The most that all of them may take together.
    pub max_size: Size,
    /// The time after which a tag is looked up again.
    pub refresh: Span,
    /// The age at which `packages` and `setup` are done again.
    pub rebuild: Span,
}

impl Default for ImagesConfig {
    fn default() -> Self {
        Self {
            max_size: Size(20 << 30),
            refresh: Span(Duration::from_hours(1)),
            rebuild: Span(Duration::from_hours(7 * 24)),
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct RegistryConfig {
    /// The file that holds `USER:PASSWORD`.
    pub credentials_file: Option<PathBuf>,
    /// The authority that signed its certificate, if the system does not know it.
    pub ca_file: Option<Absolute>,
}

impl RegistryConfig {
    /// Whether the registry at `host` may be spoken to without verified TLS.
    pub fn may_be_plain(&self, host: &str) -> bool {
        let name = host.split(':').next().unwrap_or_default();
        self.ca_file.is_none() && Host::new(name, 0).is_loopback()
    }
}

pub(super) fn check(registries: &BTreeMap<String, RegistryConfig>) -> Result<()> {
    for host in registries.keys() {
        ensure!(
            image::is_registry(host),
            "registry.{host:?}: is not a host; write it as in an image's name, such as \
             [registry.\"registry.example.org:5000\"]"
        );
        let usual = image::registry_named(host);
        ensure!(*host == usual, "registry.{host:?}: write it as [registry.{usual:?}]");
    }
    Ok(())
}

/// Some images: a name in which `*` stands for any text, within its host, its path or its tag.
#[derive(Clone, Debug, PartialEq, Eq, Deserialize)]
#[serde(try_from = "String")]
pub struct ImageGlob {
    /// As the operator wrote it.
    pub text: String,
    registry: Glob,
    path: Glob,
    /// Of `:TAG` or `@DIGEST`.
    version: Glob,
}

impl ImageGlob {
    pub fn covers(&self, image: &Reference) -> bool {
        let version = match image.version() {
            Version::Tag(tag) => format!(":{tag}"),
            Version::Digest(digest) => format!("@{digest}"),
        };
        [(&self.registry, image.registry()), (&self.path, image.path()), (&self.version, &version)]
            .iter()
            .all(|(glob, text)| glob.compile_matcher().is_match(text))
    }

    /// Whether it leaves nothing of a name to choose.
    pub fn is_one_image(&self) -> bool {
        ![&self.registry, &self.path, &self.version].iter().any(|part| part.glob().contains('*'))
    }

    /// The registry's host, if it names just one.
    pub fn registry(&self) -> Option<&str> {
        Some(self.registry.glob()).filter(|host| image::is_registry(host))
    }
}

impl TryFrom<String> for ImageGlob {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        let (mut registry, mut path, tag, digest) = image::parts(&text);
        match text.rsplit_once('/') {
            None if text == "*" => {
                registry = "*".into();
                path = "*".into();
            }
            // Only a name of one word means an official image.
            Some((_, last)) if last.starts_with('*') && !text.contains("library/") => {
                path = path.replacen("library/", "", 1);
            }
            _ => {}
        }
        // A digest says nothing of a tag, so only a glob of all tags covers one.
        let version = match (tag, digest) {
            (_, Some(digest)) => format!("@{digest}"),
            (None | Some("*"), None) => "*".into(),
            (Some(tag), None) => format!(":{tag}"),
        };
        let wrong =
            || format!("{text:?} is not like \"debian:*\" or \"images.example.org/team/*\"");
        let is_plain = |c: char| c.is_ascii_alphanumeric() || "*./:@_-".contains(c);
        if !text.chars().all(is_plain) || path.split('/').any(str::is_empty) || tag == Some("") {
            return Err(wrong());
        }
        let [registry, path, version] =
            [registry, path, version].map(|glob| Glob::new(&glob).map_err(|_| wrong()));
        Ok(Self { registry: registry?, path: path?, version: version?, text })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_glob_covers_what_it_names_however_that_is_spelt_and_no_more() {
        let digest = format!("sha256:{}", "a".repeat(64));
        let pinned = format!("debian@{digest}");
        let both = format!("debian:12@{digest}");
        for (glob, covered, not) in [
            ("debian", &["debian:12", "docker.io/library/debian", &pinned][..], &["x/debian"][..]),
            ("debian:*", &["debian", &pinned], &["debian-x", "debian.example/a", "debian:5000/a"]),
            ("debian:12*", &["debian:12-slim"], &["debian:11", &pinned, &both]),
            (&pinned, &[&both], &["debian:12"]),
            ("deb*", &["debian"], &["debby/x", "deb.example/x"]),
            (
                "images.example.org/team/*",
                &["IMAGES.example.org/team/a/b:1"],
                &["images.example.org/teams/a", "images.example.org.x/team/a"],
            ),
            ("*.example.org/*", &["a.example.org/b"], &["evil.test/a.example.org/b"]),
            ("docker.io/*", &["debian", "team/a"], &["images.example.org/a"]),
            ("docker.io/library/*", &["debian"], &["team/a"]),
            ("localhost:5000/*", &["localhost:5000/a"], &["localhost:5001/a", "localhost/a"]),
            ("*", &["debian", "images.example.org/a/b", &pinned], &[]),
        ] {
            let glob = ImageGlob::try_from(glob.to_owned()).unwrap();
            let covers = |name: &&str| glob.covers(&name.parse().unwrap());
            assert!(covered.iter().all(covers) && !not.iter().any(covers), "{}", glob.text);
        }
        for wrong in
            ["", "debian:", "https://images.example.org/*", "debian, alpine", "images.example.org/"]
        {
            assert!(ImageGlob::try_from(wrong.to_owned()).is_err(), "{wrong}");
        }
    }

    #[test]
    fn only_loopback_without_an_authority_may_be_plain() {
        let usual = RegistryConfig::default();
        assert!(["localhost", "127.0.0.1:5000"].iter().all(|it| usual.may_be_plain(it)));
        assert!(!["10.0.0.1:5000", "localhost.example"].iter().any(|it| usual.may_be_plain(it)));
        let private = RegistryConfig { ca_file: Some(Absolute::known("/ca")), ..usual };
        assert!(!private.may_be_plain("localhost:5000"));
    }
}
