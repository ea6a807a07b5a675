//! What a verdict changes: the mark on its check-in, its branch's colour, and whether anything is posted.

use ocx_fossil::artifact::{escape, seal};
use ocx_fossil::{About, Checkin, Login};
use ocx_protocol::state::State;

use super::state::{Check, CheckJob};
use crate::config::Report;

/// The colour of a check-in that has failed. It is translucent, so that a dark skin's white text stays
/// readable on it.
const RED: &str = "#ff202048";

/// Notes whether the check-in's colour is this node's to change. It is not if the check-in has one of its
/// own, or another node has failed it. A colour that is set or cancelled would also end its branch's for
/// later check-ins.
pub(super) fn note_colour(check: &mut Check, about: &About, node: &str) {
    let own = tag(node, State::Failed);
    let is_red = about.colour.as_deref() == Some(RED);
    check.keeps_colour = match is_red {
        true => about.tags.iter().any(|tag| tag.ends_with("-failed") && *tag != own),
        false => about.colour.is_some(),
    };
    // The last node to pass takes the red back, whichever set it.
    check.is_coloured |= is_red && check.marked == Some(State::Failed);
}

fn tag(node: &str, verdict: State) -> String {
    format!("{node}-{verdict}")
}

/// The artifact that brings the check-in's tag and colour in line with the check's verdict, if they
/// are not. Only a pass takes a failure back.
pub fn mark(check: &mut Check, node: &str, login: &Login, date: i64) -> Option<Vec<u8>> {
    let wanted = match check.verdict() {
        verdict @ (State::Passed | State::Failed) => Some(verdict),
        _ => check.marked.filter(|marked| *marked == State::Failed),
    };
    let before = std::mem::replace(&mut check.marked, wanted);
    if before == wanted {
        return None;
    }
    let checkin = &check.checkin;
    let is_red = wanted == Some(State::Failed);
    let mut cards = Vec::new();
    for (sign, verdict) in [('+', wanted), ('-', before)] {
        cards.extend(verdict.map(|it| format!("T {sign}sym-{} {checkin}\n", tag(node, it))));
    }
    if !check.keeps_colour && std::mem::replace(&mut check.is_coloured, is_red) != is_red {
        cards.push(match is_red {
            true => format!("T +bgcolor {checkin} {RED}\n"),
            false => format!("T -bgcolor {checkin}\n"),
        });
    }
    cards.sort();
    // Of two artifacts about one tag, Fossil goes by the later.
    check.last_date = date.max(check.last_date + 1);
    Some(seal(check.last_date, &format!("{}U {}\n", cards.concat(), escape(login))))
}

/// How a branch stands.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Branch {
    /// The check-in of its last check that passed or failed, with that check's turn.
    pub judged: Option<(Checkin, i64)>,
    /// Whether that one failed.
    pub is_red: bool,
    /// The thread in which its being red was posted.
    pub thread: Option<String>,
    /// The date of the last post there.
    pub last_date: i64,
    /// The scheduled jobs whose last result there was a failure.
    pub failed_on_schedule: Vec<String>,
}

/// What to post about a branch.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum News {
    /// A new thread.
    TurnedRed,
    /// A reply in that thread.
    StillRed,
    /// The last reply there.
    Mended,
}

impl Branch {
    /// What `check` makes of the branch. One that passes without a scheduled job that has failed
    /// leaves it as it is.
    pub fn verdict_by(&mut self, check: &Check) -> State {
        let result = |name: &String| {
            check
                .jobs
                .iter()
                .find(|job| job.name == *name && job.has_a_result())
                .map(CheckJob::contribution)
        };
        let has_failed = |name: &&String| {
            result(name).map_or(self.failed_on_schedule.contains(name), |it| it == State::Failed)
        };
        if check.fault.is_none() {
            self.failed_on_schedule = check.scheduled.iter().filter(has_failed).cloned().collect();
        }
        match check.verdict() {
            State::Passed if self.is_red && !self.failed_on_schedule.is_empty() => State::Skipped,
            verdict => verdict,
        }
    }

    /// Takes in a verdict, unless a later check-in of the branch has one already.
    pub fn judge(
        &mut self,
        checkin: &Checkin,
        turn: i64,
        verdict: State,
        report: Report,
    ) -> Option<News> {
        let is_late = self.judged.as_ref().is_some_and(|(_, judged)| *judged > turn);
        if is_late || !matches!(verdict, State::Passed | State::Failed) {
            return None;
        }
        self.judged = Some((checkin.clone(), turn));
        let was_red = std::mem::replace(&mut self.is_red, verdict == State::Failed);
        if self.is_red && !was_red {
            self.thread = None;
        }
        match (report, was_red, self.is_red) {
            (Report::Never, ..) => None,
            (_, false, true) => Some(News::TurnedRed),
            (Report::Failures, true, true) if self.thread.is_none() => Some(News::TurnedRed),
            (Report::Failures, true, true) => Some(News::StillRed),
            (Report::Changes, true, false) if self.thread.is_some() => Some(News::Mended),
            _ => None,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn posts(report: Report, verdicts: &[(i64, State)]) -> Vec<Option<News>> {
        let mut branch = Branch::default();
        let judge = |&(turn, verdict): &(i64, State)| {
            let news = branch.judge(&"a".into(), turn, verdict, report);
            branch.thread = branch.thread.take().or(news.map(|_| "thread".into()));
            news
        };
        verdicts.iter().map(judge).collect()
    }

    #[test]
    fn only_a_change_is_posted_and_no_late_or_void_verdict_is_one() {
        use State::{Error, Failed, Passed, Stopped};
        let verdicts = [
            (1, Passed),
            (3, Failed),
            (2, Passed),
            (4, Stopped),
            (5, Failed),
            (6, Error),
            (7, Passed),
        ];
        let red = Some(News::TurnedRed);
        let still = Some(News::StillRed);
        let mended = Some(News::Mended);
        assert_eq!(posts(Report::Changes, &verdicts), [None, red, None, None, None, None, mended]);
        assert_eq!(posts(Report::Failures, &verdicts), [None, red, None, None, still, None, None]);
        assert_eq!(posts(Report::Never, &verdicts), [None; 7]);
    }
}
