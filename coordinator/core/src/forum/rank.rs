//! How soon a post's receipt is read.
//!
//! A receipt costs a request. So posts are ranked by what they claim, and a flood from people without
//! rights waits behind everything else.

use crate::forum::authority::Authority;
use crate::run::record::Record;

/// The ranks, most pressing first. The store holds their numbers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Rank {
    /// A stop for a live run. It is obeyed as soon as it is verified.
    Stop = 0,
    /// Any other order from someone who may give it. These are obeyed in order of arrival.
    Order = 1,
    /// Something that a session may hear, in order of arrival too.
    Talk = 2,
    /// An order that will be refused.
    Noise = 3,
}

impl Rank {
    /// The rank of a post that claims to be by `user`, if it holds an order that may be obeyed.
    /// `stops` is the run that it would stop. Without `authority`, every claim is plausible.
    pub fn of_order(
        authority: Option<Authority<'_>>,
        user: &str,
        has_order: bool,
        is_command: bool,
        stops: Option<&Record>,
    ) -> Option<Self> {
        let may_stop = |run: &Record| authority.is_none_or(|it| it.may_stop(user, &run.sender));
        if stops.is_some_and(|run| run.is_live() && may_stop(run)) {
            Some(Self::Stop)
        } else {
            (has_order
                && authority
                    .is_none_or(|it| it.may_have_runs(user) || is_command && it.may_ask(user)))
            .then_some(Self::Order)
        }
    }

    /// The rank of any other post; `None` if it cannot matter.
    pub fn of_other(may_be_heard: bool, may_be_answered: bool) -> Option<Self> {
        may_be_heard.then_some(Self::Talk).or(may_be_answered.then_some(Self::Noise))
    }
}
