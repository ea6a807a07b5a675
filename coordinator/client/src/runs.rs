//! `ocx2 runs`: the runs in the threads and tickets that were active last, or the jobs and runs that
//! checked a branch.

use std::process::ExitCode;

use anyhow::Result;
use ocx_protocol::board::{self, Check, Job};
use ocx_protocol::report::{Exit, Reason};
use ocx_protocol::run::Run;
use ocx_protocol::state::State;
use ocx_protocol::{pipeline, short_hash};
use serde_json::{Value, json};

use super::account::Account;
use super::gate::{self, Filter};
use super::history::History;
use super::reference::Reference;
use super::site::{Denied, RECENT_THREADS, Site};
use super::terminal::{self, one_line, print, tell};
use super::trust::Trust;
use super::unposted::Unposted;
use super::{search, waiting};

#[derive(Debug, clap::Args)]
pub struct Runs {
    /// Only the runs in this thread or ticket: an address, or the start of an id
    #[arg(value_name = "THREAD|TICKET")]
    within: Option<Reference>,
    /// The jobs and the triggers' runs of this branch's newest check-in. Exits 0 if all passed, 3 if
    /// any did not, and 4 if a verdict is still missing
    #[arg(long, value_name = "BRANCH", conflicts_with_all = ["within", "live"])]
    of: Option<String>,
    /// With --of, wait for the verdict, and show the output of what failed
    #[arg(short, long, requires = "of")]
    wait: bool,
    /// With --of, only this trigger's run
    #[arg(long, value_name = "NAME", requires = "of")]
    trigger: Option<String>,
    /// Only this node's runs
    #[arg(long, value_name = "NAME")]
    node: Option<String>,
    /// Only runs that have not ended
    #[arg(long)]
    live: bool,
    /// The most runs to list
    #[arg(short = 'L', long, value_name = "COUNT", default_value_t = 20)]
    limit: u16,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

impl Runs {
    pub async fn run(self, server: Option<&str>) -> Result<ExitCode> {
        if let Some(of) = &self.of {
            return self.of_branch(&Site::open(Account::choose(server)?).await?, of).await;
        }
        let wanted = |history: &History| {
            self.node.as_ref().is_none_or(|node| *node == history.node)
                && (!self.live || history.end().is_none())
        };
        let (site, limit, mut histories);
        (limit, histories) = (self.limit.into(), Vec::new());
        if let Some(reference) = &self.within {
            site = reference.site(server).await?;
            let thread = site.find(&reference.prefix).await?;
            search::add_newest(&Trust::new(&site), &thread, &mut histories, limit, &wanted).await?;
        } else {
            site = Site::open(Account::choose(server)?).await?;
            histories = recent(&Trust::new(&site), limit, &wanted).await?;
        }
        self.show(histories.iter().map(|it| of_run(&site, it)).collect())
            .map(|()| ExitCode::SUCCESS)
    }

    async fn of_branch(&self, site: &Site, of: &str) -> Result<ExitCode> {
        let filter = Filter { name: self.trigger.as_deref(), node: self.node.as_deref() };
        let trust = Trust::new(site);
        let judgement = match self.wait {
            true => waiting::until_judged(&trust, of, filter).await?,
            false => gate::judge(&trust, of, filter).await?,
        };
        let jobs = judgement.boards.checks.iter().flat_map(|check| of_check(site, check));
        let runs = judgement.runs.iter().map(|it| of_run(site, &it.history));
        let unposted = judgement.unposted.iter().map(|it| of_tag(site, &judgement.checkin, it));
        self.show(jobs.chain(runs).chain(unposted).collect())?;
        judgement.remarks.iter().chain(&judgement.boards.missing).for_each(tell);
        if self.wait {
            waiting::show_failures(&trust, &judgement).await?;
        }
        Ok((judgement.verdict() as u8).into())
    }

