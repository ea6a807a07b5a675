//! Finding secrets in the files that a run keeps or publishes. This is always done on the node, since a
//! worker does not know them all.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, Read, Seek};
use std::path::{Path, PathBuf};

use anyhow::{Result, bail};
use flate2::bufread::{DeflateDecoder, MultiGzDecoder};
use ocx_core::run::plan::Plan;
use ocx_core::run::record::Record;
use ocx_core::run::verdict::Fault;
use ocx_protocol::quoted;

use super::runner::Runner;
use super::{credentials, masks};
use crate::keeper::mask::Masker;
use crate::tasks::blocking;

const CHUNK: u64 = 256 << 10;
/// The most bytes that are unpacked in one search. A small archive can hold any number.
const MAX_UNPACKED: u64 = 2 << 30;
const GZIP: &[u8] = b"\x1f\x8b";
/// What stands before each member of a zip file.
const ZIP_MEMBER: &[u8] = b"PK\x03\x04";
const DEFLATED: u16 = 8;

/// The names of the run's kept files that hold a secret. If there are any, the values are written down,
/// so that the jobs which get those files mask them even after the secret has changed.
pub async fn among_kept(runner: &Runner, run: &Record, plan: &Plan) -> Result<BTreeSet<String>> {
    let config = runner.config.get();
    let masks = masks::of(runner, run, plan).await?;
    let mut search = Search::new(masks.masker()?);
    let top = config.paths().files(&run.id);
    if search.masker.is_empty() || !top.try_exists()? {
        return Ok(BTreeSet::new());
    }
    let found = blocking(move || Ok(search.below(&top)?)).await?;
    if !found.is_empty() {
        masks::note(&config, &run.id, &masks.values.into_iter().chain(masks.others).collect())
            .await?;
    }
    Ok(found)
}

/// Fails the job if one of `files`, which go by their names on the server, holds a secret.
pub async fn refuse_to_publish(
    runner: &Runner,
    plan: &Plan,
    files: &BTreeMap<String, PathBuf>,
) -> Result<()> {
    let run = runner.store.record(&plan.id).await;
    let mut search = Search::new(masks::of(runner, &run, plan).await?.masker()?);
    if search.masker.is_empty() {
        return Ok(());
    }
    let secrets = credentials::of_user(&runner.config.get(), plan);
    let files = files.clone();
    blocking(move || {
        for (name, copy) in &files {
            if let Some(window) = search.file(name, copy)? {
                bail!(Fault::asked(format!(
                    "publish: {} holds {}, so nothing is published; keep the secret out of that file",
                    quoted(&search.masker.text(name)),
                    name_of(&secrets, &window)?
                )));
            }
        }
        Ok(())
    })
    .await
}

fn name_of(secrets: &[(String, String)], window: &[u8]) -> Result<String> {
    for (name, value) in secrets {
        if Masker::new(std::slice::from_ref(value))?.finds(window) {
            return Ok(format!("the secret {name}, or a value inside it"));
        }
    }
    Ok("an earlier value of a secret".into())
}

/// Each method gives some bytes that hold the first secret, if there is one.
struct Search {
    masker: Masker,
    may_unpack: u64,
}

impl Search {
    fn new(masker: Masker) -> Self {
        Self { masker, may_unpack: MAX_UNPACKED }
    }

    /// The paths below `top` that hold a secret, or have one in their names. It follows no link.
    fn below(&mut self, top: &Path) -> io::Result<BTreeSet<String>> {
        let mut found = BTreeSet::new();
        let mut pending = vec![PathBuf::new()];
        while let Some(directory) = pending.pop() {
            for entry in fs::read_dir(top.join(&directory))? {
                let entry = entry?;
                let path = directory.join(entry.file_name());
                let name = path.display().to_string();
                let kind = entry.file_type()?;
                let holds_one = if kind.is_file() {
                    self.file(&name, &entry.path())?.is_some()
                } else {
                    self.masker.finds(name.as_bytes())
                };
                if holds_one {
                    found.insert(name);
                }
                if kind.is_dir() {
                    pending.push(path);
                }
            }
        }
        Ok(found)
    }

