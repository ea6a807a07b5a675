//! `ocx2 runs --wait`: waiting for a check-in's verdict, and showing what went wrong.

use std::collections::HashSet;
use std::time::{Duration, Instant};

use anyhow::Result;
use ocx_fossil::Fault;
use ocx_protocol::report::Kept;
use ocx_protocol::state::State;

use super::gate::{self, Filter, Judgement, Verdict};
use super::history::Event;
use super::site::Site;
use super::site::files::Listed;
use super::terminal::{one_line, tell};
use super::trust::Trust;

const SHORTEST_PAUSE: Duration = Duration::from_millis(150);
const LONGEST_PAUSE: Duration = Duration::from_secs(2);
/// How long a node has to take a check-in up. One that it has passed over would be waited for forever.
const PATIENCE: Duration = Duration::from_secs(60);
/// The timeline's feed can miss a post, so everything is read this often even if it seems the same.
const REREAD: Duration = Duration::from_secs(15);

/// Waits until the check-in that `of` names now is green or red, or until nothing more is under way.
/// A server that goes away is waited for.
pub async fn until_judged(trust: &Trust<'_>, of: &str, filter: Filter<'_>) -> Result<Judgement> {
    let mut seen = glance(trust.site).await?;
    let mut judgement = gate::judge(trust, of, filter).await?;
    let (mut read_at, mut busy_at) = (Instant::now(), Instant::now());
    let (mut said, mut pause) = (HashSet::new(), SHORTEST_PAUSE);
    let mut say_once = |words: String| said.insert(words.clone()).then(|| tell(words));
    while judgement.verdict() == Verdict::Pending {
        if judgement.is_under_way() {
            busy_at = Instant::now();
        } else if busy_at.elapsed() > PATIENCE || judgement.is_given_up() {
            break;
        }
        say_once(format!("Waiting for the verdict on {:.10}.", judgement.checkin));
        for check in judgement.boards.checks.iter().filter(|it| it.verdict == State::Waiting) {
            let (node, checkin) = (&check.node, &check.checkin);
            say_once(format!(
                "It waits for a trusted login to post: @{node} approve {checkin:.16}"
            ));
        }
        tokio::time::sleep(pause).await;
        pause = (pause * 5 / 4).min(LONGEST_PAUSE);
        let look = async {
            let now = glance(trust.site).await?;
            if now != seen || read_at.elapsed() > REREAD {
                judgement = gate::judge(trust, &judgement.checkin, filter).await?;
                (seen, read_at) = (now, Instant::now());
            }
            anyhow::Ok(())
        };
        match look.await {
            Err(error) if error.is::<Fault>() => {
                say_once(format!("{error:#}; trying again"));
                busy_at = Instant::now();
            }
            looked => looked?,
        }
    }
    Ok(judgement)
}

/// Two cheap pages, one of which changes when a node posts or writes its board.
async fn glance(site: &Site) -> Result<(Vec<String>, Vec<Listed>)> {
    let feed = site.web.feed().await?.unwrap_or_default();
    Ok((feed.into_iter().map(|item| item.hash).collect(), site.unversioned().await?))
}

/// Prints why each job or run did not pass, with the output that its node kept.
pub async fn show_failures(trust: &Trust<'_>, judgement: &Judgement) -> Result<()> {
    for check in &judgement.boards.checks {
        let node = &check.node;
        check.fault.iter().for_each(|fault| tell(format_args!("\n== On {node}:\n{fault}")));
        for job in check.jobs.iter().filter(|job| gate::is_to_blame(job)) {
            let step =
                job.steps.iter().find(|it| !matches!(it.verdict, State::Passed | State::Skipped));
            let step = step.map(|it| format!(", at the step {}", one_line(&it.name, 100)));
            let name = one_line(&job.name, 100);
            tell(format_args!(
                "\n== {name} on {node}: {}{}",
                job.verdict,
                step.unwrap_or_default()
            ));
            job.output.iter().for_each(show_output);
            job.why.iter().chain(&job.notes).for_each(tell);
            job.link.iter().for_each(|link| tell(format_args!("Full log: {link}")));
        }
    }
    for run in judgement.unposted.iter().filter(|run| gate::is_red(run.state)) {
        let [name, node] = [&run.trigger, &run.node].map(|it| one_line(it, 64));
        tell(format_args!("\n== {name} on {node}: {}", run.state));
        tell("The node did not post this run. Have it posted with ocx2 retry.");
    }
    for run in judgement.runs.iter().filter(|run| gate::is_red(run.history.state())) {
        let (name, node) = (run.name.as_deref().unwrap_or("A trigger"), &run.history.node);
        let [name, node] = [name, node].map(|it| one_line(it, 64));
        tell(format_args!("\n== {name} on {node}: {}", run.history.state()));
        let (mut history, thread) = (run.history.clone().rewound(), &run.history.thread);
        let posts = trust.site.read(thread).await?.map(|it| it.posts).unwrap_or_default();
        for post in &posts {
            if let Some(Event::Log { kept, .. }) = history.read(post, trust).await? {
                show_output(&kept);
            }
        }
    }
    Ok(())
}

fn show_output(output: &Kept) {
    super::watch::parts(output).for_each(tell);
}
