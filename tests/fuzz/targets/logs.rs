//! Logs: however output is written and cut, what is shown holds no secret, control or message.
#![no_main]

use ocx_fuzz::HASH;
use ocx_node::keeper::mask::{Masker, Masking};
use ocx_node::keeper::spool::Ends;
use ocx_protocol::fence::json_blocks;
use ocx_protocol::report::{self, Stream};
use std::sync::LazyLock;

/// Two that overlap, one that overlaps itself, and one with encodings.
const SECRETS: [&str; 4] = ["abcdef", "defghi", "xyxy", "p@ss wörd/1"];
static MASKER: LazyLock<Masker> = LazyLock::new(|| Masker::new(&SECRETS.map(Into::into)).unwrap());

libfuzzer_sys::fuzz_target!(init: seed(), |input: &[u8]| {
    if let [head, tail, piece, output @ ..] = input {
        check((*head).into(), (*tail).into(), usize::from(*piece) + 1, output);
    }
});

fn seed() {
    let noise =
        "\n\n\x03abcdefghi xy\x1b[1mxy\r50%\r\n\x1b]0;t\x07p%40ss+w%C3%B6rd%2F1 p@ss wörd/1\0";
    ocx_fuzz::seed(ocx_fuzz::posts().into_iter().chain([noise.into()]));
}

fn check(head: usize, tail: usize, piece: usize, output: &[u8]) {
    let mut ends = Ends::new(head, tail, &MASKER);
let mut masking = Masking::default();
    let mut log = Vec::new();
    for bytes in output.chunks(piece) {
        ends.push(bytes);
        log.extend(masking.next(&MASKER, Some(bytes)));
    }
    log.extend(masking.next(&MASKER, None));
    let kept = ends.kept(&MASKER);
    for text in [&kept.head, &kept.tail, &*String::from_utf8_lossy(&log)] {
        assert!(!SECRETS.iter().any(|secret| text.contains(secret)), "{text:?}");
    }
    let controls = |c: char| c.is_control() && !matches!(c, '\n' | '\t');
    assert!(!kept.head.contains(controls) && !kept.tail.contains(controls));
    assert_eq!(kept.left_out > 0, output.len() > head + tail);
    let post = report::logs(HASH, None, Stream::Stdout, &kept);
    assert_eq!(json_blocks(&post), []);
    assert_eq!(report::logs_in(&post).unwrap().kept, kept);
}
