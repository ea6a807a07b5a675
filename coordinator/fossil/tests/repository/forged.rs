//! Artifacts that are stored wrongly, or so as to cost the reader dear.

use std::io::Write;

use flate2::write::ZlibEncoder;
use ocx_fossil::artifact::hash_of;
use ocx_fossil::repository::{BadTree, file_at};
use ocx_fossil::{Checkin, FileAt};

use crate::scratch::Scratch;

/// A check-in whose one file, `file`, holds `text`.
struct Forgery(Scratch, Checkin);

impl Forgery {
    fn new() -> Self {
        let scratch = Scratch::new();
        let checkin = scratch.forge(&scratch.card("file", "text", ""));
        Self(scratch, checkin)
    }

    /// Stores the file as the first of these rows, each of which is a delta against the next.
    fn store(&self, rows: &[&[u8]]) {
        let db = self.0.db();
        let mut before = None;
        db.execute_batch("PRAGMA foreign_keys = OFF; BEGIN; DELETE FROM delta").unwrap();
        for (index, row) in rows.iter().enumerate() {
            let length = u32::try_from(row.len()).unwrap().to_be_bytes();
            let mut packed = ZlibEncoder::new(length.to_vec(), flate2::Compression::fast());
            packed.write_all(row).unwrap();
            let name = if index == 0 { hash_of(b"text") } else { format!("{index:064}") };
            let sql = "REPLACE INTO blob(size, uuid, content) VALUES(4, ?, ?)";
            db.execute(sql, (name, packed.finish().unwrap())).unwrap();
            let rid = db.last_insert_rowid();
            if let Some(before) = before.replace(rid) {
                db.execute("INSERT INTO delta VALUES(?, ?)", [before, rid]).unwrap();
            }
        }
        db.execute_batch("COMMIT").unwrap();
    }

    /// Reads the file, within a MiB of memory.
    fn read(&self) -> anyhow::Result<FileAt> {
        let mut result = None;
        let read = || result = Some(file_at(&self.0.db(), &self.1, "file", 100));
        let used = allocation_counter::measure(read);
        assert!(used.bytes_max < 1 << 20, "{used:?}");
        result.unwrap()
    }

    #[track_caller]
    fn assert_fails(&self, words: &str) -> anyhow::Error {
        let error = self.read().unwrap_err();
        assert!(format!("{error:#}").contains(words), "{error:#}");
        error
    }
}

#[test]
fn a_wrong_delta_or_wrong_bytes_are_an_error() {
    let forgery = Forgery::new();
    forgery.store(&[b"4\n1:t3@1,0;", b"next"]);
    assert_eq!(forgery.read().unwrap(), FileAt::Found("text".into()));
    for (delta, words) in [
        ("4\n4@0,0;", "do not have that hash"),
        ("4\n4@1,0;", "not there"),
        ("4\n4@~~~~~~,0;", "not there"),
        ("4\n4:te", "not there"),
        ("4\n5:texts0;", "more than its size"),
        ("4\n3:tex0;", "less than its size"),
        ("4\n4:text", "does not end"),
        ("4\n4?text0;", "unknown instruction"),
        ("~~~~~~\n4:text0;", "size that it claims"),
        ("0000000004\n4:text0;", "does not end"),
    ] {
        forgery.store(&[delta.as_bytes(), b"next"]);
        forgery.assert_fails(words);
    }
    forgery.store(&[&vec![b'x'; 2 << 20]]);
    forgery.assert_fails("size that it claims");
}

#[test]
fn a_chain_that_is_a_circle_or_broken_or_a_bomb_is_an_error() {
    let forgery = Forgery::new();
    forgery.store(&[b"4\n4@0,0;", b"~~~~~\n4@0,0;", b"text"]);
    assert!(forgery.assert_fails("too much work").is::<BadTree>());
    forgery.0.execute("INSERT INTO delta SELECT max(srcid), min(rid) FROM delta");
    forgery.assert_fails("circle");
    forgery.0.execute("UPDATE blob SET size = -1 WHERE rid = (SELECT max(rid) FROM delta)");
    forgery.assert_fails("not all come");
}

#[test]
fn a_long_chain_is_followed_and_an_endless_one_refused() {
    let forgery = Forgery::new();
    let lengthen = |links: u32| {
        forgery.store(&[b"4\n4@0,0;", b"text"]);
        forgery.0.execute(&format!(
            "CREATE TEMP TABLE ends AS SELECT rid AS top, srcid AS whole, content AS copy FROM delta JOIN blob USING(rid);
             CREATE TEMP TABLE n AS WITH RECURSIVE n(n) AS
               (VALUES(1) UNION ALL SELECT n + 1 FROM n WHERE n < {links}) SELECT n FROM n;
             INSERT INTO blob(rid, size, uuid, content)
               SELECT whole + n, 4, printf('f%063d', whole + n), copy FROM n, ends;
             INSERT INTO delta SELECT whole + n, whole + n - 1 FROM n, ends;
             UPDATE delta SET srcid = srcid + {links} WHERE rid = (SELECT top FROM ends)"
        ));
    };
    lengthen(2000);
    assert_eq!(forgery.read().unwrap(), FileAt::Found("text".into()));
    lengthen(100_001);
    assert!(file_at(&forgery.0.db(), &forgery.1, "file", 100).unwrap_err().is::<BadTree>());
}

#[test]
fn a_manifest_over_its_limit_is_not_read_and_a_shunned_file_is_missing() {
    let forgery = Forgery::new();
    forgery.0.execute(&format!("INSERT INTO shun(uuid) VALUES('{}')", hash_of(b"text")));
    assert_eq!(forgery.read().unwrap(), FileAt::Missing);
    forgery.0.execute(&format!("UPDATE blob SET size = 1e9 WHERE uuid = '{}'", forgery.1));
    assert!(forgery.assert_fails("larger than 32 MiB").is::<BadTree>());
}
