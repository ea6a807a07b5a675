//! The artifacts in which a node speaks for a run.

use ocx_fossil::Login;
use ocx_fossil::artifact::{self, Thread};
use ocx_protocol::markdown::inline;
use ocx_protocol::report;

use crate::config::Config;
use crate::run::machine::{Phase, Say};
use crate::run::record::{Record, Voice};
use crate::secret::Secret;

/// The Markdown of what a run has to say, with a link where the web page has more to show.
pub fn text(config: &Config, secret: &Secret, run: &Record, say: &Say) -> String {
    let node = &config.name;
    let id = &run.id;
    let (text, link) = match say {
        Say::Queued(why) => (report::queued(node, id, why), None),
        Say::Preparing(steps) => (report::preparing(node, id, *steps), Some(("Live log", ""))),
        Say::Started(values, notes) => {
            (report::started(node, id, values, notes), Some(("Live log", "")))
        }
        Say::Logs(turn, stream, kept) => (report::logs(id, *turn, *stream, kept), None),
        Say::Note(text) => (report::note(Some(id), text), None),
        Say::Files(text) => (report::note(Some(id), text), Some(("Download", "#files"))),
        Say::Diff(text, page) => {
            (report::with_link(&report::note(Some(id), text), "Its changes", page), None)
        }
        Say::Ended(reason, took) => {
            let has_log = run.stepped || run.state.started.is_some();
            let text = report::ended_using(node, id, reason, *took, run.tokens_used());
            (text, has_log.then_some(("Full log", "")))
        }
    };
    match config.web.as_ref().zip(link) {
        Some((web, (label, anchor))) => {
            report::with_link(&text, label, &(secret.run_link(&web.base_url(), id) + anchor))
        }
        None => text,
    }
}

/// A reply to the run under the name `user`, written at `date` on the server's clock. Fossil orders a
/// thread by date, so each post is dated after the run and after the last one.
pub fn below(run: &mut Record, user: &str, date: i64, text: &str) -> Option<Vec<u8>> {
    run.last_date = date.max(run.last_date + 1);
    Some(artifact::reply(run.thread.as_ref()?, &run.id, user, run.last_date, text))
}

/// A line that says how a run came out, for the answer to a command.
pub fn result_line(run: &Record) -> String {
    let what = match (&run.trigger, &run.job) {
        (Some(trigger), _) => format!("The trigger **{}**", inline(trigger)),
        (_, Some(job)) => format!("The job **{}**", inline(&job.name)),
        _ => "The run".into(),
    };
    let id = &run.id;
    let page = match &run.thread {
        Some(Thread::Forum(_)) => format!("[{id:.12}](/forumpost/{id})"),
        Some(ticket) => format!("[{id:.12}](/{ticket})"),
        None => format!("{id:.12}"),
    };
    format!("{what}, {page}: {}.\n", run.result().words())
}

/// The tag that a trigger's ended run leaves on its check-in, if it leaves one. Nodes share that tag.
/// So a run that is not posted, and has nothing else to show, leaves one that names `node` too.
pub fn result_tag(run: &Record, node: &str, login: &Login) -> Option<Vec<u8>> {
    let (trigger, checkin) = run.trigger.as_ref().zip(run.checkin.as_ref())?;
    if matches!(&run.state.phase, Phase::Ended(reason) if reason.is_out_of_disk()) {
        return None;
    }
    let result = run.result().in_tag()?;
    let user = artifact::escape(login);
    let card = |name: &str| format!("T +ocx-{name} {checkin} {result}\\s{}\n", run.id);
    let cards = match run.voice {
        Voice::Posted => card(trigger),
        Voice::Withheld => card(trigger) + &card(&format!("{trigger}@{node}")),
        Voice::Mute => return None,
    };
    Some(artifact::seal(run.last_date, &format!("{cards}U {user}\n")))
}
