//! Runs tasks in simulated time, one at a time, in an order that only the seed decides.

use std::cell::{Cell, RefCell};
use std::future::poll_fn;
use std::pin::Pin;
use std::rc::Rc;
use std::task::{Context, Poll, Waker};

/// A wait without a time limit.
pub const NEVER: i64 = i64::MAX;

/// Wakes one task. Like tokio's `Notify`, it remembers a ring that nobody was waiting for.
#[derive(Clone, Default)]
pub struct Bell(Rc<Cell<bool>>);

impl Bell {
    pub fn ring(&self) {
        self.0.set(true);
    }
}

struct Task {
    future: Pin<Box<dyn Future<Output = ()>>>,
    in_node: bool,
    until: i64,
    bell: Option<Bell>,
}

#[derive(Default)]
pub struct Executor {
    now: Cell<i64>,
    spawned: RefCell<Vec<Task>>,
    /// What the task that has just been polled waits for.
    awaited: Cell<(i64, Option<Bell>)>,
    node_killed: Cell<bool>,
}

impl Executor {
    /// Milliseconds since the schedule began.
    pub fn now(&self) -> i64 {
        self.now.get()
    }

    /// Starts a task that no crash of the node touches.
    pub fn spawn(&self, future: impl Future<Output = ()> + 'static) {
        self.add(Box::pin(future), false);
    }

    pub fn spawn_in_node(&self, future: impl Future<Output = ()> + 'static) {
        self.add(Box::pin(future), true);
    }

    fn add(&self, future: Pin<Box<dyn Future<Output = ()>>>, in_node: bool) {
        self.spawned.borrow_mut().push(Task { future, in_node, until: self.now(), bell: None });
    }

    /// Drops each task of the node where it stands.
    pub fn kill_node(&self) {
        self.node_killed.set(true);
    }

    pub async fn sleep(&self, millis: i64) {
        self.suspend(self.now().saturating_add(millis), None).await;
    }

    /// Waits for `bell`, but not past the time `until`. Returns whether it rang.
    pub async fn wait(&self, bell: &Bell, until: i64) -> bool {
        self.suspend(until, Some(bell.clone())).await;
        bell.0.take()
    }

    fn suspend(&self, until: i64, bell: Option<Bell>) -> impl Future<Output = ()> {
        let mut awaited = Some((until, bell));
        poll_fn(move |_| match awaited.take() {
            Some(awaited) => {
                self.awaited.set(awaited);
                Poll::Pending
            }
            None => Poll::Ready(()),
        })
    }

    /// Polls whichever task is due first, until `done`.
    pub fn run(&self, done: impl Fn() -> bool) {
        let mut tasks: Vec<Task> = Vec::new();
        while !done() {
            tasks.append(&mut self.spawned.borrow_mut());
            if self.node_killed.take() {
                tasks.retain(|task| !task.in_node);
            }
            let mut next = 0;
            let mut at = NEVER;
            for (index, task) in tasks.iter().enumerate() {
                let due = match &task.bell {
                    Some(bell) if bell.0.get() => self.now(),
                    _ => task.until,
                };
                if due < at {
                    next = index;
                    at = due;
                }
            }
            assert!(at < NEVER, "every task waits for ever");
            self.now.set(at.max(self.now()));
            let task = &mut tasks[next];
            match task.future.as_mut().poll(&mut Context::from_waker(Waker::noop())) {
                Poll::Pending => (task.until, task.bell) = self.awaited.take(),
                Poll::Ready(()) => drop(tasks.remove(next)),
            }
        }
        self.spawned.take();
    }
}
