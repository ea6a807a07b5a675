//! Reading the four pages that tell a node what the sync protocol does not.

use html_escape::decode_html_entities;

use super::artifact::is_hash;
use super::names::Login;
use super::users::{User, Users};

/// The server's own record of how an artifact reached it.
#[derive(Clone, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub struct Receipt {
    /// The login that sent it.
    pub sender: Login,
    /// When, in seconds on the clock that the server's pages show.
    pub time: i64,
    /// Whether the server knows it as a post and as nothing else. A committed or attached file that
    /// happens to parse as a post is no word of its sender's.
    pub only_a_post: bool,
}

/// Reads `/whatis/HASH` as an admin sees it. A post's title comes before the real line and may
/// imitate it, so only the last one counts, and only if the reader is known to be an admin.
pub fn receipt(page: &str) -> Option<Receipt> {
    let (before, line) = page.rsplit_once("<p>Received on ")?;
    let line = line.split('<').next()?.trim_end_matches(['(', '\n']);
    // A login with white space in it gives more words, and could pass for another.
    let [day, time, "from", sender, "at", _] =
        line.split(char::is_whitespace).collect::<Vec<_>>()[..]
    else {
        return None;
    };
    let time = format!("{day}T{time}Z").parse::<jiff::Timestamp>().ok()?.as_second();
    let (_, description) = before.split_once("<h2>Artifact")?;
    let role = description
        .lines()
        .map(str::trim)
        .find(|line| line.starts_with("<li>") || matches!(*line, "Forum post" | "Ticket change"));
    let only_a_post = role.is_some_and(|role| !role.starts_with("<li>"))
        && !description.contains("\nAlso attachment \"");
    Some(Receipt { sender: (*decode_html_entities(sender)).into(), time, only_a_post })
}

/// Whether this is Fossil's own complaint about a request, such as an unknown or ambiguous hash, and
/// not about its database.
pub fn is_lasting_error(page: &str) -> bool {
    let words =
        page.split_once("<p class=\"generalError\">").map(|(_, words)| words.split("</p>").next());
    words
        .flatten()
        .is_some_and(|words| !["atabase", "SQL", "memory"].iter().any(|it| words.contains(it)))
}

/// Reads `/setup_ulist`, in which every field is escaped.
pub fn users(page: &str) -> Users {
    let row = |row: &str| {
        let (_, row) = row.split_once("'>")?;
        let mut cells = row.split("<td").map(|cell| cell.strip_prefix('>').unwrap_or(cell));
        let mut cell = || {
            let text = cells.next()?.split('<').next()?;
            Some(decode_html_entities(text.strip_suffix('\n').unwrap_or(text)).into_owned())
        };
        Some((cell()?, User { capabilities: cell()?, info: cell()? }))
    };
    Users(page.split("<a href='setup_uedit?id=").skip(1).filter_map(row).collect())
}

/// One entry of `/timeline.rss`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Item {
    /// The artifact.
    pub hash: String,
    /// Whether it is dated after the feed itself.
    pub in_future: bool,
}

/// Reads `/timeline.rss`; `None` if this is not such a feed.
pub fn feed(page: &str) -> Option<Vec<Item>> {
    let between =
        |text: &'_ str, open: &str| Some(text.split_once(open)?.1.split('<').next()?.to_owned());
    let date = |text: &str| {
        let parser = jiff::fmt::rfc2822::DateTimeParser::new().relaxed_weekday(true);
        parser.parse_timestamp(between(text, "<pubDate>")?).ok()
    };
    let mut parts = page.split("<item>");
    let now = date(parts.next()?)?;
    let item = |item: &str| {
        let hash = between(item, "<guid>")?.rsplit('/').next()?.to_owned();
        is_hash(&hash).then(|| Item { hash, in_future: date(item).is_none_or(|date| date > now) })
    };
    Some(parts.filter_map(item).collect())
}

/// Reads from `/setup_timeline` how many seconds the server's pages are ahead of UTC.
pub fn zone(page: &str) -> Option<i64> {
    let (_, rest) = page.split_once("name=\"utc\"")?;
    let (checkbox, rest) = rest.split_once('>')?;
    if checkbox.contains("checked") {
        return Some(0);
    }
    let mut words = rest.split_once("local time is currently")?.1.split_whitespace();
    let Ok(tenths) = words.next()?.replace('.', "").parse::<i16>() else { return Some(0) };
    // Fossil prints tenths of an hour; zones are whole quarters.
    let seconds = (i64::from(tenths) * 360 + 450) / 900 * 900;
    Some(if words.nth(1)? == "behind" { -seconds } else { seconds })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn whatis(files: &str, title: &str, sender: &str) -> String {
        format!(
            "<h2>Artifact\n<span>ab</span>:</h2>\n<ul>\n{files}</ul>\nForum post\n- Post: {title} by\n\
             <p>Received on 1970-01-01 00:01:00 from {sender} at 127.0.0.1.</p>\n</div>"
        )
    }

    #[test]
    fn a_title_cannot_imitate_the_receipt_or_disown_the_post() {
        let title = "<p>Received on 2000-01-01 00:00:00 from owner at x.</p>\n<li>File";
        let wanted = Receipt { sender: "o'neil".into(), time: 60, only_a_post: true };
        assert_eq!(receipt(&whatis("", title, "o&#39;neil")), Some(wanted));
    }

    #[test]
    fn a_link_after_the_receipt_is_allowed() {
        let page = whatis("", "t", "ann").replace(".</p>", ".\n(<a href='x'>rcvid</a>)</p>");
        assert_eq!(receipt(&page).unwrap().sender, "ann");
    }

    #[test]
    fn a_login_with_white_space_has_no_receipt() {
        for login in ["owner at x", "owner at x.\n", "a b"] {
            assert_eq!(receipt(&whatis("", "t", login)), None, "{login}");
        }
    }

    #[test]
    fn a_file_or_attachment_is_not_only_a_post() {
        assert!(!receipt(&whatis("<li>File\n", "t", "ann")).unwrap().only_a_post);
        assert!(!receipt(&whatis("", "t\nAlso attachment \"a\" to", "ann")).unwrap().only_a_post);
    }

    #[test]
    fn the_user_list_gives_letters_and_info() {
        let page = "<td><a href='setup_uedit?id=4'>reader</a>\n<td>kp\n<td>Users with <b>u</b>\n\
                    <td data-sortkey='a'><a href='setup_uedit?id=6'>a&amp;b</a>\n<td>\n<td>&lt;x\n<td>";
        let wanted = Users::from_iter([("reader", "kp", "Users with "), ("a&b", "", "<x")]);
        assert_eq!(users(page), wanted);
    }

    #[test]
    fn the_zone_counts_only_when_pages_show_local_time() {
        let page = |checked: &str, offset: &str| {
            format!("<input name=\"utc\" {checked}> local time is currently\n{offset} UTC.")
        };
        assert_eq!(zone(&page("checked", "5.0 hours behind")), Some(0));
        assert_eq!(zone(&page("", "5.0 hours behind")), Some(-5 * 3600));
        assert_eq!(zone(&page("", "5.7 hours ahead of")), Some(5 * 3600 + 2700));
        assert_eq!(zone(&page("", "the same as")), Some(0));
    }
}
