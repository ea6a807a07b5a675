//! What systemd is told.

use std::time::Duration;

use sd_notify::NotifyState;

use crate::status::Monitor;
use crate::store::Handle;
use crate::trouble::Troubles;

/// How long systemd waits for a start that is in trouble.
const TROUBLED_START: Duration = Duration::from_secs(10);

/// `systemctl start`, and a boot, wait for readiness. They must not wait for a server that is down
/// or a password that is wrong, and to fail the start would stop the node's other projects too.
pub async fn release_a_troubled_start(monitor: &Monitor, troubles: &Troubles) {
    while !monitor.ready.get() {
        tokio::time::sleep(TROUBLED_START).await;
        if !troubles.list().is_empty() {
            return notify(NotifyState::Ready);
        }
    }
}

/// Tells systemd that both the tasks' thread and the store's still answer.
pub async fn watchdog(store: &Handle) {
    while let Some(limit) = sd_notify::watchdog_enabled() {
        let _ = store.transact(|_| Ok(())).await;
        notify(NotifyState::Watchdog);
        tokio::time::sleep(limit / 3).await;
    }
}

pub fn notify(state: NotifyState<'_>) {
    if let Err(error) = sd_notify::notify(&[state]) {
        tracing::warn!("cannot notify systemd: {error}");
    }
}