    fn file(&mut self, name: &str, path: &Path) -> io::Result<Option<Vec<u8>>> {
        if self.masker.finds(name.as_bytes()) {
            return Ok(Some(name.into()));
        }
        let mut file = BufReader::new(File::open(path)?);
        if let Some(window) = self.stream(&mut file)? {
            return Ok(Some(window));
        }
        file.rewind()?;
        let start = file.fill_buf()?;
        if start.starts_with(GZIP) {
            Ok(self.unpacked(MultiGzDecoder::new(file)))
        } else if start.starts_with(ZIP_MEMBER) {
            match self.zip(file) {
                Err(error) if error.kind() == io::ErrorKind::UnexpectedEof => Ok(None),
                found => found,
            }
        } else {
            Ok(None)
        }
    }

    /// A member's header need not give its size, so the next one is found by its first bytes.
    fn zip(&mut self, mut file: impl BufRead) -> io::Result<Option<Vec<u8>>> {
        let mut last = [0; 4];
        loop {
            last.rotate_left(1);
            file.read_exact(&mut last[3..])?;
            if last != ZIP_MEMBER {
                continue;
            }
            let mut header = [0; 26];
            file.read_exact(&mut header)?;
            let field = |at: usize| u16::from_le_bytes([header[at], header[at + 1]]);
            let method = field(4);
            let name_and_extras = u64::from(field(22)) + u64::from(field(24));
            io::copy(&mut (&mut file).take(name_and_extras), &mut io::sink())?;
            if method == DEFLATED
                && let Some(window) = self.unpacked(DeflateDecoder::new(&mut file))
            {
                return Ok(Some(window));
            }
        }
    }

    /// A damaged archive is searched up to the damage.
    fn unpacked(&mut self, decoder: impl Read) -> Option<Vec<u8>> {
        let mut decoder = decoder.take(self.may_unpack);
        let found = self.stream(&mut decoder);
        self.may_unpack = decoder.limit();
        found.ok().flatten()
    }

    fn stream(&self, from: &mut impl Read) -> io::Result<Option<Vec<u8>>> {
        let mut window = Vec::new();
        loop {
            let read = from.take(CHUNK).read_to_end(&mut window);
            if self.masker.finds(&window) {
                return Ok(Some(window));
            }
            if read? == 0 {
                return Ok(None);
            }
            window.drain(..window.len().saturating_sub(self.masker.margin()));
        }
    }
}

#[cfg(test)]
mod tests {
    use flate2::Compression;
    use flate2::read::{DeflateEncoder, GzEncoder};

    use super::*;

    fn all(mut from: impl Read) -> Vec<u8> {
        let mut bytes = Vec::new();
        from.read_to_end(&mut bytes).unwrap();
        bytes
    }

    fn gzip(text: &str) -> Vec<u8> {
        all(GzEncoder::new(text.repeat(50).as_bytes(), Compression::best()))
    }

    fn member(text: &str) -> Vec<u8> {
        let mut header = [0; 26];
        header[4] = 8;
        header[22] = 1;
        let packed = all(DeflateEncoder::new(text.repeat(50).as_bytes(), Compression::best()));
        [ZIP_MEMBER, &header, b"a", &packed, b"PK\x07\x08 and the sizes"].concat()
    }

    #[test]
    fn a_secret_is_found_across_chunks_encoded_packed_and_in_a_name() {
        let across = ".".repeat(usize::try_from(CHUNK).unwrap() - 4) + "the-secret";
        let top = tempfile::tempdir().unwrap();
        fs::create_dir(top.path().join("in")).unwrap();
        let mut wanted = BTreeSet::new();
        for (name, bytes, holds_it) in [
            ("in/plain", b"KEY=the-secret\n".to_vec(), true),
            ("across", across.into_bytes(), true),
            ("base64", b"dGhlLXNlY3JldA==".to_vec(), true),
            ("the-secret.txt", Vec::new(), true),
            ("a.gz", [gzip("nothing"), gzip("the-secret")].concat(), true),
            ("a.zip", [member("nothing"), member("the-secret")].concat(), true),
            ("clean", b"the-secre".to_vec(), false),
            ("clean.gz", gzip("nothing"), false),
            ("clean.zip", member("nothing"), false),
            ("damaged.gz", [GZIP, b"and no more"].concat(), false),
            ("damaged.zip", ZIP_MEMBER.to_vec(), false),
        ] {
            fs::write(top.path().join(name), bytes).unwrap();
            if holds_it {
                wanted.insert(name.to_owned());
            }
        }
        let mut search = Search::new(Masker::new(&["the-secret".into()]).unwrap());
        assert_eq!(search.below(top.path()).unwrap(), wanted);
    }
}
