//! The artifacts of a forum thread or a ticket. A clone has none that a moderator holds.

use anyhow::Result;
use rusqlite::Connection;

use super::content::{self, Work};
use crate::artifact::{MAX_ARTIFACT, Thread};
use crate::entry::ThreadEntry;

/// The most artifacts of one thread that are read, and the most bytes in them.
const MAX_ENTRIES: u32 = 2000;
const MAX_BYTES: u64 = 16 << 20;

/// The artifact `first` and the newest others of `thread`, oldest first, and how many more it has.
pub fn entries(db: &Connection, thread: &Thread, first: &str) -> Result<(Vec<ThreadEntry>, u32)> {
    let (listed, id) = match thread {
        // Fossil makes this table for the first post.
        Thread::Forum(_) if !db.table_exists(None, "forumpost")? => return Ok((Vec::new(), 0)),
        Thread::Forum(root) => (
            "SELECT fpid AS rid, fmtime AS mtime FROM forumpost
             WHERE froot = (SELECT rid FROM blob WHERE uuid = ?1)",
            root,
        ),
        Thread::Ticket(id) => (
            "SELECT rid, mtime FROM tagxref
             WHERE tagid = (SELECT tagid FROM tag WHERE tagname = 'tkt-' || ?1)",
            id,
        ),
    };
    let all: u32 =
        db.query_row(&format!("SELECT count(*) FROM ({listed})"), [id], |it| it.get(0))?;
    let mut newest = db.prepare(&format!(
        "SELECT uuid FROM ({listed}) CROSS JOIN blob USING(rid)
         ORDER BY uuid = ?2 DESC, mtime DESC LIMIT ?3"
    ))?;
    let mut entries = Vec::new();
    let mut room = MAX_BYTES;
    let work = &mut Work::in_memory();
    for hash in newest.query_map((id, first, MAX_ENTRIES), |row| row.get::<_, String>(0))? {
        let hash = hash?;
        let size = content::size_of(db, &hash)?;
        // Nothing older is read either, since this may be what replaced it.
        if size > room {
            break;
        }
        room -= size;
        let bytes =
            if size <= MAX_ARTIFACT as u64 { content::read(db, &hash, work)? } else { Vec::new() };
        entries.extend(ThreadEntry::read(&hash, &bytes));
    }
    entries.sort_by(|a, b| (a.date, &a.hash).cmp(&(b.date, &b.hash)));
    let unread = all.saturating_sub(entries.len().try_into()?);
    Ok((entries, unread))
}
