//! The lines that `ocx2 runs` prints.

use ocx_fossil::site::Site;
use ocx_inside::terminal::one_line;
use ocx_protocol::board::{self, Check, Job};
use ocx_protocol::report::{Exit, Reason};
use ocx_protocol::run::Run;
use ocx_protocol::state::State;
use ocx_protocol::{pipeline, short_hash};
use serde_json::{Value, json};

use crate::history::History;

/// A run or a job, for people and for programs.
pub struct Line {
    pub row: [String; 7],
    pub json: Value,
}

pub fn of_run(site: &Site, history: &History) -> Line {
    Line { row: row(history), json: as_json(site, history) }
}

/// A line for each job. A file that is wrong stands in for the jobs that it would have had.
pub fn of_check(project_url: &str, check: &Check) -> Vec<Line> {
    let Check { node, checkin, .. } = check;
    let began = jiff::Timestamp::from_millisecond(check.began).unwrap_or_default();
    let began = began.strftime("%F %T").to_string();
    let url = format!("{project_url}/uv/{}{}", board::directory(node), board::FRONT_PAGE);
    let file = Job {
        name: pipeline::FILE.into(),
        verdict: State::Failed,
        why: check.fault.clone(),
        ..Job::default()
    };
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
    let mut lines: Vec<_> = check.jobs.iter().map(line).collect();
    if check.fault.is_some() {
        lines.insert(0, line(&file));
    }
    lines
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
