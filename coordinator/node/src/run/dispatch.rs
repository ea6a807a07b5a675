//! Starting the task that does what a run's state machine has asked for.

use std::rc::Rc;

use ocx_core::run::machine::Work;
use ocx_core::run::record::Record;
use tokio::task::spawn_local;
use tracing::Instrument;

use super::executor::Start;
use super::runner::Runner;
use super::{execute, finish, preflight, prepare};

/// Does `work` on this host.
pub fn work(runner: &Rc<Runner>, run: &Record, work: Work) {
    let interrupts = &runner.janitor.interrupts;
    let runner = runner.clone();
    let id = run.id.clone();
    let span = tracing::info_span!("", run = %id);
    match work {
        Work::Preflight => {
            spawn_local(async move { preflight::alone(&runner, &id).await }.instrument(span));
        }
        Work::Interrupt => interrupts.stop(&id),
        Work::Feed => interrupts.touch(&id),
        Work::Prepare => {
            let interrupt = interrupts.open(&id);
            let task = async move { prepare::prepare(&runner, &id, interrupt).await };
            spawn_local(task.instrument(span));
        }
        Work::Launch(number) | Work::Attach(number) => {
            let interrupt = interrupts.open(&id);
            let start = if work == Work::Launch(number) { Start::Launch } else { Start::Attach };
            let task =
                async move { execute::execute(&runner, &id, number, start, interrupt).await };
            spawn_local(task.instrument(span));
        }
        Work::CleanUp => {
            spawn_local(async move { finish::clean_up(&runner, &id).await }.instrument(span));
        }
    }
}
