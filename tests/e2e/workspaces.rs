//! The four workspace steps, and what becomes of a workspace.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use ocx_tests::{CheckIn, End, Lab, Order, Run, Server, files_below};

/// Checks out `of`, and prints the file `WHICH`.
fn checks_out<'lab>(lab: &'lab Lab, of: &str) -> Run<'lab> {
    lab.admin().posts_run(Order::shell("cat WHICH").in_checkout_of(of))
}

fn commits(lab: &Lab, check_in: CheckIn, which: &str) -> String {
    lab.user("bob").commits(check_in.file("WHICH", &format!("{which}\n")))
}

#[test]
fn of_is_a_branch_a_tag_a_prefix_or_a_whole_hash() {
    let lab = Lab::start();
    let tagged = commits(&lab, CheckIn::after(&lab.dev).tag("v1"), "tagged");
    let middle = commits(&lab, CheckIn::after(&tagged), "middle");
    let tip = commits(&lab, CheckIn::after(&middle), "tip");

    for (of, which, hash) in [
        ("dev", "tip\n", &tip),
        ("v1", "tagged\n", &tagged),
        (&middle[..10], "middle\n", &middle),
        (&middle, "middle\n", &middle),
    ] {
        let run = checks_out(&lab, of);
        assert_eq!(run.output(), which);
        assert_eq!(&run.value("checkin"), hash);
    }
}

#[test]
fn a_branch_beats_a_tag_which_beats_a_prefix_and_nothing_beats_a_whole_hash() {
    let lab = Lab::start();
    let first = commits(&lab, CheckIn::after(&lab.dev), "branch");
    commits(&lab, CheckIn::after(&lab.trunk).tag("dev").tag(&first[..10]).tag(&first), "tag");

    assert_eq!(checks_out(&lab, "dev").output(), "branch\n");
    assert_eq!(checks_out(&lab, &first[..10]).output(), "tag\n");
    assert_eq!(checks_out(&lab, &first).output(), "branch\n");
}

#[test]
fn a_forked_branch_gives_its_newest_open_leaf_and_started_says_so() {
    let lab = Lab::start();
    commits(&lab, CheckIn::after(&lab.dev), "older");
    let newer = commits(&lab, CheckIn::after(&lab.dev), "newer");
    commits(&lab, CheckIn::after(&lab.dev).closed(), "closed");
    let run = checks_out(&lab, "dev");

    assert_eq!(run.output(), "newer\n");
    assert_eq!(run.value("checkin"), newer);
    assert!(run.answers()[0].text.contains("fork"), "{}", run.answers()[0].text);
}

#[test]
fn a_name_that_looks_like_an_option_is_only_a_name() {
    let lab = Lab::start();
    let end = checks_out(&lab, "--help").wait_for_end();

    assert!(
        matches!(&end, End::Failed(why) | End::Refused(why) if why.contains("--help")),
        "{end:?}"
    );
}

#[test]
fn each_clone_is_as_new_as_its_run() {
    let lab = Lab::start();
    let mut tip = lab.dev.clone();
    for which in ["first", "second", "third"] {
        tip = commits(&lab, CheckIn::after(&tip), which);
        assert_eq!(checks_out(&lab, "dev").output().trim(), which);
    }
}

#[test]
fn a_check_in_cannot_write_outside_its_workspace() {
    let lab = Lab::start();
    // From the tree up to the state directory, all of which the node's user can write.
    let dirs = "inside\n../../escaped\n../../../escaped\n../../../../escaped\n";
    commits(&lab, CheckIn::after(&lab.dev).file(".fossil-settings/empty-dirs", dirs), "hostile");
    let run = checks_out(&lab, "dev");

    assert_eq!(run.output(), "hostile\n");
    assert!(run.workspace().join("tree/inside").is_dir(), "Fossil ignored the setting");
    let mut escaped = files_below(lab.dir());
    escaped.retain(|path| path.ends_with("escaped"));
    assert!(escaped.is_empty(), "{escaped:?}");
}

#[test]
fn a_clone_holds_no_password_and_no_hash_of_one() {
    let lab = Lab::start();
    let script = r#"fossil sql ".mode list" "SELECT count(*) FROM config
                                              WHERE name LIKE '%pw%' AND length(value) > 0""#;
    let run = lab.admin().posts_run(Order::shell(script).in_checkout_of("trunk"));
    assert_eq!(run.output(), "0\n");

    let bytes_of = |file| String::from_utf8_lossy(&fs::read(file).unwrap()).into_owned();
    let clone = bytes_of(run.value("clone").into());
    let original = bytes_of(lab.server.repository());
    let hashes = lab.server.query("SELECT pw FROM user WHERE length(pw) = 40");
    assert!(hashes.len() >= 10 && hashes.iter().all(|hash| original.contains(hash)));
    assert!(!hashes.iter().any(|hash| clone.contains(hash)));
    assert!(!clone.contains(&Server::password("lab-1")));
}

