//! The name of an OCI image, as Docker's users write it, and the names of packages to put in one.

use std::{fmt, str::FromStr};

use crate::{hosts::is_host_and_port, refusal::quoted};

/// The registry of a name that gives none.
pub const DOCKER_HUB: &str = "docker.io";
/// The most packages of one job or run.
pub const MAX_PACKAGES: usize = 256;

/// An image, with all that its short name leaves out filled in.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Reference {
    registry: String,
    path: String,
    version: Version,
}

/// Which of a repository's images is meant.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Version {
    /// Whichever the registry has under this tag.
    Tag(String),
    /// The one with this digest, such as `sha256:3fa9…`.
    Digest(String),
}

/// Why a text names no image or package. It says what was found and what to write.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct BadName(String);

impl fmt::Display for BadName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl std::error::Error for BadName {}

impl Reference {
    /// The registry's host, with its port if one was given.
    pub fn registry(&self) -> &str {
        &self.registry
    }

    /// The repository's path in that registry, such as `library/debian`.
    pub fn path(&self) -> &str {
        &self.path
    }

    /// Its tag or digest. A name that has both counts by its digest alone.
    pub fn version(&self) -> &Version {
        &self.version
    }

    /// The image with this digest in the same repository.
    pub fn at(&self, digest: &str) -> Self {
        Self { version: Version::Digest(digest.to_owned()), ..self.clone() }
    }
}

/// Splits a name, or a glob of names, into registry, path, tag and digest. It checks nothing.
#[doc(hidden)]
pub fn parts(text: &str) -> (String, String, Option<&str>, Option<&str>) {
    let text = text.strip_prefix("docker://").unwrap_or(text);
    let (name, digest) = text.split_once('@').map_or((text, None), |(name, it)| (name, Some(it)));
    let tagged = name.rsplit_once(':').filter(|(_, tag)| !tag.contains('/'));
    let (name, tag) = tagged.map_or((name, None), |(name, tag)| (name, Some(tag)));
    let hosted =
        name.split_once('/').filter(|(host, _)| host.contains(['.', ':']) || *host == "localhost");
    let (host, path) = hosted.unwrap_or((DOCKER_HUB, name));
    let registry = registry_named(host);
    let is_official = registry == DOCKER_HUB && !path.contains('/');
    let path = if is_official { format!("library/{path}") } else { path.to_owned() };
    (registry, path, tag, digest)
}

/// The one spelling of a registry's host.
pub fn registry_named(host: &str) -> String {
    match host.to_ascii_lowercase().as_str() {
        "index.docker.io" | "registry-1.docker.io" => DOCKER_HUB.to_owned(),
        host => host.to_owned(),
    }
}

/// Whether `host` is a registry's, with or without a port.
pub fn is_registry(host: &str) -> bool {
    !host.contains(['*', '['])
        && (is_host_and_port(host) || is_host_and_port(&format!("{host}:443")))
}

impl FromStr for Reference {
    type Err = BadName;

    fn from_str(text: &str) -> Result<Self, BadName> {
        let (registry, path, tag, digest) = parts(text);
        let is_edge = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit();
        let is_component = |name: &str| {
            name.starts_with(is_edge)
                && name.ends_with(is_edge)
                && name.chars().all(|c| is_edge(c) || "._-".contains(c))
        };
        let is_tag = |tag: &str| {
            (1..=128).contains(&tag.len())
                && !tag.starts_with(['.', '-'])
                && tag.chars().all(|c| c.is_ascii_alphanumeric() || "._-".contains(c))
        };
        let fault = if text.contains("://") && !text.starts_with("docker://") {
            "starts like an address; leave out all up to \"://\""
        } else if text.contains('$') {
            "has a \"$\", and no variable is replaced here; for several images, use a matrix"
        } else if path.contains(|c: char| c.is_ascii_uppercase()) {
            "has a capital letter in its name; write that in lower case"
        } else if !is_registry(&registry) || path.len() > 255 || !path.split('/').all(is_component)
        {
            "is not an image's name; write one such as \"debian:12\" or \"images.example.org/team/tools:v2\""
        } else if !tag.is_none_or(is_tag) {
            "has no proper tag after its \":\"; use up to 128 letters, digits and \"._-\""
        } else if !digest.is_none_or(is_digest) {
            "has no proper digest after its \"@\"; write sha256: and 64 hexadecimal digits"
        } else {
            let tag = || Version::Tag(tag.unwrap_or("latest").to_owned());
            let version = digest.map_or_else(tag, |it| Version::Digest(it.to_owned()));
            return Ok(Self { registry, path, version });
        };
        Err(BadName(format!("{} {fault}", quoted(text))))
    }
}

impl fmt::Display for Reference {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { registry, path, version } = self;
        match version {
            Version::Tag(tag) => write!(f, "{registry}/{path}:{tag}"),
            Version::Digest(digest) => write!(f, "{registry}/{path}@{digest}"),
        }
    }
}

/// Whether `text` is `sha256:` and 64 digits in lower case.
pub fn is_digest(text: &str) -> bool {
    let digits = text.strip_prefix("sha256:").unwrap_or_default();
    digits.len() == 64 && digits.bytes().all(|c| matches!(c, b'0'..=b'9' | b'a'..=b'f'))
}

/// Refuses what a package manager would not read as one package, perhaps with its version.
pub fn validate_package(name: &str) -> Result<(), BadName> {
    let fault = if name.contains(char::is_whitespace) {
        "holds a space; give each package by itself, as in [\"make\", \"gcc\"]"
    } else if name.is_empty()
        || name.len() > 255
        || name.starts_with('-')
        || !name.bytes().all(|c| c.is_ascii_graphic())
    {
        "is not a package's name; write one such as \"make\", and use setup for anything else"
    } else {
        return Ok(());
    };
    Err(BadName(format!("{} {fault}", quoted(name))))
}
