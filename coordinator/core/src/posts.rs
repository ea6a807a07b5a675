//! The artifacts in which a node speaks for a run.

use ocx_fossil::Login;
use ocx_fossil::artifact;
use ocx_protocol::report;

use crate::config::Config;
use crate::machine::Say;
use crate::record::Record;
use crate::tokens::Secret;

/// The Markdown of what a run has to say, with a link where the web page has more to show.
pub fn text(config: &Config, secret: &Secret, run: &Record, say: &Say) -> String {
    let (node, id) = (&config.name, &run.id);
    let (text, link) = match say {
        Say::Queued(why) => (report::queued(node, id, why), None),
        Say::Preparing(steps) => (report::preparing(node, id, *steps), Some(("Live log", ""))),
        Say::Started(values, notes) => {
            (report::started(node, id, values, notes), Some(("Live log", "")))
        }
        Say::Logs(turn, stream, kept) => (report::logs(id, *turn, *stream, kept), None),
        Say::Note(text) => (report::note(Some(id), text), None),
        Say::Files(text) => (report::note(Some(id), text), Some(("Download", "#files"))),
        Say::Ended(reason, took) => {
            let has_log = run.stepped || run.state.started.is_some();
            (report::ended(node, id, reason, *took), has_log.then_some(("Full log", "")))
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
pub fn below(run: &mut Record, user: &str, date: i64, text: &str) -> Vec<u8> {
    run.last_date = date.max(run.last_date + 1);
    artifact::reply(&run.thread, &run.id, user, run.last_date, text)
}

/// The tag that a trigger's ended run leaves on its check-in, if it leaves one.
pub fn result_tag(run: &Record, login: &Login) -> Option<Vec<u8>> {
    let (trigger, checkin) = run.trigger.as_ref().zip(run.checkin.as_ref())?;
    let (result, user) = (run.result().in_tag()?, artifact::escape(login));
    let cards = format!("T +ocx-{trigger} {checkin} {result}\\s{}\nU {user}\n", run.id);
    Some(artifact::seal(run.last_date, &cards))
}