const COMMIT: &str = "echo new > NEW && fossil add NEW && fossil commit -m 'From the jail'";
const FROM_THE_JAIL: &str = "SELECT event.user, login FROM event JOIN blob ON rid = objid
    JOIN rcvfrom USING(rcvid) JOIN user ON user.uid = rcvfrom.uid WHERE comment = 'From the jail'";

#[test]
fn with_the_network_closed_a_commit_bears_the_users_name_and_stays_in_the_clone() {
    let lab = Lab::start();
    let script = format!("{COMMIT} && fossil timeline -n 1 -t ci -F 'by %a'");
    let run = lab.admin().posts_run(Order::shell(&script).in_checkout_of("trunk"));

    assert!(run.output().contains("by builder\n"), "{}", run.stdout());
    assert!(lab.server.query(FROM_THE_JAIL).is_empty());
    assert!(lab.server.query("SELECT login FROM user WHERE login LIKE 'builder+%'").is_empty());
}

/// A run with the network and a login of its own, which prints its password, does `script` and holds.
pub fn with_a_login<'lab>(lab: &'lab Lab, script: &str) -> (Run<'lab>, String, String) {
    let script = format!(
        r#"set -e
           saved=$(fossil sql ".mode list" "SELECT value FROM config WHERE name = 'last-sync-pw'")
           case $saved in
               *[!0-9a-f]*) echo "$saved" ;;
               *) fossil test-obscure "$saved" | sed -n 's/^UNOBSCURE: .* -> //p' ;;
           esac | tee ~/password
           {script}
           hold"#
    );
    let order = Order::shell(&script).in_checkout_of("trunk").with("sandbox.network", true);
    let run = lab.admin().posts_run(order).holding();
    let login = format!("builder+{}", &run.id()[..12]);
    let password = fs::read_to_string(run.workspace().join("password")).unwrap().trim().to_owned();
    assert!(lab.user(&login).can_pull_with(&password));
    (run, login, password)
}

pub fn wait_until_disabled(lab: &Lab, login: &str, password: &str) {
    let sql = format!("SELECT 1 FROM user WHERE login = '{login}' AND pw = '' AND cap = ''");
    lab.wait_for("the login to be disabled", || lab.server.query(&sql).pop());
    assert!(!lab.user(login).can_pull_with(password));
}

#[test]
fn a_runs_login_commits_is_masked_and_is_dead_afterwards() {
    let lab = Lab::setup().network().start();
    let (run, login, password) = with_a_login(&lab, COMMIT);
    assert_eq!(lab.server.query(FROM_THE_JAIL), [format!("builder|{login}")]);
    run.release();

    assert!(run.output().contains("New_Version"), "{}", run.stdout());
    assert!(!run.stdout().contains(&password), "{}", run.stdout());
    wait_until_disabled(&lab, &login, &password);
}

#[test]
fn a_runs_login_holds_no_more_than_its_user_and_is_disabled_after_a_crash() {
    let lab = Lab::setup().network().start();
    lab.server.execute("UPDATE user SET cap = 'o234k' WHERE login = 'builder'");
    let (_run, login, password) = with_a_login(&lab, "true");
    let row = lab.server.query(&format!("SELECT cap, info FROM user WHERE login = '{login}'"));
    assert_eq!(row, ["o|ocx-run builder on lab-1"]);

    lab.node().crash();
    lab.node().start();
    wait_until_disabled(&lab, &login, &password);
}

#[test]
fn a_workspace_is_kept_for_a_while_below_a_private_directory() {
    let lab = Lab::start();
    let run = lab.admin().posts_run(Order::shell("echo result > file; chmod 777 ."));
    run.output();
    lab.settle();

    assert_eq!(fs::read_to_string(run.workspace().join("file")).unwrap(), "result\n");
    let parent = fs::metadata(run.workspace().parent().unwrap()).unwrap();
    assert_eq!(parent.permissions().mode() & 0o777, 0o700);
}

#[test]
fn an_ended_runs_workspace_is_removed_without_following_links() {
    let lab = Lab::setup().node(r#"keep_workspaces = "100ms""#).start();
    let live = lab.admin().posts_run(Order::shell("hold")).holding();
    let script = format!(
        "mkdir -p locked/deep && touch locked/deep/file && chmod 0 locked/deep locked &&
         ln -s {} link",
        live.workspace().display()
    );
    let ended = lab.admin().posts_run(Order::shell(&script));
    ended.output();

    lab.wait_for("the workspace to go", || (!ended.workspace().exists()).then_some(()));
    assert!(live.workspace().join("holding.mark").exists());
}
