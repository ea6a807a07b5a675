//! What a job has touched is shown only to those who may see it.

use ocx_tests::{Lab, Order};

use super::Served;
use crate::pipelines::board::check_when;
use crate::pipelines::{
    HOLD, after, commit, holding, log_of, post_saying, posts, release, verdict,
};

/// The path of the page that the board gives for a job.
fn path_on_board(lab: &Lab, checkin: &str, job: usize) -> String {
    let check = check_when(lab, checkin, "a verdict", |check| !check["ended"].is_null());
    format!("/{}", check["jobs"][job]["link"].as_str().unwrap().splitn(4, '/').last().unwrap())
}

#[test]
fn a_secret_in_a_file_reaches_the_next_job_but_no_log_link_or_release() {
    let secrets = "secrets = { KEY = 'key', UNREADABLE = 'no-such-file' }";
    let setup = Lab::setup().user("builder", secrets);
    let served = Served::with_ci(setup.table("project.demo.ci", "publish = 'releases'"));
    let Served { lab, site } = &served;
    lab.node().private_file("key", "the-secret");
    let file = format!(
        "[job.build]\nsecrets = 'KEY'\nkeep = ['config.log', 'clean']
         run = 'env > config.log; echo fine > clean; {HOLD}'
         [job.show]\nneeds = 'build'\npublish = 'dist/*'
         run = ['grep ^KEY= $OCX_NEEDS/build/config.log', 'mkdir dist; echo fine > dist/a.txt',
                'tar czf dist/b.tgz -C $OCX_NEEDS build']"
    );
    let checkin = lab.user("alice").commits(after(&lab.trunk, &file));
    holding(lab, "build");
    lab.node().private_file("key", "another-value");
    release(lab, "build");
    assert_eq!(verdict(lab, &checkin), "failed");
    assert_eq!(log_of(lab, "show"), "KEY=[masked]\n");
    post_saying(lab, "releases/b.tgz\" holds an earlier value of a secret");

    let page = path_on_board(lab, &checkin, 0);
    assert!(
        lab.server.query("SELECT name FROM unversioned WHERE name LIKE 'releases/%'").is_empty()
    );
    assert!(!site.get(&page).text.contains("/files/config.log"));
    assert_eq!(site.get(&format!("{page}/files/clean")).text, "fine\n");
    assert_eq!(site.get(&format!("{page}/files/config.log")).status, 404);
    assert!(served.as_operator(&format!("{page}/files/config.log")).text.contains("the-secret"));
}

#[test]
fn a_public_forum_is_told_nothing_of_private_code() {
    let served = Served::with_ci(Lab::setup());
    let lab = &served.lab;
    lab.server.execute("UPDATE user SET cap = '2' WHERE login = 'nobody'");
    let file = "[job.test]\nrun = [{ name = 'private step', run = 'echo private source; false' }]";
    let checkin = commit(lab, after(&lab.trunk, file).comment("private comment"), "failed");
    post_saying(lab, "The job **test** failed");
    assert!(served.site.get(&path_on_board(lab, &checkin, 0)).text.contains("private source"));
    commit(lab, after(&checkin, "private mistake").branch("wrong"), "failed");
    post_saying(lab, " on wrong ");

    let order =
        Order::shell("echo asked for; echo private error >&2; false").in_checkout_of("trunk");
    let run = lab.user("alice").posts_run(order.with("process.keep.stdout_when", "always"));
    run.wait_for_end();
    assert_eq!(run.stdout(), "asked for\n");
    post_saying(lab, "its standard error is left out");
    for post in posts(lab) {
        assert!(!post.text.contains("private ") && !post.text.contains("/run/"), "{}", post.text);
    }
}

#[test]
fn a_private_projects_code_is_shown_only_to_its_own_readers() {
    let other = Lab::setup().start_server();
    let keys =
        format!("url = {:?}\nlogin = 'lab-1'\npassword_file = 'password'", other.server.url());
    let setup = Lab::setup().table("project.other", &keys);
    let served = Served::with_ci(setup.table("project.demo.ci", "also = ['other']"));
    let lab = &served.lab;
    let file = "[job.build]\nalso.lib = { project = 'other', of = 'dev' }\nkeep = 'copy'
        run = 'sed s/^/theirs:/ ../lib/BRANCH > copy'
        [job.test]\nneeds = 'build'\nrun = 'cat $OCX_NEEDS/build/copy; false'";
    let shown = lab.user("alice").commits(after(&lab.trunk, file));
    post_saying(lab, "theirs:dev");
    let page = path_on_board(lab, &shown, 1);
    assert_eq!(served.site.get(&page).status, 200);

    other.server.execute("UPDATE user SET cap = '' WHERE login = 'carol'");
    let hidden = lab.user("alice").commits(after(&lab.trunk, file).branch("second"));
    let check = check_when(lab, &hidden, "a verdict", |check| check["verdict"] == "failed");
    let post = post_saying(lab, " on second ").text;
    assert!(post.contains("only the node's operator"), "{post}");
    for text in [post, check.to_string()] {
        assert!(!text.contains("theirs:dev") && !text.contains("/run/"), "{text}");
    }
    assert_eq!(served.site.get(&format!("{page}/log")).status, 404);
    let own_page = served.as_operator(&format!("/?project=demo&check={hidden}"));
    assert!(own_page.text.contains("theirs:dev"));
}
