//! `ocx2 init` and `ocx2 check ocx.toml`, which need no server.

use std::fs;

use ocx_tests::{example, json};

use super::{Shell, quiet_lab};

#[test]
fn init_writes_the_example_that_fits_at_the_top_of_the_checkout_and_replaces_nothing() {
    let lab = quiet_lab();
    for (sign, kind) in [
        ("Makefile", "make"),
        ("configure.ac", "autoconf"),
        ("CMakeLists.txt", "cmake"),
        ("Cargo.toml", "cargo"),
        ("pyproject.toml", "python"),
        ("package.json", "npm"),
    ] {
        let shell = Shell::new(&lab);
        let top = shell.home.path();
        let text = example(&format!("pipelines/{kind}.toml"));
        shell.run(&["init"]).assert_ends(1, &["ocx2 init KIND", kind]);
        assert_eq!(shell.run(&["init", "-n", kind]).output(), text);
        assert!(!top.join("ocx.toml").exists());

        for name in [".fslckout", "Makefile", sign] {
            fs::write(top.join(name), "").unwrap();
        }
        fs::create_dir(top.join("src")).unwrap();
        let mut below = shell.ocx2(&["init"]);
        below.current_dir(top.join("src"));
        shell.spawn(below, b"").finish().assert_ends(0, &[kind, "commit"]);
        assert_eq!(fs::read_to_string(top.join("ocx.toml")).unwrap(), text);

        fs::write(top.join("ocx.toml"), "mine").unwrap();
        shell.run(&["init"]).assert_ends(1, &["is there already"]);
        assert_eq!(fs::read_to_string(top.join("ocx.toml")).unwrap(), "mine");
    }
}

#[test]
fn check_lists_the_jobs_or_gives_the_line_of_the_mistake() {
    let lab = quiet_lab();
    let shell = Shell::new(&lab);
    let path = shell.home.path().join("ocx.toml");
    let text = example("pipelines/release.toml");
    fs::write(&path, &text).unwrap();
    assert_eq!(
        shell.run(&["check", "ocx.toml"]).output(),
        "ocx.toml: test (CC=gcc): 2 steps, on each check-in, if its files have changed\n\
         ocx.toml: test (CC=clang): 2 steps, on each check-in, if its files have changed\n\
         ocx.toml: release: 1 step, on tags v*, after test, if trusted\n"
    );
    fs::write(&path, text.replace("needs = \"test\"", "needs = \"tset\"")).unwrap();
    let said = "ocx.toml:12: job.release.needs: there is no job \"tset\"; did you mean \"test\"?";
    shell.run(&["check", "ocx.toml"]).assert_ends(1, &[said]);
    let finding = shell.run(&["check", "--json", "ocx.toml"]).json_lines().remove(0);
    assert_eq!([&finding["valid"], &finding["line"]], [&json!(false), &json!(12)]);
}
