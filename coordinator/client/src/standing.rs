//! How a check-in stands: all that `ocx2 runs --of` prints of it. `ocx2` works that out for itself,
//! and a node works it out in the same way for a run.

use anyhow::Result;
use ocx_fossil::Fault;
use ocx_protocol::state::State;
use serde::{Deserialize, Serialize};

pub use crate::boards::Own;
use crate::gate::{self, Filter, Judgement, Verdict};
use crate::history::Event;
use crate::lines::{self, Line};
use crate::site::Site;
use crate::terminal::one_line;
use crate::trust::Trust;
use crate::watch::parts;

/// What `ocx2 runs --of` was asked.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Asked {
    /// A branch, tag or check-in.
    pub of: String,
    /// The only trigger that counts.
    pub trigger: Option<String>,
    /// The only node that counts.
    pub node: Option<String>,
    /// Whether it waits for the verdict.
    pub waits: bool,
    /// Whether it has had an answer, whose check-in `of` now is.
    pub is_again: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Standing {
    /// The check-in's full hash.
    pub checkin: String,
    pub(crate) verdict: Verdict,
    /// Whether a node has taken up something that has not ended.
    pub(crate) is_under_way: bool,
    /// Whether green cannot come by itself.
    pub(crate) is_given_up: bool,
    /// What to tell someone who waits.
    pub(crate) delays: Vec<String>,
    pub(crate) lines: Vec<Line>,
    pub(crate) remarks: Vec<String>,
    /// For someone who waits, why each job or run did not pass, with the output that its node kept.
    pub(crate) failures: Vec<String>,
}

impl Standing {
    pub(crate) async fn read(trust: &Trust<'_>, asked: &Asked) -> Result<Self> {
        Self::of(trust, gate::judge(trust, &asked.of, asked.filter()).await?, asked).await
    }

    /// Reads it as a node. `own` is given the check-in's hash and branch.
    pub async fn read_as_node(
        site: &Site,
        asked: &Asked,
        own: impl AsyncFnOnce(&str, &str) -> Result<Own>,
    ) -> Result<Self> {
        let trust = Trust::new(site);
        if !trust.is_admin().await? {
            let url = site.account.url.to_string();
            let login = site.account.login.clone();
            return Err(Fault::NotAdmin { url, login }.into());
        }
        let tagged = site.tagged(&asked.of).await?;
        let own = own(&tagged.checkin, &tagged.branch).await?;
        let judgement = gate::judge_tagged(&trust, tagged, asked.filter(), Some(&own)).await?;
        Self::of(&trust, judgement, asked).await
    }

    /// Notes that a node has work on the check-in which the server may not show yet.
    pub fn expect_more(&mut self) {
        self.is_under_way = true;
        if self.verdict == Verdict::Green {
            self.verdict = Verdict::Pending;
        }
    }

    /// Adds a sentence for whoever asked.
    pub fn remark(&mut self, words: &str) {
        self.remarks.push(words.to_owned());
    }

    /// Ends any wait, for this reason.
    pub fn give_up(&mut self, why: &str) {
        self.is_under_way = false;
        self.is_given_up = true;
        self.remark(why);
    }

    async fn of(trust: &Trust<'_>, judgement: Judgement, asked: &Asked) -> Result<Self> {
        let site = trust.site;
        let checkin = &judgement.checkin;
        let checks = &judgement.boards.checks;
        let jobs = checks.iter().flat_map(|check| lines::of_check(site, check));
        let runs = judgement.runs.iter().map(|it| lines::of_run(site, &it.history));
        let unposted = judgement.unposted.iter().map(|it| lines::of_tag(site, checkin, it));
        let unapproved = checks.iter().filter(|it| it.verdict == State::Waiting).map(|it| {
            format!("It waits for a trusted login to post: @{} approve {checkin:.16}", it.node)
        });
        Ok(Self {
            checkin: checkin.clone(),
            verdict: judgement.verdict(),
            is_under_way: judgement.is_under_way(),
            is_given_up: judgement.is_given_up(),
            delays: unapproved.collect(),
            lines: jobs.chain(runs).chain(unposted).collect(),
            remarks: [&judgement.remarks[..], &judgement.boards.missing].concat(),
            failures: if asked.waits { failures(trust, &judgement).await? } else { Vec::new() },
        })
    }
}

impl Asked {
    fn filter(&self) -> Filter<'_> {
        Filter { name: self.trigger.as_deref(), node: self.node.as_deref() }
    }
}

async fn failures(trust: &Trust<'_>, judgement: &Judgement) -> Result<Vec<String>> {
    let mut said = Vec::new();
    for check in &judgement.boards.checks {
        let node = &check.node;
        said.extend(check.fault.iter().map(|fault| format!("\n== On {node}:\n{fault}")));
        for job in check.jobs.iter().filter(|job| gate::is_to_blame(job)) {
            let step =
                job.steps.iter().find(|it| !matches!(it.verdict, State::Passed | State::Skipped));
            let step = step.map(|it| format!(", at the step {}", one_line(&it.name, 100)));
            let name = one_line(&job.name, 100);
            let step = step.unwrap_or_default();
            said.push(format!("\n== {name} on {node}: {}{step}", job.verdict));
            said.extend(job.output.iter().flat_map(parts));
            said.extend(job.why.iter().chain(&job.notes).cloned());
            said.extend(job.link.iter().map(|link| format!("Full log: {link}")));
        }
    }
    for run in judgement.unposted.iter().filter(|run| gate::is_red(run.state)) {
        let [name, node] = [&run.trigger, &run.node].map(|it| one_line(it, 64));
        said.push(format!("\n== {name} on {node}: {}", run.state));
        said.push("The node did not post this run. Asking it to retry posts it.".into());
    }
    for run in judgement.runs.iter().filter(|run| gate::is_red(run.history.state())) {
        let name = run.name.as_deref().unwrap_or("A trigger");
        let node = &run.history.node;
        let [name, node] = [name, node].map(|it| one_line(it, 64));
        said.push(format!("\n== {name} on {node}: {}", run.history.state()));
        let mut history = run.history.clone().rewound();
        let thread = &run.history.thread;
        let posts = trust.site.read(thread).await?.map(|it| it.posts).unwrap_or_default();
        for post in &posts {
            if let Some(Event::Log { kept, .. }) = history.read(post, trust).await? {
                said.extend(parts(&kept));
            }
        }
    }
    Ok(said)
}
