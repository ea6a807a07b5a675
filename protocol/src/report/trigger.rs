//! The title and first post of a trigger's thread, by which `ocx2` knows whose runs it holds.

use super::note;

/// The first line, up to the trigger's name. It is a Markdown link definition, which is not shown.
const MARK: &str = "[ocx-trigger]: #";

/// The sentence around the trigger's name. The first release wrote no mark, and its `ocx2` needs
/// the post to end with these very words.
const ENDING: (&str, &str) = ("Each result is a reply here, and the tag ocx-", " on its check-in.");

/// That post, for a trigger of `node` that checks `branch`.
pub fn trigger_thread(node: &str, trigger: &str, branch: &str, scheduled: bool) -> String {
    let when = if scheduled { "on a schedule" } else { "at each new check-in" };
    let (before, after) = ENDING;
    let words = format!("{node} checks the branch {branch:.100} {when}. {before}{trigger}{after}");
    format!("{MARK}{trigger}\n\n{}", note(None, &words))
}

/// The trigger whose thread `post` opens, if it opens one. Check who posted it.
pub fn trigger_of(post: &str) -> Option<String> {
    if let Some(marked) = post.strip_prefix(MARK) {
        return marked.lines().next().map(str::to_owned);
    }
    let (_, escaped) = post.trim_end().strip_suffix(ENDING.1)?.rsplit_once(ENDING.0)?;
    Some(escaped.replace('\\', ""))
}

/// The thread's title.
pub fn trigger_title(node: &str, trigger: &str, branch: &str) -> String {
    format!("{trigger}{}{node}", middle_of_title(branch))
}

/// Whether `title` could be that of a trigger's thread for `branch`. Anyone can choose a title.
pub fn is_trigger_title(title: &str, branch: &str) -> bool {
    let words = |text: &str| text.split_whitespace().collect::<Vec<_>>().join(" ");
    words(title).contains(&words(&middle_of_title(branch)))
}

/// Fossil shows a title with its markup, so a branch's name may bring none.
fn middle_of_title(branch: &str) -> String {
    let plain = |c: char| if c.is_alphanumeric() || "-_./+ ".contains(c) { c } else { '_' };
    format!(": {} on ", branch.chars().take(100).map(plain).collect::<String>())
}
