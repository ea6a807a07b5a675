//! Sync replies: one reads the same however it is cut, and names nothing but hashes.
#![no_main]

use std::io::Write;

use ocx_fossil::artifact::{hash_of, is_hash};
use ocx_fossil::cards::Reader;
use ocx_fuzz::HASH;

libfuzzer_sys::fuzz_target!(init: seed(), |reply: &[u8]| {
    let whole = read(reply, usize::MAX);
    assert_eq!(whole, read(reply, 1 + reply.len() % 61));
});

fn seed() {
    let row = "17 'ann' pw 'o''x y' cap '' photo NULL";
    ocx_fuzz::seed(ocx_fuzz::artifacts().into_iter().map(|bytes| {
        format!(
            "pragma server-version 22100 1 2\npush 0 {HASH}\nigot {HASH}\nigot {HASH} 1\n\
             file {} {}\n{}cfile {HASH} {HASH} 9 3\nabc\nconfig /user {}\n{row}\n\
             error not\\sauthorized\n# timestamp 2026-01-01T00:01:00 errors 0\n",
            hash_of(&bytes),
            bytes.len(),
            String::from_utf8_lossy(&bytes),
            row.len(),
        )
    }));
}

fn read(reply: &[u8], piece: usize) -> Option<String> {
    let mut reader = Reader::new(Some("ann"));
    reply.chunks(piece).try_for_each(|bytes| reader.write_all(bytes)).ok()?;
    let reply = reader.finish();
    let arrived = reply.arrived.iter().map(|(hash, _)| hash.as_str());
    assert!(reply.offered.lines().chain(arrived).chain(reply.project_code.as_deref()).all(is_hash));
    Some(format!("{reply:?}"))
}
