//! A stand-in for the store, which plays events that are written in words.
//!
//! An event is a verb, a check-in, any jobs or tag, and any of these:
//!
//! | word | means |
//! |---|---|
//! | `on=NAME` | the check-in's branch, from now on; at first `trunk` |
//! | `by=pusher` | the commit, tag or command is from a login that is not trusted |
//! | `old=yes` | the branch's name does not lead to the check-in |
//! | `file=none`, `file=wrong`, `file=unreadable` | what it has for an `ocx.toml` |
//! | `comment=skip`, `colour=NAME` | it says `[skip ci]`; it has a colour |
//! | `unchanged=JOB`, `expired=JOB` | nothing that matters to the job has changed; its files are gone |
//! | `replaces=CHECKIN` | the commit takes the place of that one's check |
//! | `in=THREAD` | where the command was posted; the node's threads are `t1`, `t2` and so on |

use std::collections::BTreeMap;

use ocx_fossil::Checkin;
use ocx_fossil::artifact::Thread;
use ocx_protocol::state::State;

use crate::checks::{self, *};
use crate::config::Config;
use crate::ids::RunId;

#[derive(Default)]
pub struct Node {
    config: Config,
    file: String,
    facts: BTreeMap<Checkin, Facts>,
    checks: BTreeMap<Checkin, Check>,
    branches: BTreeMap<String, Branch>,
    queued: Vec<RunId>,
    orders: Vec<JobOrder>,
    serial: i64,
    threads: u32,
    said: Vec<String>,
}

struct Words<'a> {
    checkin: Checkin,
    names: Vec<String>,
    flags: BTreeMap<&'a str, &'a str>,
}

impl Node {
    pub fn new(ci: &str, file: &str) -> Self {
        let text = format!(
            "name = 'lab-1'\n[project.demo]\nurl = 'http://x'\nlogin = 'n'\npassword_file = '/p'\n\
             user.b.secrets.KEY = '/key'\n[project.demo.ci]\nuser = 'b'\npublish = 'out'\n{ci}"
        );
        Self { config: Config::parse(&text).unwrap(), file: file.to_owned(), ..Self::default() }
    }

    /// Gives the effects in words, or the answer to a question such as `jobs a`.
    pub fn play(&mut self, line: &str) -> String {
        let all: Vec<&str> = line.split(' ').collect();
        let names = all[2..].iter().filter(|word| !word.contains('='));
        let words = Words {
            checkin: all[1].into(),
            names: names.map(|name| (*name).to_owned()).collect(),
            flags: all.iter().filter_map(|word| word.split_once('=')).collect(),
        };
        let checkin = &words.checkin;
        match all[0] {
            "commit" => {
                let replaced = words.flags.get("replaces").map(|older| Checkin::from(*older));
                self.request(&words, &Cause::Commit(Vec::from_iter(replaced)));
            }
            "tag" => self.request(&words, &Cause::Tag(words.names[0].clone())),
            "schedule" => self.request(&words, &Cause::Schedule("0 3 * * *".into())),
            "check" => self.request(&words, &Cause::Check(words.names.clone())),
            "retry" => self.request(&words, &Cause::Retry(words.names.clone())),
            "approve" => self.tell(checkin, Event::Approved(words.asker())),
            "stop" => self.tell(checkin, Event::Stopped { by: "al", asker: Some(words.asker()) }),
            "begin" => {
                let run = self.run_of(checkin, &words.names[0]);
                self.queued.retain(|queued| *queued != run);
            }
            "pass" => self.end(&words, State::Passed),
            "fail" => self.end(&words, State::Failed),
            "error" => self.end(&words, State::Error),
            "kill" => self.end(&words, State::Stopped),
            "lose" => {
                self.tell(checkin, Event::ThreadLost { root: &words.names[0], has_checkin: true });
            }
            question => return self.answer(question, &words),
        }
        std::mem::take(&mut self.said).join(", ")
    }

    fn answer(&self, question: &str, words: &Words<'_>) -> String {
        let check = &self.checks[&words.checkin];
        let report = check.report("lab-1", &Details::default());
        let order = || self.orders.iter().rfind(|order| order.job.name == words.names[0]).unwrap();
        match question {
            "jobs" => {
                let jobs = report.jobs.iter().map(|job| format!("{} {}", job.name, job.verdict));
                jobs.collect::<Vec<_>>().join(", ")
            }
            "gate" => format!("{:?}", report.gate).to_lowercase(),
            "fault" => report.fault.unwrap_or_default().lines().next().unwrap_or_default().into(),
            "red" => self.branches[&check.branch].is_red.to_string(),
            "shown" => {
                let run = check.job(&words.names[0]).unwrap().run.as_ref();
                let own = self.orders.iter().filter(|order| order.job.name == words.names[0]);
                let place = own.clone().position(|order| Some(&order.id) == run).unwrap();
                format!("attempt {} of {}", place + 1, own.count())
            }
            "gets" => order().needs.keys().cloned().collect::<Vec<_>>().join(", "),
            "caches" => {
                format!("guarded {}, saves {}", order().is_guarded, order().may_save_caches)
            }
            _ => panic!("{question} is no verb"),
        }
    }

