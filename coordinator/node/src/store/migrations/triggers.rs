//! Version 10: a trigger's run becomes an ordinary posted run.

use anyhow::Result;
use ocx_fossil::artifact::hash_of;
use rusqlite::Connection;

/// The posts that were kept back for live runs, each after its thread's first post.
const WITHHELD: &str = "SELECT DISTINCT withheld.seq, project, bytes FROM withheld JOIN run
                          ON owner = id OR 'forumpost/' || owner = thread
                        WHERE ended IS NULL ORDER BY withheld.seq";

pub fn remove(db: &Connection) -> Result<()> {
    let mut withheld = db.prepare(WITHHELD)?;
    let posts = withheld.query_map([], |row| Ok((row.get(1)?, row.get(2)?)))?;
    for (project, bytes) in posts.collect::<Result<Vec<(String, Vec<u8>)>, _>>()? {
        db.execute("INSERT INTO outbox(project, bytes) VALUES(?, ?)", (&project, &bytes))?;
        db.execute("INSERT OR IGNORE INTO seen VALUES(?, unhex(?))", (&project, hash_of(&bytes)))?;
    }
    drop(withheld);
    Ok(db.execute_batch(include_str!("10.sql"))?)
}
