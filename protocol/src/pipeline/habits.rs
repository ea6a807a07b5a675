//! What people write from habits of Fossil, Git, shells and other CI systems, and would mean
//! something else here. Each function gives the problem with its remedy.

use crate::refusal::quoted;

/// Variables that hold a directory, here or in another CI system.
const DIRECTORIES: [&str; 5] = ["HOME", "PWD", "OCX_NEEDS", "GITHUB_WORKSPACE", "CI_PROJECT_DIR"];

/// Refuses an expression of GitHub's.
pub fn validate_text(text: &str) -> Result<(), String> {
    let Some(start) = text.find("${{") else { return Ok(()) };
    let end = text[start..].find("}}").map_or(text.len(), |end| start + end + 2);
    Err(format!(
        "has {}, but nothing is pasted in here; read a variable of the matrix, env or secrets in a \
         script, as in $CC, and choose images and pools with matrix.image and matrix.pool",
        quoted(&text[start..end])
    ))
}

/// Refuses a value of the variable `name` that only a shell could make sense of. Any other `$` may
/// be meant for the program that reads it, as in `-Wl,-rpath,$ORIGIN`.
pub fn validate_value(name: &str, value: &str) -> Result<(), String> {
    validate_text(value)?;
    let is_unexpanded = |entry: &str| {
        let first = entry.split('/').next().unwrap_or_default();
        let variable = first.strip_prefix('$').map(|rest| rest.trim_matches(['{', '}']));
        let is_directory = first == "~" || variable.is_some_and(|it| DIRECTORIES.contains(&it));
        is_directory && (entry.contains('/') || name.ends_with("PATH"))
    };
    let names_itself = value.split('$').skip(1).any(|rest| {
        let mut words =
            rest.trim_start_matches('{').split(|c: char| !c.is_alphanumeric() && c != '_');
        words.next() == Some(name)
    });
    // Elsewhere a colon may follow a host, whose own shell expands the rest.
    let is_a_list = name.ends_with("PATH") || name.ends_with("DIRS");
    let has_unexpanded =
        if is_a_list { value.split(':').any(is_unexpanded) } else { is_unexpanded(value) };
    if names_itself || has_unexpanded || name == "PATH" && value.contains('$') {
        return Err(format!(
            "{} is taken as it is, with no \"$\" or \"~\" expanded; write it out in full, with \
             /workspace/home for the home directory, or export the variable in a script",
            quoted(value)
        ));
    }
    Ok(())
}

/// Refuses several names in one text.
pub fn validate_name(text: &str) -> Result<(), String> {
    if text.contains(',') { Err(several(text, ',')) } else { Ok(()) }
}

/// Refuses several globs in one text, as Fossil's settings have them. `is_a_condition` says that a
/// job is skipped unless the glob matches, so that nobody would see the mistake.
pub fn validate_glob(text: &str, is_a_condition: bool) -> Result<(), String> {
    let mut depth = 0_usize;
    let mut characters = text.chars();
    let mut has_space = false;
    while let Some(character) = characters.next() {
        match character {
            '\\' => _ = characters.next(),
            '[' => _ = characters.find(|it| *it == ']'),
            '{' => depth += 1,
            '}' => depth = depth.saturating_sub(1),
            ',' if depth == 0 => {
                return Err(several(text, ',') + ", or [,] for a comma in a name");
            }
            _ if character.is_whitespace() => has_space = true,
            _ => {}
        }
    }
    let wildcards = text.split(' ').filter(|word| word.contains('*')).count();
    if has_space && (is_a_condition || wildcards > 1 || text.trim() != text) {
        return Err(several(text, ' ') + ", or [ ] for a space in a name");
    }
    Ok(())
}

fn several(text: &str, separator: char) -> String {
    let names = text.split(separator).map(str::trim).filter(|name| !name.is_empty());
    let list = Vec::from_iter(names.take(2).map(quoted)).join(", ");
    format!("{} is read as one name; write a list, as in [{list}]", quoted(text))
}

/// Refuses a branch or tag as Git spells it.
pub fn validate_version(text: &str) -> Result<(), String> {
    match text.strip_prefix("refs/heads/").or(text.strip_prefix("refs/tags/")) {
        Some(name) => Err(format!("{} is Git's spelling; write {}", quoted(text), quoted(name))),
        None => Ok(()),
    }
}

/// Refuses a glob of branches or tags that would not match what it seems to.
pub fn validate_name_glob(text: &str) -> Result<(), String> {
    validate_glob(text, true)?;
    validate_version(text)?;
    let problem = if text.starts_with('!') {
        "starts with \"!\", which excludes nothing here; list the names that you want"
    } else if text.starts_with(['^', '/']) || text.contains("]+") {
        "is read as a glob, not as a regular expression or a path; write one such as \"v[0-9]*\""
    } else if text.replace("[$]", "").contains('$') {
        "has a \"$\", but only scripts can use variables; write the name, or [$] for that character"
    } else if text.ends_with('/') {
        "matches only a name that ends with a slash; add * for the names below it"
    } else {
        return Ok(());
    };
    Err(format!("{} {problem}", quoted(text)))
}