    fn request(&mut self, words: &Words<'_>, cause: &Cause) {
        let flag = |name: &str| words.flags.get(name).copied();
        let is_trusted = flag("by").is_none();
        let known = self.facts.entry(words.checkin.clone()).or_insert_with(|| {
            let mut facts = Facts { checkin: words.checkin.clone(), ..Facts::default() };
            facts.about.branch = "trunk".into();
            facts.file = File::Text(self.file.clone());
            facts.checkin_is_trusted = true;
            facts
        });
        if let Some(branch) = flag("on") {
            known.about.branch = branch.into();
        }
        if flag("comment").is_some() {
            known.about.comment = "Typo [Skip CI]".into();
        }
        known.about.colour = flag("colour").map(str::to_owned);
        match flag("file") {
            Some("none") => known.file = File::Missing,
            Some("wrong") => known.file = File::Text("[job.test]\nrnu = 'x'".into()),
            _ => {}
        }
        if matches!(cause, Cause::Commit(_)) {
            known.checkin_is_trusted &= is_trusted;
        }
        let mut facts = known.clone();
        facts.is_head = flag("old").is_none();
        facts.is_on_main = facts.about.branch == "trunk";
        if flag("file") == Some("unreadable") {
            facts.file = File::Unreadable("no".into());
        }
        facts.unchanged.extend(flag("unchanged").map(|job| (job.to_owned(), "z".into())));
        facts.expired.extend(flag("expired").map(|job| self.run_of(&words.checkin, job)));
        let mut asker = None;
        match cause {
            Cause::Tag(tag) => {
                facts.tag = Some(tag.clone());
                facts.tag_is_trusted = is_trusted;
            }
            Cause::Check(_) | Cause::Retry(_) => {
                facts.asker_is_untrusted = !is_trusted;
                asker = Some(words.asker());
            }
            _ => {}
        }
        self.tell(&words.checkin, Event::Requested { cause, facts: &facts, asker });
    }

    fn run_of(&self, checkin: &Checkin, job: &str) -> RunId {
        self.checks[checkin].job(job).unwrap().run.clone().unwrap()
    }

    fn end(&mut self, words: &Words<'_>, verdict: State) {
        let run = &self.run_of(&words.checkin, &words.names[0]);
        self.queued.retain(|queued| queued != run);
        self.tell(&words.checkin, Event::RunEnded { run, verdict, why: None });
    }

    fn tell(&mut self, checkin: &Checkin, event: Event<'_>) {
        let check = self.checks.entry(checkin.clone()).or_default();
        let name = match &event {
            Event::Requested { facts, .. } => facts.about.branch.clone(),
            _ => check.branch.clone(),
        };
        self.serial += 1;
        let context = Context {
            config: &self.config,
            project: &"demo".into(),
            login: &"n".into(),
            date: 1_800_000_000_000 + self.serial,
            serial: self.serial,
            file: &self.facts[checkin].file,
        };
        let effects = checks::step(check, self.branches.entry(name).or_default(), event, context);
        // All that matters must outlast a restart.
        *check = serde_json::from_str(&serde_json::to_string(check).unwrap()).unwrap();
        for effect in effects {
            self.perform(checkin, effect);
        }
    }

    fn perform(&mut self, checkin: &Checkin, effect: Effect) {
        match effect {
            Effect::Start(order, cause) => {
                let tag = order.tag.as_ref().map(|tag| format!(" {tag}")).unwrap_or_default();
                self.said.push(format!("start {} ({}{tag})", order.job.name, cause.name()));
                self.queued.push(order.id.clone());
                self.orders.push(*order);
            }
            Effect::Stop(run, _) => {
                let order = self.orders.iter().find(|order| order.id == run).unwrap();
                self.said.push(format!("stop {} of {checkin}", order.job.name));
                self.tell(
                    checkin,
                    Event::RunEnded { run: &run, verdict: State::Stopped, why: None },
                );
            }
            Effect::Supersede(older) => {
                let queued = self.queued.clone();
                self.tell(&older, Event::Superseded { by: checkin, queued: &queued });
            }
            Effect::Ask(request) => self.said.push(format!("ask {:?}", request.cause)),
            Effect::Judged(verdict) => self.said.push(verdict.to_string()),
            Effect::Mark(bytes) => {
                let text = String::from_utf8(bytes).unwrap();
                let text = text.replace(&format!("+ocx-lab-1 {checkin} "), "+");
                let cards =
                    text.lines().filter_map(|line| line.strip_prefix("T ")?.split(' ').next());
                self.said.push(format!("mark {}", cards.collect::<Vec<_>>().join(" ")));
            }
            Effect::Post { notice, root, .. } => self.post(checkin, &notice, root),
            Effect::Adopt(_) => {}
            Effect::Answer(_) => self.said.push("answer".into()),
            Effect::Refuse(_, why) => self.said.push(format!("refuse: {why}")),
        }
    }

    fn post(&mut self, checkin: &Checkin, notice: &Notice, root: Option<String>) {
        let what = match notice {
            Notice::Waiting(jobs) => {
                let names: Vec<&str> = jobs.iter().map(|job| job.name.as_str()).collect();
                format!("{} waits", names.join(" and "))
            }
            other => format!("{other:?}"),
        };
        let root = root.unwrap_or_else(|| {
            self.threads += 1;
            let root = format!("t{}", self.threads);
            self.tell(checkin, Event::ThreadOpened { notice, root: &root });
            root
        });
        self.said.push(format!("post {what} in {root}"));
    }
}

impl Words<'_> {
    fn asker(&self) -> Asker {
        let thread = Thread::Forum((*self.flags.get("in").unwrap_or(&"elsewhere")).to_owned());
        Asker { post: String::new(), thread, date: 0, is_trusted: !self.flags.contains_key("by") }
    }
}
