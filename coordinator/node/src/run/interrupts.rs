//! Reaching the task that prepares a run, or follows its process.

use std::cell::RefCell;
use std::collections::HashMap;
use std::rc::Rc;
use std::time::Duration;

use ocx_core::ids::RunId;
use tokio::sync::{Notify, watch};

/// Turns true when a run's present work must stop, and is touched when its process has more input.
pub type Interrupt = watch::Receiver<bool>;

/// One for each run that holds a slot.
#[derive(Clone, Debug, Default)]
pub struct Interrupts(Rc<RefCell<HashMap<RunId, watch::Sender<bool>>>>, Rc<Notify>);

impl Interrupts {
    /// For the work that a run now begins.
    pub fn open(&self, id: &RunId) -> Interrupt {
        let (sender, receiver) = watch::channel(false);
        self.0.borrow_mut().insert(id.clone(), sender);
        self.1.notify_waiters();
        receiver
    }

    pub fn close(&self, id: &RunId) {
        self.0.borrow_mut().remove(id);
    }

    pub fn stop(&self, id: &RunId) {
        self.0.borrow().get(id).map(|interrupt| interrupt.send_replace(true));
    }

    pub fn touch(&self, id: &RunId) {
        self.0.borrow().get(id).into_iter().for_each(|interrupt| interrupt.send_modify(|_| {}));
    }

    /// Waits for the time `busy`. While no run holds a slot, it first waits up to `idle` for one.
    pub async fn pause(&self, busy: Duration, idle: Duration) {
        if self.0.borrow().is_empty() {
            let _ = tokio::time::timeout(idle, self.1.notified()).await;
        }
        tokio::time::sleep(busy).await;
    }
}
