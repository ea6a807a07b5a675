//! Runs that wait for the same part of their preflight, one after another.

use std::cell::RefCell;
use std::time::Duration;

use anyhow::Result;
use ocx_core::ids::RunId;
use ocx_core::run::machine::Event;
use ocx_core::run::preflight_queue::Order;
use ocx_core::run::record::Record;
use tokio::sync::Notify;

use crate::store::Handle;
use crate::trouble::Retry;

/// An attempt that takes this long gets every run in the line a `queued`.
const SLOW: Duration = Duration::from_secs(10);

#[derive(Debug, Default)]
pub struct Line {
    order: RefCell<Order>,
    grown: Notify,
}

impl Line {
    pub fn join(&self, run: &Record) {
        self.order.borrow_mut().join(run);
        self.grown.notify_one();
    }

    /// Puts each run through `attempt` until that succeeds. `why` words a failure for the thread, or
    /// with `None` one that is slow.
    pub async fn serve(
        &self,
        store: &Handle,
        mut retry: Retry<'_>,
        attempt: impl AsyncFn(&RunId) -> Result<()>,
        why: impl Fn(Option<&anyhow::Error>) -> &'static str,
    ) {
        let delay = async |ids: Vec<RunId>, why: &'static str| {
            // If the store fails too, the next attempt says so.
            let delay = move |tx: &mut crate::store::Tx<'_>| {
                ids.iter().try_for_each(|id| tx.apply(id, Event::Delayed(why.into())))
            };
            let _ = store.transact(delay).await;
        };
        let has_failed = || self.order.borrow().has_failed();
        let mut pause = Duration::ZERO;
        loop {
            let untried = self.order.borrow_mut().next_untried();
            let id = match untried {
                Some(id) => id,
                None => tokio::select! {
                    () = self.grown.notified() => continue,
                    () = tokio::time::sleep(pause), if has_failed() => {
                        let Some(id) = self.order.borrow_mut().next_failed() else { continue };
                        id
                    }
                },
            };
            let slow = async {
                loop {
                    tokio::time::sleep(SLOW).await;
                    let mut ids = vec![id.clone()];
                    ids.extend(self.order.borrow().untried().cloned());
                    delay(ids, why(None)).await;
                }
            };
            match tokio::select! { done = attempt(&id) => done, never = slow => never } {
                Ok(()) if !has_failed() => retry.worked(),
                Ok(()) => pause = Duration::ZERO,
                Err(error) => {
                    delay(vec![id.clone()], why(Some(&error))).await;
                    pause = retry.note(&error);
                    self.order.borrow_mut().fail(id);
                }
            }
        }
    }
}
