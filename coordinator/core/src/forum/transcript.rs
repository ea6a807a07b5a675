//! What a run is shown of its thread.
//!
//! A text is shown only if the receipt of every artifact that went into it names someone whom the run
//! may hear. The name on an artifact can only rule it out, which saves reading its receipt.

use std::collections::{BTreeMap, HashMap, HashSet};

use ocx_fossil::artifact::Thread;
use ocx_fossil::entry::{Excerpt, Field, MAX_VALUE, ThreadEntry};
use ocx_fossil::pages::Receipt;
use ocx_protocol::fence::with_lf;
use ocx_protocol::report::{Stream, logs_in};
use ocx_protocol::short_hash;
use ocx_protocol::thread::{LeftOut, Post, Transcript};

use crate::forum::authority::{Authority, Origin, Speaker};
use crate::run::record::Record;

/// The most receipts that one transcript rests on.
const MAX_RECEIPTS: usize = 200;
/// The most bytes in its posts.
const MAX_TEXTS: usize = 1 << 20;
/// The most fields that it has.
const MAX_FIELDS: usize = 64;

/// The receipt of each artifact that has been asked about; `None` if it has no readable one.
pub type Receipts = HashMap<String, Option<Receipt>>;

/// A thread's artifacts, put together for one run.
#[derive(Debug)]
pub struct Reading<'a> {
    run: &'a Record,
    /// Each post's first and present version, oldest first.
    posts: Vec<[&'a ThreadEntry; 2]>,
    /// The changes that make up each field's present value.
    fields: BTreeMap<&'a str, Vec<(&'a ThreadEntry, &'a Field)>>,
    /// How many artifacts were not read.
    unread: u32,
}

/// Why something is not shown.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Omitted {
    Unheard,
    Unverified,
    Deleted,
    Report,
    OverLimit,
}

/// Who sent an artifact, and when.
struct Sent<'a> {
    name: &'a str,
    is_run: bool,
    time: i64,
}

impl<'a> Reading<'a> {
    /// `entries` are oldest first, and the thread has `unread` more.
    pub fn new(run: &'a Record, entries: &'a [ThreadEntry], unread: u32) -> Self {
        let mut reading = Self { run, posts: Vec::new(), fields: BTreeMap::new(), unread };
        let is_ticket = matches!(run.thread, Some(Thread::Ticket(_)));
        // Of two edits of one version, Fossil shows the later.
        let edit_of: HashMap<&str, &ThreadEntry> =
            entries.iter().filter_map(|it| Some((it.edits.as_deref()?, it))).collect();
        for first in entries.iter().filter(|it| it.edits.is_none()) {
            // Editing the post that ordered a run does not change the run, so it sees the original.
            let is_editable = first.hash != run.id.as_str();
            let next = |version: &&ThreadEntry| {
                if is_editable { edit_of.get(&*version.hash).copied() } else { None }
            };
            let versions = std::iter::successors(Some(first), next);
            let present = versions.clone().last().unwrap_or(first);
            if !is_ticket || !first.text.text.is_empty() {
                reading.posts.push([first, present]);
            }
            let is_root = matches!(&run.thread, Some(Thread::Forum(root)) if *root == first.hash);
            if is_ticket || is_root {
                for version in versions {
                    for field in &version.fields {
                        reading.change(version, field);
                    }
                }
            }
        }
        reading.fields.retain(|_, changes| changes.iter().any(|it| !it.1.value.text.is_empty()));
        reading
    }

    /// Fossil's forms send a value again that their user has not touched, and a browser may change its
    /// white space on the way. Those stay the words of whoever wrote them.
    fn change(&mut self, entry: &'a ThreadEntry, field: &'a Field) {
        let changes = self.fields.entry(&field.name).or_default();
        let inked = |c: &char| !c.is_whitespace() && !c.is_control();
        let old = changes.iter().flat_map(|it| it.1.value.text.chars()).filter(inked);
        let new = field.value.text.chars().filter(inked);
        // Of a long value, only the start is known.
        let is_cut = field.value.is_cut || changes.iter().any(|it| it.1.value.is_cut);
        let is_same = if is_cut { old.zip(new).all(|(a, b)| a == b) } else { old.eq(new) };
        if field.appends || changes.is_empty() || !is_same {
            if !field.appends {
                changes.clear();
            }
            changes.push((entry, field));
        }
    }

