//! Which leaves and tags get a check.

use ocx_fossil::Leaf;

use crate::checks::watch::{self, Live, Memory};
use crate::config::Config;

/// Leaves such as `trunk:a`.
fn leaves(text: &str) -> Vec<Leaf> {
    let pairs = text.split_whitespace().filter_map(|leaf| leaf.split_once(':'));
    pairs.map(|(branch, checkin)| Leaf { branch: branch.into(), checkin: checkin.into() }).collect()
}

/// Each look has the open leaves, newest first; the checks that are still queued; and what is asked for.
fn play(looks: &[(&str, &str, &str)]) {
    let text = "name = 'a'\n[project.p]\nurl = 'http://x'\nlogin = 'n'\npassword_file = '/p'\n\
                user.b = {}\nci = { user = 'b', branches = ['trunk', 'dev/*'] }";
    let config = Config::parse(text).unwrap();
    let watched = &config.ci(&"p".into()).unwrap().branches;
    let mut memory = Memory::default();
    for (open, queued, wanted) in looks {
        let live: Vec<Live> =
            leaves(queued).into_iter().map(|leaf| Live { leaf, is_queued: true }).collect();
        let look = watch::look(watched, &memory, &leaves(open), &live, 1);
        let mut asked = Vec::new();
        for check in &look.checks {
            asked.push(check.leaf.checkin.to_string());
            asked.extend(check.replaces.iter().map(|at| format!("for {}", live[*at].leaf.checkin)));
        }
        assert_eq!(asked.join(" "), *wanted, "{open}");
        memory = look.memory;
    }
}

#[test]
fn only_a_new_leaf_of_a_watched_branch_is_checked_and_only_once() {
    play(&[
        ("trunk:a", "", ""),
        ("other:d dev/x/y:c trunk:b", "", "c b"),
        ("other:d dev/x/y:c trunk:b", "", ""),
        ("trunk:e", "trunk:b", "e for b"),
    ]);
}

#[test]
fn the_leaf_that_a_forked_branch_names_always_gets_a_check() {
    play(&[
        ("trunk:a", "", ""),
        ("trunk:c trunk:b", "", "c"),
        // An older sibling comes late, and does not take the newest leaf's place.
        ("trunk:c trunk:b trunk:late", "trunk:c", "late"),
        // The newest is closed, and the name leads to the one that was passed over.
        ("trunk:b trunk:late", "", "b"),
    ]);
}

#[test]
fn tags_from_before_the_first_look_are_history_and_a_moved_one_is_new() {
    let first = watch::look_at_tags(&Memory::default(), &leaves("v1:a"), 0, 1);
    assert!(first.checks.is_empty());
    let second = watch::look_at_tags(&first.memory, &leaves("v2:c v1:b v1:a"), 0, 2);
    let asked: Vec<Leaf> = second.checks.into_iter().map(|check| check.leaf).collect();
    assert_eq!(asked, leaves("v1:b v2:c"));
}
