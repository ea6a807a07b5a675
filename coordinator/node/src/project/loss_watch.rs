//! Whether a project's server may have lost something that the node still relies on.

use std::cell::RefCell;
use std::time::Duration;

use ocx_core::forum::losses::Recall;
use ocx_fossil::artifact::hash_of;
use ocx_fossil::cards::Reply;
use tokio::sync::{Notify, watch};

/// How long a round of pulls gets to explain what it has missed.
const PATIENCE: Duration = Duration::from_secs(5);

#[derive(Clone, Copy, Debug, Default)]
struct Count {
    /// Whether the pulls so far leave nothing to be explained.
    is_known: bool,
    raised: u64,
    cleared: u64,
}

/// The feed notices signs of a loss. A comparison with the server's catalog then finds what is gone.
#[derive(Debug, Default)]
pub struct LossWatch {
    /// Told of each such sign, since a restored server has its old logins back too.
    pub raised: Notify,
    recall: RefCell<Recall>,
    count: watch::Sender<Count>,
}

impl LossWatch {
    /// The server has taken these artifacts.
    pub fn pushed(&self, artifacts: &[Vec<u8>]) {
        self.recall.borrow_mut().pushed(artifacts.iter().map(|bytes| hash_of(bytes)));
    }

    /// A round of pulls begins.
    pub fn begin_round(&self) {
        self.recall.borrow_mut().begin();
    }

    /// One of the round's replies has come.
    pub fn take_in(&self, reply: &Reply) {
        let mut recall = self.recall.borrow_mut();
        recall.take_in(reply);
        self.count.send_modify(|count| count.is_known = !recall.may_have_lost());
    }

    /// The round has fetched all that was offered.
    pub fn finish_round(&self) {
        if self.recall.borrow_mut().finish() {
            self.raise();
        }
        self.count.send_modify(|count| count.is_known = true);
    }

    /// Calls for a comparison.
    pub fn raise(&self) {
        self.count.send_modify(|count| count.raised += 1);
        self.raised.notify_one();
    }

    /// Waits until a comparison is called for.
    pub async fn wait_until_raised(&self) {
        let _ = self.count.subscribe().wait_for(|count| count.raised > count.cleared).await;
    }

    /// If a comparison is called for, gives the number with which to [`Self::clear`] that afterwards.
    pub async fn open(&self) -> Option<u64> {
        let mut count = self.count.subscribe();
        let _ = tokio::time::timeout(PATIENCE, count.wait_for(|count| count.is_known)).await;
        let Count { is_known, raised, cleared } = *self.count.borrow();
        (!is_known || raised > cleared).then_some(raised)
    }

    /// Notes a comparison that began when [`Self::open`] gave `raised`.
    pub fn clear(&self, raised: u64) {
        self.count.send_modify(|count| count.cleared = raised);
    }
}
