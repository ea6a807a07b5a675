//! Artifacts: whatever reads as a post can be answered, below it and in its thread.
#![no_main]

use ocx_fossil::artifact::{self, Artifact, Post, is_hash};
use ocx_fuzz::{HASH, sealed};

libfuzzer_sys::fuzz_target!(init: seed(), |cards: &[u8]| {
    check(cards);
    check(&sealed(cards));
});

fn seed() {
    ocx_fuzz::seed(ocx_fuzz::artifacts().iter().map(|bytes| &bytes[..bytes.len() - 35]));
}

fn check(bytes: &[u8]) {
    match artifact::read(HASH, bytes) {
        Artifact::Post(post) => {
            assert_eq!(post.thread.to_string().parse().as_ref(), Ok(&post.thread));
            assert!(!post.text.contains('\0'));
            let reply = artifact::reply(&post.thread, HASH, &post.user, post.date + 1, &post.text);
            let Artifact::Post(back) = artifact::read(HASH, &reply) else { panic!("no post") };
            // The year 9999 is all one date.
            assert!(back.date == post.date + 1 || back.date > 253e12 as i64);
            assert_eq!(Post { date: post.date, ..back }, post);
        }
        Artifact::Cluster(members) => assert!(members.iter().all(|member| is_hash(member))),
        Artifact::Tags { .. } | Artifact::Other => {}
    }
}
