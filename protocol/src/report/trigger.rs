//! The first post of a trigger's thread, by which `ocx2` knows whose runs the thread holds.

use super::note;

/// That post, for a trigger of `node` that checks `branch`.
pub fn trigger_thread(node: &str, trigger: &str, branch: &str, scheduled: bool) -> String {
    let when = if scheduled { "on a schedule" } else { "at each new check-in" };
    note(None, &format!("{node} checks the branch {branch:.100} {when}. {}", signature(trigger)))
}

/// How the first post of a trigger's thread ends. `ocx2` knows the trigger by it, so it stays as it is.
fn signature(trigger: &str) -> String {
    format!("Each result is a reply here, and the tag ocx-{trigger} on its check-in.")
}

/// Whether `post` reads as the first of one of this trigger's threads.
pub fn opens_thread_of(trigger: &str, post: &str) -> bool {
    post.trim_end().ends_with(note(None, &signature(trigger)).trim_end())
}
