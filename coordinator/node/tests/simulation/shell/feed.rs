//! The model's traffic with the server: `feed.rs`, `receipts.rs`, `restore.rs` and `outbox.rs` of `project/`.

use std::rc::Rc;

use anyhow::Result;
use ocx_core::forum::pulls::{self, Pulls};
use ocx_fossil::artifact;
use ocx_node::store::BATCH;

use super::{Bug, Node};
use crate::executor::NEVER;
use crate::server;
use crate::world::PROJECT;

#[derive(Default)]
struct Feed {
    shown: Option<Vec<String>>,
    pulls: Pulls,
    /// How many artifacts the server had before the last whole fetch.
    offered: usize,
}

impl Node {
    /// Leaves out the looks and pulls that could find nothing. They would only hide a lost wake-up.
    pub(super) async fn follow(self: Rc<Self>) {
        let world = &self.world;
        let mut feed = Feed::default();
        let news = world.server.borrow().news.clone();
        loop {
            if !self.until_done(async || self.turn(&mut feed).await).await {
                // The node's own posts can crowd another out of the timeline.
                let behind = world.server.borrow().hashes.len() > feed.offered;
                let next_pull = feed.pulls.next(pulls::EVERY).filter(|_| behind).unwrap_or(NEVER);
                world.tasks.wait(&news, next_pull).await;
                world.tasks.sleep(world.roll(0..1000)).await;
            }
        }
    }

    /// Returns whether more may wait.
    async fn turn(&self, feed: &mut Feed) -> Result<bool> {
        if self.world.has(Bug::OpenBeforeBacklog) {
            self.open(true).await?;
        }
        self.look(feed).await?;
        if !self.is_open.get() && !self.world.has(Bug::IgnoreRestore) {
            self.verify_restore().await?;
        }
        let more = self.verify().await?;
        self.open(false).await?;
        Ok(more)
    }

    async fn verify_restore(&self) -> Result<()> {
        let project = PROJECT.into();
        loop {
            let hashes = self.transact(|tx| tx.signs_of_restore(&project)).await?;
            if hashes.is_empty() {
                break;
            }
            let read = self.world.request(move |world| {
                let server = world.server.borrow();
                Vec::from_iter(hashes.iter().map(|hash| (hash.clone(), server.receipt(hash))))
            });
            let receipts = read.await?;
            self.transact(|tx| tx.keep_own_artifacts(&project, &receipts)).await?;
        }
        if self.transact(|tx| tx.recover_from_restore(&project)).await? {
            self.world.note("restores noticed", format_args!(""));
        }
        Ok(())
    }

    async fn open(&self, regardless: bool) -> Result<()> {
        if !self.is_open.get() {
            let open = self.transact(|tx| {
                if regardless || tx.is_caught_up(&PROJECT.into())? {
                    tx.set_open(&PROJECT.into(), true);
                }
                Ok(tx.is_open(&PROJECT.into()))
            });
            self.is_open.set(open.await?);
            self.opened.ring();
            self.to_check.ring();
            self.to_time.ring();
        }
        Ok(())
    }

    async fn look(&self, feed: &mut Feed) -> Result<()> {
        let world = &self.world;
        let shown = world.request(|world| world.server.borrow().timeline()).await?;
        let hashes = || shown.iter().map(String::as_str);
        let news = feed.shown.as_ref() != Some(&shown)
            && self.transact(|tx| Ok(!tx.unseen(&PROJECT.into(), hashes())?.is_empty())).await?;
        if feed.pulls.begin(news, pulls::EVERY, world.tasks.now()) {
            let offered = world.server.borrow().hashes.len();
            self.fetch(&shown).await?;
            feed.pulls.finish(world.tasks.now());
            feed.offered = offered;
        }
        feed.shown = Some(shown);
        Ok(())
    }

