//! Posts on their way from the feed to a decision.
//!
//! Each needs its receipt, and a receipt costs a request. So posts are ranked by what they claim,
//! and a flood from people without rights waits behind everything else.

use std::collections::HashMap;

use anyhow::{Context, Result, anyhow};
use ocx_protocol::order::orders_for;

use super::Tx;
use ocx_core::authority::Authority;
use ocx_fossil::artifact::Post;
use ocx_fossil::pages::Receipt;
use ocx_fossil::users::Users;

/// How many receipts are read between two looks for news.
pub const BATCH: u32 = 32;

/// A stop for a live run. It is obeyed as soon as it is verified.
const STOP: u8 = 0;
/// Any other order from someone who may give it. These are obeyed in order of arrival.
const ORDER: u8 = 1;
/// Something that a session may hear, in order of arrival too.
const WORD: u8 = 2;
/// An order that will be refused.
const NOISE: u8 = 3;

impl Tx<'_> {
    pub(super) fn take_in(&mut self, project: &str, post: &Post) -> Result<()> {
        let orders = orders_for(&post.text, &self.config.name);
        let stops = orders.stops.iter().flatten().next().map(|stop| &stop.run);
        let thread = post.thread.to_string();
        self.execute(
            "INSERT INTO inbox(project, hash, thread, user, date, has_order, stops)
             VALUES(?, ?, ?, ?, ?, ?, ?)",
            (project, &post.hash, thread, &post.user, post.date, !orders.is_empty(), stops),
        )?;
        self.execute("INSERT INTO inbox_text VALUES(?, ?, ?)", [project, &post.hash, &post.text])?;
        Ok(())
    }

    /// Whether a post holds an order for this node, or stands where a session may hear it.
    pub fn may_matter(&self, project: &str, post: &Post) -> Result<bool> {
        let sql = "SELECT 1 FROM run WHERE project = ?1 AND thread = ?2 AND listens
                   UNION ALL SELECT 1 FROM inbox WHERE project = ?1 AND thread = ?2";
        Ok(!orders_for(&post.text, &self.config.name).is_empty()
            || self.exists(sql, (project, post.thread.to_string()))?)
    }

    /// How many orders have come since the last ranking.
    pub fn unranked_orders(&self, project: &str) -> Result<u32> {
        let sql = "SELECT count(*) FROM inbox
                   WHERE project = ? AND (received IS NULL) = 1 AND rank IS NULL AND has_order";
        self.count(sql, [project])
    }

    /// Ranks what has come, and drops what cannot matter. Without `users`, every claim is plausible.
    /// Returns the posts whose receipts to read next; `None` if the inbox is empty.
    pub fn rank(&mut self, project: &str, users: Option<&Users>) -> Result<Option<Vec<String>>> {
        let config = self.config.project.get(project).context("the project is no longer served")?;
        let authority = users.map(|users| Authority { project: config, users });
        let unranked: Vec<(i64, String, String, bool, Option<String>)> = self.rows(
            "SELECT rowid, thread, user, has_order, stops FROM inbox
             WHERE project = ? AND (received IS NULL) = 1 AND rank IS NULL ORDER BY date",
            [project],
        )?;
        let mut others = Vec::new();
        for (row, thread, user, has_order, stops) in unranked {
            let stopped = stops.map(|run| self.record(&run)).transpose()?.flatten();
            let owner = stopped.filter(|record| record.is_live()).map(|record| record.sender);
            if owner.is_some_and(|owner| authority.is_none_or(|it| it.may_stop(&user, &owner))) {
                self.set_rank(row, Some(STOP))?;
            } else if has_order && authority.is_none_or(|it| it.may_start_any(&user)) {
                self.set_rank(row, Some(ORDER))?;
            } else {
                others.push((row, thread, user, has_order));
            }
        }
        let mut answers: HashMap<String, u32> = HashMap::new();
        for (row, thread, user, has_order) in others {
            let may_be_heard = self.exists(
                "SELECT 1 FROM run WHERE project = ?1 AND thread = ?2 AND listens
                 UNION ALL SELECT 1 FROM inbox WHERE project = ?1 AND thread = ?2 AND rank <= ?3",
                (project, &thread, ORDER),
            )?;
            let given = self.answers_given(project, &user)?;
            let planned = answers.entry(user).or_default();
            *planned += u32::from(has_order);
            let may_be_answered = has_order && given + *planned <= self.config.refusals_per_hour;
            self.set_rank(row, may_be_heard.then_some(WORD).or(may_be_answered.then_some(NOISE)))?;
        }
        let next = self.column(
            "SELECT hash FROM inbox WHERE project = ? AND (received IS NULL) = 1
             ORDER BY rank, round, date LIMIT ?",
            (project, BATCH),
        )?;
        Ok(self.exists("SELECT 1 FROM inbox WHERE project = ?", [project])?.then_some(next))
    }

    fn set_rank(&self, row: i64, rank: Option<u8>) -> Result<usize> {
        match rank {
            Some(rank) => self.execute(
                "UPDATE inbox SET rank = ?, round = ? WHERE rowid = ?",
                (rank, self.now.tick, row),
            ),
            None => self.execute("DELETE FROM inbox WHERE rowid = ?", [row]),
        }
    }

    /// Stores receipts, and decides on every post that nothing unverified may have come before.
    /// `users` was read after the receipts, in the same session.
    pub fn verify(
        &mut self,
        project: &str,
        receipts: &[(String, Option<Receipt>)],
        users: &Users,
    ) -> Result<()> {
        let since = self.mark(project)?.context("the project's history is not marked")?.since;
        for (hash, receipt) in receipts {
            match receipt.as_ref().filter(|receipt| receipt.time >= since) {
                Some(receipt) => self.execute(
                    "UPDATE inbox SET received = ?, receipt = ? WHERE project = ? AND hash = ?",
                    (receipt.time, serde_json::to_string(receipt)?, project, hash),
                )?,
                None => self.forget(project, hash)?,
            };
        }
        for hash in self.ready(project, true)? {
            let (post, receipt) = self.verified(project, hash)?;
            if self.obey(project, &post, &receipt, users)? {
                // An order may overtake other posts, but is heard in its turn.
                let sql = "UPDATE inbox SET has_order = 0, rank = ? WHERE project = ? AND hash = ?";
                self.execute(sql, (WORD, project, &post.hash))?;
            } else {
                self.forget(project, &post.hash)?;
            }
        }
        for hash in self.ready(project, false)? {
            let (post, receipt) = self.verified(project, hash)?;
            self.forget(project, &post.hash)?;
            self.pass_on(project, &post, &receipt, users)?;
        }
        Ok(())
    }

    /// The verified posts, with orders or without, whose turn has come.
    fn ready(&self, project: &str, has_order: bool) -> Result<Vec<String>> {
        self.column(
            "SELECT hash FROM inbox AS post
             WHERE project = ?1 AND (received IS NULL) = 0 AND has_order = ?6
               AND (rank IN (?2, ?5) OR NOT EXISTS (
                 SELECT 1 FROM inbox WHERE project = ?1 AND (received IS NULL) = 1
                   AND rank IN (?2, ?3, min(post.rank, ?4)) AND round <= post.round))
             ORDER BY received, date, hash",
            (project, STOP, ORDER, WORD, NOISE, has_order),
        )
    }

    fn verified(&self, project: &str, hash: String) -> Result<(Post, Receipt)> {
        let sql = "SELECT thread, user, date, text, receipt
                   FROM inbox JOIN inbox_text USING(project, hash) WHERE project = ? AND hash = ?";
        let (thread, user, date, text, receipt): (String, _, _, _, String) =
            self.rows(sql, [project, &hash])?.pop().context("the inbox has lost a post")?;
        let thread = thread.parse().map_err(|why: String| anyhow!(why))?;
        Ok((Post { hash, thread, user, date, text }, serde_json::from_str(&receipt)?))
    }

    /// Whether only refusals are left to deal with.
    pub fn is_caught_up(&self, project: &str) -> Result<bool> {
        let sql = "SELECT coalesce(rank, 0) FROM inbox WHERE project = ? AND (received IS NULL) = 1
                   ORDER BY rank LIMIT 1";
        Ok(self.value(sql, [project])?.unwrap_or(NOISE) == NOISE)
    }

    /// The `D` card of each of these posts, in Unix milliseconds.
    pub fn claimed_dates(&self, project: &str, hashes: &[String]) -> Result<Vec<i64>> {
        let sql = "SELECT date FROM inbox WHERE project = ? AND hash = ?";
        hashes.iter().map(|hash| Ok(self.value(sql, [project, hash])?.unwrap_or(0))).collect()
    }

    fn forget(&self, project: &str, hash: &str) -> Result<usize> {
        self.execute("DELETE FROM inbox WHERE project = ? AND hash = ?", [project, hash])
    }
}
