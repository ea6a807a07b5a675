//! Fences: blocks lie in order within the post, and neither line ends nor quoting confuse them.
#![no_main]

use ocx_protocol::fence::json_blocks;

libfuzzer_sys::fuzz_target!(init: ocx_fuzz::seed(ocx_fuzz::posts()), |post: &[u8]| {
    check(&String::from_utf8_lossy(post))
});

fn check(post: &str) {
    let with_lf = |text: &str| text.replace("\r\n", "\n").replace('\r', "\n");
    let found = |post: &str| -> Vec<_> {
        json_blocks(post).iter().map(|block| (block.line, with_lf(block.text))).collect()
    };
    let blocks = found(post);
let plain = with_lf(post);
    assert!(blocks.is_sorted_by(|a, b| a.0 < b.0));
    assert_eq!(blocks, found(&plain));
    for (line, text) in blocks.iter().filter(|(_, text)| !text.is_empty()) {
        let from_line = plain.splitn(*line as usize, '\n').last().unwrap();
        assert!(from_line.starts_with(text));
    }
    for margin in ["> ", "    ", "\t"] {
        let quoted = margin.to_owned() + &plain.replace('\n', &format!("\n{margin}"));
        assert_eq!(json_blocks(&quoted), []);
    }
}