    async fn fetch(&self, hints: &[String]) -> Result<()> {
        let ask = self.transact(|tx| {
            let hinted = tx.unseen(&PROJECT.into(), hints.iter().map(String::as_str))?;
            Ok(hinted
                .into_iter()
                .map(str::to_owned)
                .chain(tx.to_ask(&PROJECT.into(), true)?)
                .collect())
        });
        let mut asked: Vec<String> = ask.await?;
        let mut first = true;
        while first || !asked.is_empty() {
            let wanted = asked.clone();
            let before = self.now().date;
            let pull = self.world.request(move |world| {
                let server = world.server.borrow();
                (server.pull(&wanted), server.catalog(), world.server_date() / 1000)
            });
            let (arrived, offered, stamp) = pull.await?;
            let skew = pulls::skew(stamp, before, self.now().date);
            if arrived.iter().any(|(_, it)| it.may_move_a_name()) {
                self.to_branches.ring();
            }
            let take = self.transact(|tx| {
                tx.set_skew(&PROJECT.into(), skew);
                tx.receive(&PROJECT.into(), &asked, &arrived)?;
                if first {
                    tx.want(&PROJECT.into(), offered.iter().map(String::as_str))?;
                }
                tx.to_ask(&PROJECT.into(), false)
            });
            asked = take.await?;
            first = false;
        }
        Ok(())
    }

    async fn verify(&self) -> Result<bool> {
        let world = &self.world;
        // A real crowd has more than `BATCH` orders. The answer must be the same for any.
        let crowded = world.one_in(4);
        let users = if crowded { Some(world.request(|_| server::users()).await?) } else { None };
        let Some(hashes) = self.transact(|tx| tx.rank(&PROJECT.into(), users.as_ref())).await?
        else {
            return Ok(false);
        };
        let more = hashes.len() >= BATCH as usize;
        let mut receipts = Vec::new();
        let mut fault = None;
        for hash in hashes {
            let read =
                world.request(move |world| (hash.clone(), world.server.borrow().receipt(&hash)));
            match read.await {
                Ok(receipt) => receipts.push(receipt),
                Err(error) => fault = Some(error),
            }
        }
        let users = world.request(|_| server::users()).await?;
        self.transact(|tx| tx.verify(&PROJECT.into(), &receipts, &users)).await?;
        fault.map_or(Ok(more), Err)
    }

    pub(super) async fn push(self: Rc<Self>) {
        loop {
            if !self.until_done(async || self.push_some().await).await {
                self.world.tasks.wait(&self.to_push, NEVER).await;
            }
        }
    }

    async fn push_some(&self) -> Result<bool> {
        let unsent = self.transact(|tx| tx.unsent(&PROJECT.into(), |_| true)).await?;
        let mut artifacts = unsent.artifacts;
        let seqs = unsent.seqs;
        if artifacts.is_empty() {
            return Ok(false);
        }
        for (bytes, date) in artifacts.iter_mut().zip(self.world.server_date()..) {
            if self.world.has(Bug::NewDateOnPush) {
                let post = server::read(bytes);
                *bytes = artifact::reply(&post.thread, &post.hash, &post.user, date, &post.text);
            } else if self.world.has(Bug::NewDateOnMark) {
                let lines = str::from_utf8(bytes)?.split_inclusive('\n');
                let cards: String = lines.skip(1).take_while(|it| it.starts_with("T ")).collect();
                if !cards.is_empty() {
                    *bytes = artifact::seal(date, &format!("{cards}U node\n"));
                }
            }
        }
        if self.world.has(Bug::ForgetBeforePush) {
            self.transact(|tx| tx.sent(&seqs)).await?;
            self.world.tempt(Bug::ForgetBeforePush).await;
        }
        let push = self.world.request(move |world| {
            artifacts.iter().for_each(|bytes| server::receive_from_node(world, bytes));
        });
        push.await?;
        self.world.tempt(Bug::NewDateOnMark).await;
        self.transact(|tx| tx.sent(&seqs)).await.map(|()| true)
    }
}
