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
            asked.extend(check.replaces.iter().map(|older| format!("for {older}")));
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
fn each_leaf_of_a_fork_gets_a_check_and_takes_no_siblings_place() {
    play(&[
        ("trunk:a", "", ""),
        ("trunk:c trunk:b", "", "c b"),
        ("trunk:d trunk:b", "trunk:c trunk:b", "d for c"),
        ("trunk:b", "", ""),
    ]);
}

#[test]
fn many_new_branches_or_forks_wait_and_none_is_forgotten() {
    let branches = "dev/1:a dev/2:b dev/3:c dev/4:d dev/5:e dev/6:f dev/7:g dev/8:h dev/9:i";
    play(&[("", "", ""), (branches, "", "a b c d e f g h"), (branches, "", "i")]);
    let forks = "trunk:a trunk:b trunk:c trunk:d trunk:e";
    play(&[("", "", ""), (forks, "", "a b c d"), (forks, "", "e")]);
}

#[test]
fn tags_from_before_the_first_look_are_history_and_a_moved_one_is_new() {
    let first = watch::look_at_tags(&Memory::default(), &leaves("v1:a"), 0, 1);
    assert!(first.checks.is_empty());
    let second = watch::look_at_tags(&first.memory, &leaves("v2:c v1:b v1:a"), 0, 2);
    let asked: Vec<Leaf> = second.checks.into_iter().map(|check| check.leaf).collect();
    assert_eq!(asked, leaves("v1:b v2:c"));
}

#[test]
fn a_leaf_that_is_moved_keeps_its_check() {
    play(&[("trunk:a", "", ""), ("trunk:b", "", "b"), ("dev/x:b trunk:a", "trunk:b", "b a")]);
}
