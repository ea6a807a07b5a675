//! `$$values$$`, and where paths may lie.

use ocx_protocol::sizes::MAX_EXPANDED;

use super::*;

#[test]
fn the_check_has_every_value() {
    let context = Context { root: "/work/".into(), checkin: Some("c".repeat(40)), ..context() };
    let Resolved { run, values } = resolve(&run_in(CHECK).unwrap(), &context).unwrap();
    let workspace = format!("/work/builder/projects/demo/{HASH}");
    assert_eq!((values.len(), &values["workspace"]), (10, &workspace));
    assert_eq!(values["checkin"], "c".repeat(40));
    assert_eq!(run.process.cwd, format!("{workspace}/tree"));
    assert_eq!(resolved(&[]).unwrap().values["checkin"], "0".repeat(64));
}

#[test]
fn only_a_lower_case_name_between_dollars_is_replaced_and_only_once() {
    for (written, expanded) in [
        ("echo $$ $$", "echo $$ $$"),
        ("$$HOME$$ $$1$$ $$$$ $$node", "$$HOME$$ $$1$$ $$$$ $$node"),
        ("$$$node$$$$user$$", "$lab-1builder"),
        ("$$dollar$$$$dollar$$node$$dollar$$$$dollar$$", "$$node$$"),
        ("é//$$project$$/", "é//demo/"),
    ] {
        let run = resolved(&[("/process/command/1", json!(written))]).unwrap().run;
        assert_eq!(run.process.command[1], expanded);
    }
}

#[test]
fn users_and_variable_names_are_expanded_and_paths_are_tidied() {
    let changes = [
        ("/process/user", json!("$$project$$-ci")),
        ("/process/env/A_$$project$$", json!("$$user$$")),
        ("/process/cwd", json!("//usr///lib/")),
    ];
    let process = resolved(&changes).unwrap().run.process;
    assert_eq!((&*process.env["A_demo"], &*process.cwd), ("demo-ci", "/usr/lib"));
}

#[test]
fn what_expands_to_something_wrong_is_refused() {
    let at = "workspace[0].at";
    let into = "workspace[3].into";
    let file = json!({"at": "/a", "text": ""});
    for (pointer, value, field, words) in [
        ("/process/cwd", json!("$$tre$$"), "process.cwd", "did you mean \"tree\""),
        ("/process/cwd", json!("$$project$$"), "process.cwd", "not an absolute path"),
        ("/process/cwd", json!("$$tree$$".repeat(60)), "process.cwd", "within 4095"),
        ("/process/user", json!("$$root$$"), "process.user", "cannot be"),
        ("/process/env", json!({"demo": "", "$$project$$": ""}), "process.env.demo", "two names"),
        ("/process/env/OCX_$$node$$", json!(""), "process.env.OCX_lab-1", "only the node"),
        ("/workspace/0/at", json!("$$root$$/other/$$run$$"), at, "not this run's own"),
        ("/workspace/0/at", json!("$$root$$/$$user$$2/$$run$$"), at, "not this run's own"),
        ("/workspace/0/at", json!("$$root$$/$$user$$/x$$run$$"), at, "not this run's own"),
        ("/workspace/0/at", json!("$$root$$/$$user$$/$$run$$/.."), at, ".. component"),
        ("/workspace/3/into", json!("$$workspace$$/$$checkin$$"), into, "after a checkout step"),
        ("/workspace/3/into", json!("$$workspace$$/"), into, "not inside the workspace"),
        ("/workspace/3/into", json!("$$clone$$/tree"), into, "overlaps"),
        ("/workspace/2/into", json!("$$workspace$$/tree/clone"), into, "overlaps"),
        ("/sandbox/read_write/0", json!("$$workspace$$2"), "sandbox.read_write[0]", "outside"),
        ("/sandbox/files", json!([file, file]), "sandbox.files[1].at", "already taken"),
        ("/sandbox/tmp", json!("/"), "sandbox.tmp", "already taken"),
        ("/sandbox/homes", json!(["/a/.rc", "/b/.rc/"]), "sandbox.homes[1]", "last name"),
    ] {
        assert_refused(resolved(&[(pointer, value)]), field, words);
    }
}

#[test]
fn homes_need_a_writable_home() {
    for env in [json!({}), json!({"HOME": "/tmp"}), json!({"HOME": "$$workspace$$/.."})] {
        let outcome = resolved(&[("/sandbox/homes", json!(["/a"])), ("/process/env", env)]);
        assert_refused(outcome, "process.env.HOME", "homes are copied there");
    }
}

#[test]
fn the_expanded_size_is_counted_to_the_byte() {
    let with_argument = |argument: String| {
        let process = json!({"user": "a", "command": ["x", argument]});
        resolved(&[("/sandbox", json!({})), ("/process", process)])
    };
    assert!(with_argument("a".repeat(MAX_EXPANDED - 1)).is_ok());
    assert_refused(with_argument("a".repeat(MAX_EXPANDED)), "process.command[1]", "96KiB");
    assert_refused(with_argument("$$tree$$".repeat(2000)), "process.command[1]", "96KiB");
}

#[test]
fn workspace_at_is_what_the_values_name() {
    let Resolved { run, values } = resolved(&[("/sandbox/workspace_at", json!("/w//"))]).unwrap();
    assert_eq!(
        ["workspace", "clone", "tree"].map(|it| &*values[it]),
        ["/w", "/w/clone", "/w/tree"]
    );
    assert_eq!(run.sandbox.unwrap().read_write, ["/w"]);
}

#[test]
fn a_workspace_at_that_cannot_work_is_refused() {
    let field = |changes: &[_]| resolved(changes).unwrap_err().field;
    let at = |path: &str| ("/sandbox/workspace_at", json!(path));
    for path in
        ["", "w", "/", "/w/..", "/usr/w", "/etc", "/run", "/tmp", "/dev/w", "$$tree$$", "$$user$$"]
    {
        assert_eq!(field(&[at(path)]), "sandbox.workspace_at", "{path}");
    }
    let shown = ("/sandbox/read_only/0", json!("/opt"));
    assert_eq!(field(&[at("/opt/w"), shown]), "sandbox.workspace_at");
    let host = ("/sandbox/read_write/0", json!("$$root$$/$$user$$/projects/demo/$$run$$"));
    assert_eq!(field(&[at("/w"), host]), "sandbox.read_write[0]");
}
