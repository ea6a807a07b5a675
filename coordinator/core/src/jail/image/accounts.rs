//! An image's own users.

use ocx_protocol::quoted;
use ocx_protocol::unpacker::About;
use ocx_protocol::wire::File;

/// Whom a jail's commands run as.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct User {
    /// The name in `/etc/passwd`.
    pub name: String,
    /// The user id.
    pub uid: u32,
    /// The group id.
    pub gid: u32,
}

/// The name and the ids of each line of `/etc/passwd`, or of `/etc/group`.
fn entries(text: Option<&String>) -> impl Iterator<Item = User> {
    text.into_iter().flat_map(|text| text.lines()).filter_map(|line| {
        let fields = Vec::from_iter(line.split(':'));
        let id = |column: usize| fields.get(column).and_then(|it| number(it));
        let name = Some(fields[0]).filter(|name| !name.contains('\0'))?.to_owned();
        Some(User { name, uid: id(2)?, gid: id(3).unwrap_or_default() })
    })
}

fn number(text: &str) -> Option<u32> {
    text.parse().ok().filter(|id| *id != u32::MAX)
}

/// The user that the image names, or root, as Docker would choose. `name` serves for a bare number.
pub fn default_user(about: &About, name: &str) -> Result<User, String> {
    let (user, group) = about.user.split_once(':').unwrap_or((&about.user, ""));
    let uid = if user.is_empty() || user == "root" { Some(0) } else { number(user) };
    let unlisted =
        uid.map(|uid| User { name: if uid == 0 { "root" } else { name }.to_owned(), uid, gid: 0 });
    let listed = entries(about.passwd.as_ref()).find(|it| it.name == user || Some(it.uid) == uid);
    let unknown = |file| {
        format!(
            "its user {} is not in its {file}, or that is a link or over 16 KiB",
            quoted(&about.user)
        )
    };
    let user = listed.or(unlisted).ok_or_else(|| unknown("/etc/passwd"))?;
    if group.is_empty() {
        return Ok(user);
    }
    let listed = || entries(about.group.as_ref()).find(|it| it.name == group).map(|it| it.uid);
    Ok(User { gid: number(group).or_else(listed).ok_or_else(|| unknown("/etc/group"))?, ..user })
}

/// The image's `/etc/passwd` and `/etc/group` with a line for `user`, where they lack one.
pub fn files_for(about: &About, User { name, uid, gid }: &User, home: &str) -> Vec<File> {
    let add = |at: &str, text: &Option<String>, id: u32, line: String| {
        let lacks = entries(text.as_ref()).all(|it| it.uid != id);
        if !lacks {
            return None;
        }
        let lines = text.as_ref()?.lines().chain([line.as_str()]);
        Some(File { at: at.to_owned(), text: lines.flat_map(|line| [line, "\n"]).collect() })
    };
    let passwd = format!("{name}:x:{uid}:{gid}::{home}:/bin/sh");
    let passwd = add("/etc/passwd", &about.passwd, *uid, passwd);
    let group = add("/etc/group", &about.group, *gid, format!("{name}:x:{gid}:"));
    passwd.into_iter().chain(group).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn about(user: &str) -> About {
        About {
            user: user.into(),
            passwd: Some("root:x:0:0::/root:/bin/sh\nbroken\nnode:x:1000:1001::/:/bin/sh".into()),
            group: Some("root:x:0:\nstaff:x:50:\n".into()),
            ..About::default()
        }
    }

    #[test]
    fn the_user_is_found_as_docker_finds_it() {
        for (user, name, uid, gid) in [
            ("", "root", 0, 0),
            ("node", "node", 1000, 1001),
            ("1000", "node", 1000, 1001),
            ("node:staff", "node", 1000, 50),
            ("7:8", "builder", 7, 8),
        ] {
            let wanted = User { name: name.into(), uid, gid };
            assert_eq!(default_user(&about(user), "builder"), Ok(wanted));
        }
        for user in ["nobody", "node:wheel", "4294967295"] {
            assert!(default_user(&about(user), "builder").unwrap_err().contains(user));
        }
    }

    #[test]
    fn only_a_missing_line_is_added() {
        let user = |uid, gid| User { name: "builder".into(), uid, gid };
        assert_eq!(files_for(&about(""), &user(1000, 50), "/"), []);
        let [passwd, group] = files_for(&about(""), &user(7, 8), "/h").try_into().unwrap();
        assert!(passwd.text.ends_with("1001::/:/bin/sh\nbuilder:x:7:8::/h:/bin/sh\n"));
        assert_eq!(group.text, "root:x:0:\nstaff:x:50:\nbuilder:x:8:\n");
    }
}
