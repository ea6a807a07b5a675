//! A checkout is what a developer's would be, and a build in it behaves as theirs does.

use std::fs;

use ocx_tests::{CheckIn, End, Lab, Order, files_below, json};

fn in_trunk(script: &str) -> Order {
    Order::shell(script).in_checkout_of("trunk")
}

#[test]
fn a_link_is_checked_out_as_one_and_stays_one_in_the_next_commit() {
    let lab = Lab::setup().network().start();
    let commits = |script: &str| {
        let script = format!("{script} && fossil addremove && fossil commit -m change --no-prompt");
        lab.admin().posts_run(in_trunk(&script).with("sandbox.network", true)).output()
    };
    commits("echo text > real && ln -s real alias && ln -s /etc/passwd outside");
    assert!(commits("readlink alias; fossil changes; touch more").starts_with("real\nADDED"));

    let run = lab.admin().posts_run(in_trunk("readlink alias outside; cat alias"));
    assert_eq!(run.output(), "real\n/etc/passwd\ntext\n");
}

#[test]
fn a_setting_of_the_projects_reaches_runs_whenever_it_is_changed() {
    let lab = Lab::start();
    let output = || lab.admin().posts_run(in_trunk("cat manifest.uuid || :")).output();
    assert_eq!(output(), "");
    lab.server.execute("REPLACE INTO config VALUES('manifest', 'u', unixepoch())");
    assert_eq!(output(), format!("{}\n", lab.trunk));

    // A new mirror has the setting itself.
    lab.node().crash();
    fs::remove_dir_all(lab.node().state.join("mirrors")).unwrap();
    lab.node().start();
    assert_eq!(output(), format!("{}\n", lab.trunk));
    lab.server.execute("DELETE FROM config WHERE name = 'manifest'");
    assert_eq!(output(), "");
}

#[test]
fn its_files_have_one_time_and_the_usual_modes() {
    let lab = Lab::start();
    let makefile = "aclocal.m4: configure.ac\n\t@echo regenerated\n";
    let files = (0..300).fold(CheckIn::after(&lab.trunk), |it, n| it.file(&format!("b/{n}"), ""));
    let files = files.file("aclocal.m4", "").file("configure.ac", "").file("Makefile", makefile);
    lab.user("bob").commits(files);
    let script = "find . -printf '%T@\\n' | sort -u | wc -l; make -s
        touch new; find new ! -newer Makefile -printf '%T@\\n' > older
        grep -vx \"$(find Makefile -printf %T@)\" older
        stat -c %a .. . b Makefile; fossil changes";

    assert_eq!(lab.admin().posts_run(in_trunk(script)).output(), "1\n755\n755\n755\n644\n");
}

#[test]
fn a_directory_in_keep_files_is_kept_after_the_files_that_match() {
    let lab = Lab::setup().node("max_kept_files = '10B'").start();
    let kept = |globs| {
        let script =
            "mkdir -p out/deep; echo 1 | tee out/a other > out/deep/b; echo 1234567 > z.deb
            ln -s /etc out/link";
        let run = lab.admin().posts_run(Order::shell(script).with("process.keep.files", globs));
        assert_eq!(run.wait_for_end(), End::Exited(0));
        let top = lab.node().state.join("runs").join(run.id()).join("files");
        let mut names = Vec::from_iter(
            files_below(&top)
                .iter()
                .filter(|it| it.is_file())
                .map(|it| it.strip_prefix(&top).unwrap().display().to_string()),
        );
        names.sort();
        names
    };
    for globs in [json!(["out"]), json!(["./out/"]), json!(["ou*", "out/a"])] {
        assert_eq!(kept(globs).iter().filter(|it| it.starts_with("out/")).count(), 2);
    }
    let crowded = kept(json!(["o*", "*.deb"]));
    assert_eq!(crowded, ["other", "z.deb"]);
}
