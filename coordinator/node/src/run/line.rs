//! Runs that wait for the same check, one after another.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::time::Duration;

use anyhow::Result;
use ocx_core::ids::RunId;
use ocx_core::machine::Event;
use ocx_core::record::Record;
use tokio::sync::Notify;

use crate::store::Handle;
use crate::trouble::Retry;

/// A check that takes this long gets every run in the line a `queued`.
const SLOW: Duration = Duration::from_secs(10);

/// Parties take turns, and a run whose check fails goes behind all that have not been tried.
#[derive(Debug, Default)]
pub struct Line {
    untried: RefCell<VecDeque<(String, VecDeque<RunId>)>>,
    grown: Notify,
}

impl Line {
    pub fn join(&self, run: &Record) {
        let (mut untried, party) = (self.untried.borrow_mut(), run.party());
        match untried.iter_mut().find(|(name, _)| *name == party) {
            Some((_, runs)) => runs.push_back(run.id.clone()),
            None => untried.push_back((party, [run.id.clone()].into())),
        }
        self.grown.notify_one();
    }

    fn next_untried(&self) -> Option<RunId> {
        let mut untried = self.untried.borrow_mut();
        let (party, mut runs) = untried.pop_front()?;
        let next = runs.pop_front();
        untried.extend((!runs.is_empty()).then_some((party, runs)));
        next
    }

    /// Puts each run through `check` until that succeeds. `why` words a failure for the thread, or
    /// with `None` a check that is slow.
    pub async fn serve(
        &self,
        store: &Handle,
        mut retry: Retry<'_>,
        check: impl AsyncFn(&RunId) -> Result<()>,
        why: impl Fn(Option<&anyhow::Error>) -> &'static str,
    ) {
        let delay = async |ids: Vec<RunId>, why: &'static str| {
            // If the store fails too, the next attempt says so.
            let delay = move |tx: &mut crate::store::Tx<'_>| {
                ids.iter().try_for_each(|id| tx.apply(id, Event::Delayed(why.into())))
            };
            let _ = store.transact(delay).await;
        };
        let (mut failed, mut pause) = (VecDeque::new(), Duration::ZERO);
        loop {
            let id = match self.next_untried() {
                Some(id) => id,
                None => tokio::select! {
                    () = self.grown.notified() => continue,
                    () = tokio::time::sleep(pause), if !failed.is_empty() => {
                        let Some(id) = failed.pop_front() else { continue };
                        id
                    }
                },
            };
            let slow = async {
                loop {
                    tokio::time::sleep(SLOW).await;
                    let mut ids = vec![id.clone()];
                    ids.extend(self.untried.borrow().iter().flat_map(|(_, runs)| runs.clone()));
                    delay(ids, why(None)).await;
                }
            };
            match tokio::select! { checked = check(&id) => checked, never = slow => never } {
                Ok(()) if failed.is_empty() => retry.worked(),
                Ok(()) => pause = Duration::ZERO,
                Err(error) => {
                    delay(vec![id.clone()], why(Some(&error))).await;
                    pause = retry.note(&error);
                    failed.push_back(id);
                }
            }
        }
    }
}
