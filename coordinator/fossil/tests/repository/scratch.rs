//! A repository that real Fossil makes, into which a test can also put what only a forger would push.
#![allow(dead_code, reason = "two crates' tests share it")]

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use ocx_fossil::Checkin;
use ocx_fossil::artifact::{hash_of, seal};
use rusqlite::Connection;
use tempfile::TempDir;

pub struct Scratch(TempDir);

impl Scratch {
    pub fn new() -> Self {
        Self::with(&[])
    }

    /// One whose artifacts have the older kind of name.
    pub fn sha1() -> Self {
        let scratch = Self::with(&["--sha1"]);
        scratch.fossil(&["hash-policy", "sha1"]);
        scratch
    }

    fn with(options: &[&str]) -> Self {
        let scratch = Self(TempDir::new().unwrap());
        fs::create_dir(scratch.tree()).unwrap();
        scratch.fossil(&[&["init", "../r.fossil"], options].concat());
        scratch.fossil(&["settings", "allow-symlinks", "1", "-R", "../r.fossil"]);
        scratch.fossil(&["open", "../r.fossil"]);
        scratch
    }

    pub fn home(&self) -> &Path {
        self.0.path()
    }

    pub fn file(&self) -> PathBuf {
        self.home().join("r.fossil")
    }

    /// The checkout from which it commits.
    pub fn tree(&self) -> PathBuf {
        self.home().join("tree")
    }

    pub fn fresh_directory(&self) -> PathBuf {
        TempDir::new_in(self.home()).unwrap().keep()
    }

    pub fn db(&self) -> Connection {
        Connection::open(self.file()).unwrap()
    }

    pub fn execute(&self, sql: &str) {
        self.db().execute_batch(sql).unwrap();
    }

    pub fn count(&self, rows: &str) -> i64 {
        self.db().query_row(&format!("SELECT count(*) FROM {rows}"), [], |row| row.get(0)).unwrap()
    }

    pub fn fossil(&self, arguments: &[&str]) -> String {
        self.fossil_in(&self.tree(), arguments)
    }

    fn fossil_in(&self, directory: &Path, arguments: &[&str]) -> String {
        let mut command = Command::new("sh");
        command.args(["-c", r#"umask 022; exec "${FOSSIL:-fossil}" "$@""#, "sh"]).args(arguments);
        command.current_dir(directory).env("FOSSIL_HOME", self.home()).env("USER", "ann");
        let output = command.output().unwrap();
        assert!(output.status.success(), "fossil {arguments:?}: {output:?}");
        String::from_utf8_lossy(&output.stdout).into_owned()
    }

    pub fn write(&self, name: &str, bytes: impl AsRef<[u8]>) {
        let path = self.tree().join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, bytes).unwrap();
    }

    /// The empty check-in with which it began.
    pub fn first(&self) -> Checkin {
        let sql = "SELECT uuid FROM blob WHERE rid = 1";
        self.db().query_row(sql, [], |row| row.get::<_, String>(0)).unwrap().into()
    }

    /// Commits the checkout as it is, with the comment `A change`.
    pub fn commit(&self, options: &[&str]) -> Checkin {
        self.fossil(&["addremove", "--dotfiles"]);
        let usual = ["commit", "-m", "A change", "--hash", "--no-warnings", "--allow-empty"];
        let said = self.fossil(&[&usual, options].concat());
        said.lines().find_map(|line| line.strip_prefix("New_Version: ")).unwrap().into()
    }

    /// Where `fossil open` has written the tree.
    pub fn open(&self, checkin: &Checkin) -> PathBuf {
        let directory = self.fresh_directory();
        self.fossil_in(&directory, &["open", "../r.fossil", checkin]);
        directory
    }

    /// Stores an artifact, and gives its name.
    pub fn put(&self, bytes: &[u8]) -> String {
        fs::write(self.home().join("artifact"), bytes).unwrap();
        let hash = hash_of(bytes);
        if self.count(&format!("blob WHERE uuid = '{hash}'")) == 0 {
            self.fossil(&["test-content-put", "../artifact"]);
        }
        hash
    }

    /// Stores an artifact, and has Fossil act on its cards.
    pub fn push(&self, bytes: &[u8]) -> String {
        let hash = self.put(bytes);
        self.fossil(&["test-crosslink", &hash]);
        hash
    }

    /// Stores a file, and gives its `F` card.
    pub fn card(&self, name: &str, text: &str, mode: &str) -> String {
        format!("F {name} {}{mode}\n", self.put(text.as_bytes()))
    }

    /// A child of the first check-in, with these `F` cards.
    pub fn forge(&self, files: &str) -> Checkin {
        let cards = format!("{files}P {}\nU mallory\n", self.first());
        self.push(&with_comment("Forged", &cards)).into()
    }

    /// Another check-in with the same cards, inside a signature.
    pub fn signed_copy_of(&self, checkin: &Checkin) -> Checkin {
        let signed = format!(
            "-----BEGIN PGP SIGNED MESSAGE-----\nU eve\n\n{}-----BEGIN PGP SIGNATURE-----\n\n\
             F unsigned {checkin}\n-----END PGP SIGNATURE-----\n",
            self.fossil(&["artifact", checkin])
        );
        self.push(signed.as_bytes()).into()
    }
}

/// A date after every commit of a test.
pub const LATER: i64 = 4_000_000_000_000;

/// A manifest with the cards that come after `D`.
pub fn with_comment(comment: &str, cards: &str) -> Vec<u8> {
    let dated = seal(LATER, cards);
    let body = [format!("C {comment}\n").as_bytes(), &dated[..dated.len() - 35]].concat();
    let sum = hex::encode(<md5::Md5 as md5::Digest>::digest(&body));
    [body, format!("Z {sum}\n").into_bytes()].concat()
}

/// Bytes that do not compress.
pub fn noise(seed: u64, length: usize) -> Vec<u8> {
    let mut bytes = vec![0; length];
    fastrand::Rng::with_seed(seed).fill(&mut bytes);
    bytes
}