    /// The artifacts whose receipts to read: the asking post's, the first post's, the fields', and
    /// then the newest posts'.
    pub fn to_verify(&self, authority: Authority<'_>) -> Vec<&'a ThreadEntry> {
        let posts = self.by_need().filter(|it| self.ruled_out(authority, it).is_none());
        let mut posts = posts.flatten();
        let fields = self.fields.values().flatten().map(|(entry, _)| *entry);
        let fields = fields.filter(|it| self.may_be_heard(authority, it));
        let mut seen = HashSet::new();
        let first: Vec<&ThreadEntry> = posts.by_ref().take(4).chain(fields).collect();
        let mut wanted: Vec<&ThreadEntry> =
            first.into_iter().filter(|it| seen.insert(&it.hash)).take(MAX_RECEIPTS / 2).collect();
        let room = MAX_RECEIPTS - wanted.len();
        wanted.extend(posts.filter(|it| seen.insert(&it.hash)).take(room));
        wanted
    }

    /// What the run is shown. The times in `receipts` are `zone` seconds ahead of UTC.
    pub fn transcript(
        &self,
        authority: Authority<'_>,
        receipts: &Receipts,
        zone: i64,
    ) -> Transcript {
        let mut shown = Transcript::default();
        let (kind, id) = match self.run.thread.clone() {
            Some(Thread::Ticket(id)) => ("ticket", id),
            Some(Thread::Forum(root)) => ("forum", root),
            None => ("", String::new()),
        };
        shown.kind = kind.into();
        shown.id = id;
        shown.left_out.over_limit = self.unread;
        let mut posts = Vec::new();
        let mut size = 0;
        for versions in self.by_need() {
            let post = self.post(authority, receipts, versions, zone).and_then(|(time, post)| {
                size += post.text.len();
                if size <= MAX_TEXTS { Ok((time, post)) } else { Err(Omitted::OverLimit) }
            });
            match post {
                Ok((time, post)) => posts.push(((time, versions[0].date), post)),
                Err(why) => *why.count_in(&mut shown.left_out) += 1,
            }
        }
        posts.sort_by(|a, b| (a.0, &a.1.post).cmp(&(b.0, &b.1.post)));
        // A push of several rounds brings one sender's posts in any order, so their own dates decide.
        // A false date moves a post only among that sender's.
        for own in posts.chunk_by_mut(|a, b| a.1.from == b.1.from) {
            own.sort_by_key(|((_, date), _)| *date);
        }
        shown.posts.extend(posts.into_iter().map(|(_, post)| post));
        for (name, changes) in &self.fields {
            let has_room = shown.fields.len() < MAX_FIELDS || *name == "title";
            match changes.iter().try_for_each(|it| self.sent(authority, receipts, it.0).map(drop)) {
                Ok(()) if has_room => {
                    let whole: String = changes.iter().map(|it| &*it.1.value.text).collect();
                    let value = Excerpt::of(&with_lf(&whole), MAX_VALUE);
                    shown.cut |= value.is_cut || changes.iter().any(|it| it.1.value.is_cut);
                    shown.fields.insert((*name).to_owned(), value.text);
                }
                Ok(()) | Err(Omitted::OverLimit) => shown.left_out.over_limit += 1,
                Err(_) => shown.left_out.fields += 1,
            }
        }
        shown.title = shown.fields.remove("title");
        shown.cut |= shown.left_out.over_limit > 0 || shown.posts.iter().any(|it| it.cut);
        shown
    }

    /// The posts, beginning with those that a limit should spare.
    fn by_need(&self) -> impl Iterator<Item = [&'a ThreadEntry; 2]> {
        let mut posts = self.posts.clone();
        if let Some(replies) = posts.get_mut(1..) {
            replies.reverse();
        }
        posts.sort_by_key(|[first, _]| !self.asks(first));
        posts.into_iter()
    }

    fn post(
        &self,
        authority: Authority<'_>,
        receipts: &Receipts,
        versions @ [first, present]: [&ThreadEntry; 2],
        zone: i64,
    ) -> Result<(i64, Post), Omitted> {
        self.ruled_out(authority, &versions).map_or(Ok(()), Err)?;
        let author = self.sent(authority, receipts, first)?;
        let editor = self.sent(authority, receipts, present)?;
        let date = jiff::Timestamp::from_second(author.time - zone).unwrap_or_default();
        let post = Post {
            post: first.hash.clone(),
            from: author.name.to_owned(),
            date: date.strftime("%F %T").to_string(),
            text: with_lf(&present.text.text).to_string(),
            cut: present.text.is_cut,
            edited_by: present.edits.as_ref().map(|_| editor.name.to_owned()),
            asks: self.asks(first),
            from_run: author.is_run,
        };
        Ok((author.time, post))
    }

    /// Why a post is not shown, whatever its receipts say.
    fn ruled_out(
        &self,
        authority: Authority<'_>,
        [first, present]: &[&ThreadEntry; 2],
    ) -> Option<Omitted> {
        if present.text.text.is_empty() {
            Some(Omitted::Deleted)
        } else if self.may_be_heard(authority, first) {
            None
        } else if authority.is_node(&first.user) {
            Some(Omitted::Report)
        } else {
            Some(Omitted::Unheard)
        }
    }

    fn may_be_heard(&self, authority: Authority<'_>, entry: &ThreadEntry) -> bool {
        self.asks(entry)
            || self.is_own_output(authority, entry)
            || entry.user == self.run.user
            || authority.is_heard(Speaker { name: &entry.user, is_run: false }, self.run)
    }

    /// Who sent `entry`, if the run may hear them.
    fn sent<'s>(
        &'s self,
        authority: Authority<'_>,
        receipts: &'s Receipts,
        entry: &'s ThreadEntry,
    ) -> Result<Sent<'s>, Omitted> {
        let run = self.run;
        if self.asks(entry) {
            // Its receipt was read before the run was admitted.
            return Ok(Sent { name: &run.sender, is_run: false, time: run.received });
        }
        if entry.edits.is_none() && !self.may_be_heard(authority, entry) {
            return Err(Omitted::Unheard);
        }
        let receipt = receipts.get(&entry.hash).ok_or(Omitted::OverLimit)?;
        let receipt = receipt.as_ref().ok_or(Omitted::Unverified)?;
        // Fossil leaves the author's name on an admin's edit.
        let claimed = if entry.edits.is_some() { receipt.sender.as_str() } else { &entry.user };
        let (name, is_run) = match authority.origin(claimed, receipt) {
            Origin::Person(name) => (name, false),
            Origin::Run(name) => (name, true),
            Origin::Machine
                if self.is_own_output(authority, entry)
                    && receipt.sender == authority.project.login =>
            {
                (run.user.as_str(), true)
            }
            Origin::Machine | Origin::Unproven(_) => return Err(Omitted::Unverified),
        };
        let is_heard =
            is_run && name == run.user || authority.is_heard(Speaker { name, is_run }, run);
        is_heard.then_some(Sent { name, is_run, time: receipt.time }).ok_or(Omitted::Unheard)
    }

    fn asks(&self, entry: &ThreadEntry) -> bool {
        entry.hash == self.run.id.as_str()
    }

    /// A session that posts nothing answers with its standard output, which the node posts.
    fn is_own_output(&self, authority: Authority<'_>, entry: &ThreadEntry) -> bool {
        entry.user == authority.project.login.as_str()
            && logs_in(&entry.text.text).is_some_and(|log| {
                log.run == short_hash(&self.run.id) && log.stream == Stream::Stdout
            })
    }
}

impl Omitted {
    fn count_in(self, left_out: &mut LeftOut) -> &mut u32 {
        match self {
            Self::Unheard => &mut left_out.unheard,
            Self::Unverified => &mut left_out.unverified,
            Self::Deleted => &mut left_out.deleted,
            Self::Report => &mut left_out.reports,
            Self::OverLimit => &mut left_out.over_limit,
        }
    }
}
