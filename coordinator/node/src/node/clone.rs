//! Turning a fresh copy of the mirror into a run's clone, before anything else has touched it.

use std::path::PathBuf;

use anyhow::{Result, bail};
use ocx_protocol::{is_full_hash, quoted};
use rusqlite::{Connection, Params};
use secrecy::{ExposeSecret, SecretString};

/// How a clone reaches its server.
#[derive(Debug)]
pub struct Remote {
    /// The address, with the login in it.
    pub url: String,
    pub password: SecretString,
    /// A file of the authorities to trust, which the jail can see.
    pub authorities: Option<PathBuf>,
}

/// Makes commits bear `user`. With a `remote` they sync; without, they do not try.
pub fn adopt(db: &mut Connection, user: &str, remote: Option<Remote>) -> Result<()> {
    // The copy is made anew after a crash, so it need not reach the disk.
    db.execute_batch("PRAGMA synchronous = OFF")?;
    let change = db.transaction()?;
    change.execute("UPDATE OR REPLACE user SET login = ? WHERE login = 'ocx'", [user])?;
    let set = |name: &str, value: &str| {
        change.execute(
            "REPLACE INTO config(name, value, mtime) VALUES(?, ?, unixepoch())",
            [name, value],
        )
    };
    set("default-user", user)?;
    set("autosync", if remote.is_some() { "1" } else { "0" })?;
    if let Some(Remote { url, password, authorities }) = remote {
        authorities.map(|file| set("ssl-ca-location", &file.to_string_lossy())).transpose()?;
        set("last-sync-url", &url)?;
        set("last-sync-pw", password.expose_secret())?;
    }
    Ok(change.commit()?)
}

/// The branch that a check-in is on.
pub fn branch_of(db: &Connection, checkin: &str) -> Result<Option<String>> {
    let sql = "SELECT value FROM blob JOIN tagxref USING(rid) JOIN tag USING(tagid)
               WHERE uuid = ? AND tagname = 'branch' AND tagtype > 0 AND length(value) <= 255";
    // A name that is not UTF-8 matches nothing that the node trusts.
    Ok(db.prepare(sql)?.query_map([checkin], |row| row.get(0))?.flatten().next())
}

/// The check-in that `of` names, with a remark if it is one of several leaves. Fossil's own lookup
/// would let a closed branch, a hash prefix or a word such as `tip` win over an open branch.
pub fn resolve(db: &Connection, of: &str) -> Result<(String, Option<String>)> {
    let name = quoted(of);
    if !is_full_hash(of) {
        let leaves = hashes(
            db,
            "SELECT uuid FROM leaf JOIN blob USING(rid) JOIN event ON objid = leaf.rid
             JOIN tagxref ON tagxref.rid = leaf.rid JOIN tag ON tag.tagid = tagxref.tagid
             WHERE tagname = 'branch' AND tagtype > 0 AND value = ? AND leaf.rid NOT IN
               (SELECT rid FROM tagxref JOIN tag USING(tagid) WHERE tagname = 'closed' AND tagtype > 0)
             ORDER BY event.mtime DESC, uuid",
            [of],
        )?;
        if let [newest, others @ ..] = &leaves[..] {
            let forked = format!(
                "The branch {name} is forked: this is the newest of its {} leaves.",
                leaves.len()
            );
            return Ok((newest.clone(), (!others.is_empty()).then_some(forked)));
        }
        let mut tagged = hashes(
            db,
            "SELECT uuid FROM tag JOIN tagxref USING(tagid) JOIN blob USING(rid) JOIN event ON objid = rid
             WHERE tagname = 'sym-' || ? AND tagtype > 0 AND type = 'ci'
             ORDER BY event.mtime DESC, uuid LIMIT 1",
            [of],
        )?;
        if let Some(hash) = tagged.pop() {
            return Ok((hash, None));
        }
    }
    let is_prefix = of.len() >= 4 && of.bytes().all(|b| b.is_ascii_hexdigit());
    let sql = "SELECT uuid FROM blob JOIN event ON objid = rid
               WHERE uuid >= lower(?1) AND uuid < lower(?1) || 'g' AND type = 'ci' LIMIT 2";
    match &(if is_prefix { hashes(db, sql, [of])? } else { Vec::new() })[..] {
        [only] => Ok((only.clone(), None)),
        [] => bail!(
            "checkout: {name} is no branch, tag or check-in here; check the name, and push it first"
        ),
        _ => bail!("checkout: {name} starts the hash of several check-ins; give more of it"),
    }
}

fn hashes(db: &Connection, sql: &str, params: impl Params) -> rusqlite::Result<Vec<String>> {
    db.prepare(sql)?.query_map(params, |row| row.get(0))?.collect()
}
