//! A thread whose first post is gone is followed by a new one.

use ocx_tests::{Lab, Post, Thread};

use crate::pipelines::{self, TWO_LINES, after, ask, commit, post_saying, with_ci};

fn shun_first_post(lab: &Lab, post: &Post) {
    let Thread::Forum(root) = &post.thread else { panic!("{post:?}") };
    lab.server.shun(root);
    lab.server.rebuild();
}

#[test]
fn a_red_branch_gets_a_new_thread_without_the_output_and_is_mended_there() {
    let lab = pipelines::lab();
    let red = commit(
        &lab,
        after(&lab.trunk, "[job.test]\nrun = 'cat key; false'").file("key", "hunter2"),
        "failed",
    );
    shun_first_post(&lab, &post_saying(&lab, "hunter2"));
    pipelines::settle(&lab);
    let new = post_saying(&lab, "is gone from the server");
    assert!(new.in_reply_to.is_none() && new.text.contains(&red) && !new.text.contains("hunter2"));
    commit(&lab, after(&red, TWO_LINES), "passed");
    assert_eq!(post_saying(&lab, "green again").thread, new.thread);
}

#[test]
fn a_job_that_waits_gets_a_new_thread_in_which_it_can_be_approved() {
    let lab = pipelines::start(with_ci(Lab::setup().user("builder", "secrets.KEY = 'key'"), ""));
    lab.node().private_file("key", "the-secret");
    let file = "[job.deploy]\nsecrets = ['KEY']\nrun = 'true'\n";
    let approve =
        format!("@lab-1 approve {:.12}", lab.user("bob").commits(after(&lab.trunk, file)));
    let old = post_saying(&lab, &approve);
    shun_first_post(&lab, &old);
    pipelines::settle(&lab);
    let new = post_saying(&lab, &approve);
    assert!(new.thread != old.thread && new.in_reply_to.is_none());
    assert!(ask(&lab, "alice", Some(&new), &approve).starts_with("**Passed**"));
}
