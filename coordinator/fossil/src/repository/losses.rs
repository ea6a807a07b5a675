//! Finding what a clone holds and its server does not, and telling Fossil to drop it.

use std::collections::BTreeSet;

use rusqlite::{Connection, Result};

/// The artifacts that a clone holds and that are not in the sorted `catalog`.
pub fn not_in(db: &Connection, catalog: &[&str]) -> Result<Vec<String>> {
    let mut held = db.prepare("SELECT uuid FROM blob WHERE size >= 0")?;
    let held = held.query_map([], |row| row.get::<_, String>(0))?;
    held.filter(|it| !it.as_ref().is_ok_and(|it| catalog.binary_search(&&**it).is_ok())).collect()
}

/// Those of these artifacts that are check-ins or tags.
pub fn checkins_and_tags(db: &Connection, artifacts: &[String]) -> Result<Vec<String>> {
    let mut is_one = db.prepare(
        "SELECT 1 FROM blob JOIN event ON objid = rid WHERE uuid = ? AND type IN ('ci', 'g')",
    )?;
    let keep = |hash: &String| Ok(is_one.exists([hash])?.then(|| hash.clone()));
    artifacts.iter().map(keep).filter_map(Result::transpose).collect()
}

/// The names that a repository shuns.
pub fn shunned(db: &Connection) -> Result<BTreeSet<String>> {
    db.prepare("SELECT uuid FROM shun")?.query_map([], |row| row.get(0))?.collect()
}

/// Makes it shun these and no others. It takes none of them in, and a rebuild drops those that it has.
pub fn set_shunned(db: &mut Connection, names: &BTreeSet<String>) -> Result<()> {
    let change = db.transaction()?;
    change.execute("DELETE FROM shun", [])?;
    for name in names {
        let sql = "INSERT INTO shun(uuid, mtime) VALUES(?, unixepoch())";
        change.prepare_cached(sql)?.execute([name])?;
    }
    change.commit()
}
