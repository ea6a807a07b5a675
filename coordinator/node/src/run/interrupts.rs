//! Reaching the task that prepares a run, or follows its process.

use std::cell::RefCell;
use std::collections::HashMap;
use std::rc::Rc;

use ocx_core::ids::RunId;
use tokio::sync::watch;

/// Turns true when a run's present work must stop, and is touched when its process has more input.
pub type Interrupt = watch::Receiver<bool>;

/// One for each run that holds a slot.
#[derive(Clone, Debug, Default)]
pub struct Interrupts(Rc<RefCell<HashMap<RunId, watch::Sender<bool>>>>);

impl Interrupts {
    /// For the work that a run now begins.
    pub fn open(&self, id: &RunId) -> Interrupt {
        let (sender, receiver) = watch::channel(false);
        self.0.borrow_mut().insert(id.clone(), sender);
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

    pub fn is_empty(&self) -> bool {
        self.0.borrow().is_empty()
    }
}
