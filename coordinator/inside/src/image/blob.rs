//! A file of the image, checked against its digest and size as it is read.

use std::fs::File;
use std::io::{self, ErrorKind, Read};
use std::path::Path;

use ring::digest::{Context, SHA256};
use serde::Deserialize;

use super::failure::{Result, quoted, refuse};

/// What a manifest says of a blob.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Descriptor {
    pub media_type: String,
    pub digest: Digest,
    pub size: u64,
}

/// A SHA-256 in hex, which is thus safe as a file's name and in a message.
#[derive(Deserialize)]
#[serde(try_from = "String")]
pub struct Digest(String);

impl TryFrom<String> for Digest {
    type Error = String;

    fn try_from(text: String) -> std::result::Result<Self, String> {
        let is_hex = |hex: &str| hex.bytes().all(|it| matches!(it, b'0'..=b'9' | b'a'..=b'f'));
        match text.strip_prefix("sha256:") {
            Some(hex) if hex.len() == 64 && is_hex(hex) => Ok(Self(hex.into())),
            _ => Err(format!("{} is not a sha256 digest", quoted(text))),
        }
    }
}

impl std::fmt::Display for Digest {
    fn fmt(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
        write!(out, "sha256:{}", self.0)
    }
}

pub struct Blob<'a> {
    file: File,
    wanted: &'a Descriptor,
    hash: Context,
    /// Kept here because a decoder would pass a failing disk off as corrupt data.
    fault: Option<io::Error>,
}

impl<'a> Blob<'a> {
    pub fn open(layers: &Path, wanted: &'a Descriptor) -> Result<Self> {
        let file = match File::open(layers.join(&wanted.digest.0)) {
            Err(error) if error.kind() == ErrorKind::NotFound => {
                refuse!("the blob is missing; push the image again")
            }
            opened => opened?,
        };
        let found = file.metadata()?.len();
        let size = wanted.size;
        if found != size {
            refuse!(
                "the blob has {found} bytes where the manifest says {size}; push the image again"
            );
        }
        Ok(Self { file, wanted, hash: Context::new(&SHA256), fault: None })
    }

    /// Reads what is left, and says whether the whole was what the manifest names.
    pub fn verify(mut self) -> Result<()> {
        let drained = io::copy(&mut self, &mut io::sink());
        self.fault.map_or(drained, Err)?;
        let found = Digest(hex::encode(self.hash.finish()));
        if found.0 != self.wanted.digest.0 {
            refuse!("the blob was changed, and its digest is now {found}; push the image again");
        }
        Ok(())
    }
}

impl Read for Blob<'_> {
    fn read(&mut self, into: &mut [u8]) -> io::Result<usize> {
        let count = self.file.read(into).map_err(|error| self.fault.insert(error).kind())?;
        self.hash.update(&into[..count]);
        Ok(count)
    }
}
