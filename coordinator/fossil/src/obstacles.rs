//! Settings of a server, or of the web server in front of it, that keep every request from Fossil.

use http::{HeaderMap, StatusCode, header};

use super::fault::Fault;
use super::url::BaseUrl;

/// The setting that this answer to a request for `path` shows, if it shows one.
pub fn in_answer(
    url: &BaseUrl,
    path: &str,
    status: StatusCode,
    headers: &HeaderMap,
) -> Option<Fault> {
    let to = headers.get(header::LOCATION).and_then(|it| it.to_str().ok()).unwrap_or_default();
    // With `--repolist`, Fossil leaves out the slash before the page's name.
    let base = page(to).strip_suffix(page(path).trim_start_matches('/'));
    let is_this_page = base.is_some_and(|it| it.trim_end_matches('/') == url.as_str());
    let is_moved = matches!(status, StatusCode::MOVED_PERMANENTLY | StatusCode::PERMANENT_REDIRECT);
    // Fossil's own 401, for a wrong password, comes with no challenge.
    let (found, remedy) = if status == StatusCode::UNAUTHORIZED
        && headers.contains_key(header::WWW_AUTHENTICATE)
    {
        (
            "asks for HTTP authentication, such as Basic, which OCX does not support",
            "have the web server let this host in without it (in nginx, `satisfy any; allow \
             ADDRESS;`), or turn it off and rely on Fossil's own logins",
        )
    } else if is_moved && !url.is_https() && to.starts_with("https://") {
        (
            "redirects to HTTPS, as Fossil does under its setting redirect-to-https",
            "use the project's https:// address",
        )
    } else if is_moved && is_this_page {
        (
            "redirects to itself, since Fossil has redirect-to-https set and is not told that the \
             request came by HTTPS",
            "start `fossil server` with --https, or pass it HTTPS=on under CGI or SCGI, or turn \
             that setting off",
        )
    } else {
        return None;
    };
    Some(Fault::Setting { url: url.to_string(), found: found.into(), remedy: remedy.into() })
}

fn page(address: &str) -> &str {
    address.split_once('?').map_or(address, |(page, _)| page)
}
