//! Admin pages: any text can be read as each of them, and no title changes a receipt.
#![no_main]

use ocx_fossil::artifact::is_hash;
use ocx_fossil::pages::{self, CONTENT};
use ocx_fuzz::HASH;

libfuzzer_sys::fuzz_target!(init: seed(), |page: &[u8]| check(&String::from_utf8_lossy(page)));

fn whatis(files: &str, title: &str) -> String {
    format!(
        "{CONTENT}<h2>Artifact\n<span>{HASH}</span>:</h2>\n<ul>\n{files}</ul>\nForum post\n- Post: {title} by\n\
         <p>Received on 1970-01-01 00:01:00 from o&#39;neil at 127.0.0.1.</p>\n</div>"
    )
}

fn seed() {
    let date = "<pubDate>Thu, 1 Jan 2026 00:00:00 +0000</pubDate>";
    ocx_fuzz::seed([
        whatis("", "A title\nAlso attachment \"a\""),
        CONTENT.to_owned()
            + "<td><a href='setup_uedit?id=4'>reader</a>\n<td>av\n<td>Users with <b>u</b>\n\
         <td data-sortkey='a'><a href='setup_uedit?id=6'>a&amp;b</a>\n<td>u\n<td>ocx-node\n<td>",
        format!("<channel>{date}<item>{date}<guid>http://example.org/info/{HASH}</guid></item>"),
        format!("{CONTENT}<input name=\"utc\" > local time is currently\n5.7 hours behind UTC."),
    ]);
}

fn check(text: &str) {
    assert!(pages::feed(text).iter().flatten().all(|item| is_hash(&item.hash)));
    assert!(pages::zone(text).is_none_or(|seconds| seconds % 900 == 0));
    assert!(pages::receipt(text).is_none_or(|it| text.contains('&') || text.contains(&*it.sender)));
    let users = pages::users(text);
    assert!(users.0.keys().all(|login| users.is_admin(login) || !users.is_node(login)));

    // Some releases of Fossil print a title as it is.
    let receipt = pages::receipt(&whatis("", text)).unwrap();
    assert_eq!((receipt.sender.as_str(), receipt.time), ("o'neil", 60));
    assert!(!pages::receipt(&whatis("<li>File\n", text)).unwrap().only_a_post);
}
