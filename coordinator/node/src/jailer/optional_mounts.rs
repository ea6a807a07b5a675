//! Which of `read_only_if_allowed` the jailer allows.
//!
//! A refusal names one path, so finding out can take a request for each. The answers are therefore
//! kept until the node is reloaded, or the jailer turns out to have another policy.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::{Mutex, MutexGuard, PoisonError};

use ocx_protocol::wire::{Jail, JailerRequest, Reply};

use super::connection::{exchange, refused_mount};

struct Answers {
    /// The fingerprint of the policy that they come from.
    policy: Option<u64>,
    is_allowed: BTreeMap<String, bool>,
}

/// A process has only one jailer at a time.
static ANSWERS: Mutex<Answers> = Mutex::new(Answers { policy: None, is_allowed: BTreeMap::new() });

fn answers() -> MutexGuard<'static, Answers> {
    ANSWERS.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Makes the next jail ask again.
pub fn forget() {
    answers().is_allowed.clear();
}

/// Forgets the answers unless they come from this policy.
pub(super) fn note_policy(policy: u64) {
    let mut answers = answers();
    if answers.policy != Some(policy) {
        answers.policy = Some(policy);
        answers.is_allowed.clear();
    }
}

/// Those of `paths` that the host has, but for any that the jailer is known to refuse. It blocks.
pub fn available(socket: &Path, mut paths: Vec<String>) -> Vec<String> {
    paths.retain(|path| Path::new(path).exists());
    let mut unknown = paths.clone();
    unknown.retain(|path| !answers().is_allowed.contains_key(path));
    ask_about(socket, unknown);
    paths.retain(|path| answers().is_allowed.get(path) != Some(&false));
    paths
}

/// Learns nothing from a jailer that does not answer. The keeper waits for that one.
fn ask_about(socket: &Path, mut paths: Vec<String>) {
    if paths.is_empty() {
        return;
    }
    let mut refused = Vec::new();
    loop {
        let jail = Jail {
            label: "optional mounts".into(),
            read_only: paths.clone(),
            command: vec!["true".into()],
            cwd: "/".into(),
            ..Jail::default()
        };
        let Ok((_, reply)) = exchange(socket, &JailerRequest::Preflight(jail), &[]) else { return };
        if let Reply::Allowed { policy } = reply {
            note_policy(policy);
            break;
        }
        match refused_mount(&reply) {
            Some(index) if index < paths.len() => refused.push(paths.remove(index)),
            _ => return,
        }
    }
    let mut answers = answers();
    answers.is_allowed.extend(paths.into_iter().map(|path| (path, true)));
    answers.is_allowed.extend(refused.into_iter().map(|path| (path, false)));
}
