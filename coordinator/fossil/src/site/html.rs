//! Picking text out of Fossil's own markup. The pages read here escape all that people wrote, so a
//! tag below the skin's header is Fossil's.

/// What follows the first `open`, up to the next `close`.
pub fn between<'a>(page: &'a str, open: &str, close: &str) -> Option<&'a str> {
    Some(page.split_once(open)?.1.split_once(close)?.0)
}

/// The hex digits straight after `open`, if there are any.
pub fn hex_after<'a>(page: &'a str, open: &str) -> Option<&'a str> {
    let (_, rest) = page.split_once(open)?;
    rest.split(|c: char| !c.is_ascii_hexdigit()).next().filter(|digits| !digits.is_empty())
}

/// What a reader sees of `markup`.
pub fn text(markup: &str) -> String {
    let mut pieces = markup.split('<');
    let first = pieces.next().into_iter();
    let outside_tags = first.chain(pieces.filter_map(|piece| Some(piece.split_once('>')?.1)));
    html_escape::decode_html_entities(&outside_tags.collect::<String>()).into_owned()
}

/// The date that `markup` starts with, as `YYYY-MM-DD HH:MM:SS`.
pub fn date(markup: &str) -> String {
    text(markup).trim_start().chars().take(19).collect()
}

/// What a page that turned a form away says about it.
pub fn complaint(page: &str) -> String {
    let marks = ["generalError", "tktError", "class='error'", "class=\"error\""];
    let found = marks.iter().find_map(|mark| between(page, mark, "</")?.split_once('>'));
    match found {
        Some((_, words)) => text(words).split_whitespace().collect::<Vec<_>>().join(" "),
        None => "it gives no reason; try the same in a browser, at this very address".into(),
    }
}
