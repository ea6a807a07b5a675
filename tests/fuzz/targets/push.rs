//! A run's push: no artifact passes for a file, and a whole push holds nothing that was not looked at.
#![no_main]

use md5::{Digest, Md5};
use ocx_fossil::artifact::{Cards, hash_of};
use ocx_fossil::push::{Stage, Survey, Surveyor, Unfit, checkin, request, sniff};
use ocx_fuzz::HASH;
use rusqlite::Connection;

thread_local!(static EMPTY: Connection = {
    let db = Connection::open_in_memory().unwrap();
    db.execute_batch(
        "CREATE TABLE blob(rid, uuid, size); CREATE TABLE mlink(fid); CREATE TABLE shun(uuid);
         CREATE TABLE event(objid, type, mtime, omtime); CREATE TABLE tag(tagid, tagname);
         CREATE TABLE tagxref(tagid, rid, tagtype, srcid, value)",
    )
    .unwrap();
    db
});

libfuzzer_sys::fuzz_target!(init: seed(), |bytes: &[u8]| {
    as_message(bytes);
    // The fuzzer cannot find sums and hashes, so it is given them.
    let sealed = [bytes, format!("Z {}\n", hex::encode(Md5::digest(bytes))).as_bytes()].concat();
    let hash = hash_of(&sealed);
let source = hash_of(b"source");
    for blob in [bytes, &sealed] {
        let letters = sniff::letters(blob).unwrap();
        let has_cards = blob.len() > 35 && Cards::split(blob).is_some();
        assert!(letters.is_some() || !has_cards);
        if let Ok(parsed) = checkin::read(blob, |_, _| Ok(())) {
            assert_eq!(sniff::kind(&letters.unwrap()), None);
            assert_eq!(Cards::split(blob).unwrap().all(b'T').count(), parsed.checkin.tags.len());
        }
    }
    as_message(&[format!("file {hash} {}\n", sealed.len()).as_bytes(), &sealed].concat());
    let delta = format!("file {source} 6\nsourcefile {HASH} {source} {}\n", bytes.len());
    as_message(&[delta.as_bytes(), bytes].concat());
});

fn seed() {
    let cards = format!(
        "C A\\scomment\nD 2026-01-01T00:00:00.000\nF a\\sb {HASH} x old\nN text/plain\nP {HASH}\n\
         Q +{HASH}\nT *branch * a\nT *sym-a *\nT -sym-trunk *\nU ann\n"
    );
    let message =
        format!("pull 0 {HASH}\n# a\nigot {HASH}\ngimme {HASH}\nfile {HASH} {HASH} 1\n0\n");
    let others = [cards.replace("F a\\sb", "F ocx.toml"), cards, message, "6\n2:ab4@1,0;".into()];
    ocx_fuzz::seed(others.map(String::into_bytes).into_iter().chain(ocx_fuzz::artifacts()));
}

fn as_message(message: &[u8]) {
    let mut stage = Stage::new(&std::env::temp_dir(), 1 << 20).unwrap();
    let survey = request::read(message, &mut stage).and_then(|_| {
        EMPTY.with(|db| Surveyor::new(9).survey(&mut stage, db, &Default::default()))
    });
    match survey {
        Ok(Survey::Whole(push)) => {
            assert_eq!(
                push.checkins.len() + push.files.len() + push.strays.len(),
                stage.names().len()
            );
            assert!(push.bytes <= 1 << 20);
        }
        Ok(Survey::Lacks(lacks)) => assert!(!lacks.is_empty()),
        Err(error) => assert!(error.is::<Unfit>(), "{error:#}"),
    }
}