    fn show(&self, lines: Vec<Line>) -> Result<()> {
        if self.json {
            print(lines.into_iter().map(|line| line.json).collect::<Value>())?;
        } else if lines.is_empty() {
            tell("There are no such runs.");
        } else {
            let heading = ["RUN", "STATE", "NODE", "OF", "BY", "POSTED", "OBJECTIVE"];
            terminal::table(heading, lines.into_iter().map(|line| line.row).collect())?;
        }
        Ok(())
    }
}

/// A run or a job, for people and for programs.
struct Line {
    row: [String; 7],
    json: Value,
}

fn of_run(site: &Site, history: &History) -> Line {
    Line { row: row(history), json: as_json(site, history) }
}

fn of_tag(site: &Site, checkin: &str, unposted: &Unposted) -> Line {
    let Unposted { trigger, node, run, state, author, date } = unposted;
    let row = [
        short_hash(run).to_owned(),
        state.to_string(),
        one_line(node, 24),
        short_hash(checkin).to_owned(),
        one_line(author, 24),
        format!("{date:.16}"),
        one_line(trigger, 60),
    ];
    let json = json!({
        "run": run, "node": node, "state": state, "ended": null, "objective": trigger, "of": checkin,
        "checkin": checkin, "by": author, "posted": date,
        "url": format!("{}/ci_tags/{checkin}", site.account.url),
    });
    Line { row, json }
}

/// A line for each job. A file that is wrong stands in for the jobs that it would have had.
fn of_check(site: &Site, check: &Check) -> Vec<Line> {
    let Check { node, checkin, .. } = check;
    let began = jiff::Timestamp::from_millisecond(check.began).unwrap_or_default();
    let began = began.strftime("%F %T").to_string();
    let url = format!("{}/uv/{}{}", site.account.url, board::directory(node), board::FRONT_PAGE);
    let mut file = Job::default();
    (file.name, file.verdict, file.why) =
        (pipeline::FILE.into(), State::Failed, check.fault.clone());
    let line = |job: &Job| {
        let is_excused = job.allow_failure && job.verdict == State::Failed;
        let row = [
            one_line(job.run.as_deref().map_or("-", short_hash), 16),
            format!("{}{}", job.verdict, if is_excused { " (allowed)" } else { "" }),
            one_line(node, 24),
            short_hash(checkin).to_owned(),
            one_line(&check.author, 24),
            format!("{began:.16}"),
            one_line(&job.name, 60),
        ];
        let json = json!({
            "run": job.run, "node": node, "state": job.verdict, "ended": null, "objective": job.name,
            "of": checkin, "checkin": checkin, "by": check.author, "posted": began, "url": url,
            "job": job,
        });
        Line { row, json }
    };
    check.fault.is_some().then_some(&file).into_iter().chain(&check.jobs).map(line).collect()
}

/// Leaves out the forum or the tickets if the login may not read them, and says so.
async fn recent(
    trust: &Trust<'_>,
    limit: usize,
    wanted: &impl Fn(&History) -> bool,
) -> Result<Vec<History>> {
    let (mut histories, mut denials, count) = (Vec::new(), 0, RECENT_THREADS.max(limit));
    for threads in [trust.site.recent_threads(count).await, trust.site.recent_tickets(count).await]
    {
        match async { search::newest(trust, &threads?, limit, wanted).await }.await {
            Err(error) if error.is::<Denied>() && denials == 0 => {
                tell(format_args!("Some runs may be missing: {error}"));
                denials += 1;
            }
            found => histories.extend(found?),
        }
    }
    histories.sort_by(|a, b| b.post.date.cmp(&a.post.date));
    histories.truncate(limit);
    Ok(histories)
}

fn row(history: &History) -> [String; 7] {
    let state = match history.end() {
        Some(Reason::Exited(Exit::Code(code))) if *code != 0 => format!("failed ({code})"),
        Some(Reason::Exited(Exit::Signal(name))) => format!("failed ({})", one_line(name, 12)),
        _ => history.state().to_string(),
    };
    let run = history.run.as_ref();
    [
        short_hash(&history.post.hash).to_owned(),
        state,
        one_line(&history.node, 24),
        one_line(run.and_then(Run::checkout_of).unwrap_or("-"), 24),
        one_line(&history.post.author, 24),
        format!("{:.16}", history.post.date),
        one_line(history.objective().unwrap_or("(not valid)"), 60),
    ]
}

fn as_json(site: &Site, history: &History) -> Value {
    let run = history.run.as_ref();
    json!({
        "run": history.post.hash,
        "node": history.node,
        "state": history.state().name(),
        "ended": history.end(),
        "objective": history.objective(),
        "of": run.and_then(Run::checkout_of),
        "checkin": history.checkin(),
        "by": history.post.author,
        "posted": history.post.date,
        "url": site.address(&history.thread, &history.post.hash),
    })
}
