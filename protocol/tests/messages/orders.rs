//! Which messages are a node's, and how faulty ones are refused.

use ocx_protocol::{
    order::{Stop, line_of, nodes_named, stops_in, unaddressed},
    run::from_json,
    sizes::{MAX_MESSAGE, MAX_POST},
};

use super::*;

#[test]
fn a_faulty_field_is_refused_by_name() {
    let allow = |host| json!({"allow": [host]});
    for (pointer, value, field, words) in [
        ("/ocx", json!(2), "ocx", "found 2"),
        ("/ocx", json!("1"), "ocx", "found \"1\""),
        ("/kind", json!("rnu"), "kind", "did you mean \"run\""),
        ("/objective", json!(" "), "objective", "is empty"),
        ("/sandbx", json!({}), "sandbx", "did you mean \"sandbox\""),
        ("/limits", json!(["20m"]), "limits", "found a list; write an object"),
        ("/limits/wall", json!(20), "limits.wall", "write a duration"),
        ("/limits/wall", json!("0s"), "limits.wall", "is zero"),
        ("/limits/memory", json!("lots"), "limits.memory", "write a size"),
        ("/limits/pids", json!(-1), "limits.pids", "whole number"),
        ("/limits/cpus", json!(0), "limits.cpus", "out of range"),
        ("/limits/idle", json!("1m"), "limits.idle", "only in a session"),
        ("/workspace/0", json!(["directory", "/x"]), "workspace[0]", "found a list"),
        ("/workspace/0", json!({"step": "password"}), "workspace[1]", "second password"),
        ("/workspace/1/at", json!("/x"), "workspace[1].at", "remove it"),
        ("/workspace/2", json!({"step": "clone"}), "workspace[2].into", "is missing"),
        ("/workspace/2/step", json!("clon"), "workspace[2].step", "did you mean \"clone\""),
        ("/workspace/3/of", json!("--help"), "workspace[3].of", "cannot name a check-in"),
        (
            "/workspace",
            json!([{"step": "clone", "into": "/x"}]),
            "workspace[0]",
            "needs a directory",
        ),
        ("/sandbox", json!([]), "sandbox", "found a list"),
        ("/sandbox/uid", json!(u32::MAX), "sandbox.uid", "no id"),
        ("/sandbox/readOnly", json!([]), "sandbox.readOnly", "did you mean \"read_only\""),
        ("/sandbox/read_only/1", json!("bin"), "sandbox.read_only[1]", "not an absolute path"),
        ("/sandbox/capabilities", json!(["chown"]), "sandbox.capabilities[0]", "CAP_CHOWN"),
        ("/sandbox/files", json!([["/a", "b"]]), "sandbox.files[0]", "found a list"),
        ("/sandbox/network", json!("false"), "sandbox.network", "write false, true or"),
        ("/sandbox/network", json!({"deny": []}), "sandbox.network.deny", "unknown field"),
        ("/sandbox/network", allow("a.org"), "sandbox.network.allow[0]", "host and port"),
        ("/sandbox/network", allow("*:443"), "sandbox.network.allow[0]", "host and port"),
        ("/sandbox/network", allow("a.org:0"), "sandbox.network.allow[0]", "host and port"),
        ("/process", json!({"user": "a"}), "process.command", "is missing"),
        ("/process/user", json!("a+b"), "process.user", "cannot be"),
        ("/process/user", json!(".."), "process.user", "cannot be"),
        ("/process/command", json!("make test"), "process.command", "write a list"),
        ("/process/command", json!([]), "process.command", "no program"),
        ("/process/command", json!(vec!["a"; 257]), "process.command", "more than 256"),
        ("/process/command/1", json!("a\0"), "process.command[1]", "NUL"),
        ("/process/env/N", json!(4), "process.env.N", "write a string"),
        ("/process/env/A=B", json!(""), "process.env.A=B", "cannot name a variable"),
        ("/process/env/OCX_RUN", json!(""), "process.env.OCX_RUN", "only the node"),
        ("/process/secrets", json!(["PATH"]), "process.secrets[0]", "set twice"),
        ("/process/services", json!({"model": "OCX_A"}), "process.services.model", "only the node"),
        ("/process/deliveries", json!("input"), "process.deliveries", "only in a session"),
        ("/process/keep/head", json!("1MiB"), "process.keep.head", "at most 128KiB"),
        (
            "/process/keep/stdout_when",
            json!({"always": null}),
            "process.keep.stdout_when",
            "always, failure",
        ),
    ] {
        assert_refused(run_in(&check_with(&[(pointer, value)])), field, words);
    }
}

#[test]
fn every_optional_field_survives_being_posted() {
    let limits = json!({"wall": "1h30m", "memory": "2GB", "pids": 64, "cpus": 1.5,
        "turn_wall": "90s", "idle": "8h", "max_turns": 3});
    let process = json!({"user": "a", "command": vec!["a"; 256], "session": true, "hears": [],
        "deliveries": "input", "posts": false, "secrets": ["TOKEN"], "services": {"model": "URL"},
        "keep": {"stderr_when": "never", "head": "0", "tail": "128KiB"}});
    let network = json!({"allow": ["a.org:443", "*.a.org:80", "[2001:db8::1]:22"]});
    let changes = [("/limits", limits), ("/process", process), ("/sandbox/network", network)];
    let run = run_in(&check_with(&changes)).unwrap();
    assert!(!run.process.may_post());
    assert_eq!(from_json(&run.to_json()).as_ref(), Ok(&run));
    assert_eq!(serde_json::from_str::<Run>(&serde_json::to_string(&run).unwrap()).unwrap(), run);
}

#[test]
fn broken_json_is_refused_with_its_line_and_likely_cause() {
    for (from, to, line, words) in [
        (r#""make", "test"]"#, r#""make", "test",]"#, 16, "trailing comma"),
        (r#""20m""#, "“20m”", 15, "column 22: found curly quotes"),
        (r#""20m""#, "'20m'", 15, "single quotes"),
        (r#""20m"},"#, r#""20m"}, // long"#, 15, "comment"),
        (r#""20m"},"#, r#""20m},"#, 15, "line break"),
        (r#""20m"},"#, r#""20m"}"#, 16, "comma or bracket is missing"),
        (r#""20m""#, r#""\d""#, 15, "backslash"),
        (r#" "20m""#, "\u{a0}\"20m\"", 15, "no-break space"),
        (r#""wall""#, "wall", 15, "without quotes"),
        ("false", "False", 10, "lower case"),
        ("}}}", "}}", 18, "ends too soon"),
        ("}}}\n", "}}}", 18, "closing fence"),
        ("\"", "”", 4, "curly quotes"),
    ] {
        for line_end in ["\n", "\r\n", "\r"] {
            let outcome = run_in(&CHECK.replace(from, to).replace('\n', line_end));
            assert_eq!(outcome.as_ref().unwrap_err().line, Some(line), "{outcome:?}");
            assert_refused(outcome, "message", words);
        }
    }
}

#[test]
fn a_refusal_points_at_the_line_of_its_field() {
    let line = |from, to| run_in(&CHECK.replace(from, to)).unwrap_err().line;
    assert_eq!(line("\"/lib64\"", "64"), Some(12));
    assert_eq!(line("\"wall\"", "\"wal\""), Some(15));
    assert_eq!(line("\"of\": \"dev\", ", ""), Some(9));
    assert_eq!(line_of(CHECK, "lab-1", "sandbox.read_write[0]"), Some(13));
}

#[test]
fn a_duplicate_key_is_refused_by_every_node_that_it_names() {
    let twice = CHECK.replace(r#""gid""#, r#""\u0075id""#);
    assert_refused(run_in(&twice), "sandbox.uid", "duplicate");
    let two_nodes = CHECK.replace(r#""objective""#, r#""node": "lab-2", "objective""#);
    for node in ["lab-1", "lab-2"] {
        assert_refused(orders_for(&two_nodes, node).run.unwrap(), "node", "duplicate");
    }
}

#[test]
fn one_post_may_hold_a_run_for_each_node_but_not_two_for_one() {
    let post = format!("{CHECK}{}", CHECK.replace("lab-1", "lab-2"));
    assert_eq!(nodes_named(&post), ["lab-1", "lab-2"]);
    assert_eq!(run_in(&post), run_in(CHECK));
    assert_refused(run_in(&format!("{post}{CHECK}")), "message", "2 runs");
}

#[test]
fn what_is_not_an_order_for_this_node_is_passed_over() {
    for post in [
        CHECK.replace("lab-1", "lab-10"),
        CHECK.replace("lab-1", "lab-10").replace("}}}", "}},}"),
        CHECK.replace("\"ocx\": 1,", ""),
        fenced(json!({"ocx": 1, "kind": "ended", "node": "lab-1", "new": true})),
        fenced(json!(["ocx", "lab-1"])),
        format!("{CHECK}{}", " ".repeat(MAX_POST)),
    ] {
        assert!(orders_for(&post, "lab-1").is_empty(), "{post:.200}");
    }
}

#[test]
fn an_order_that_names_no_node_is_refused_by_each_node_in_its_own_name() {
    let run = CHECK.replace(r#""node": "lab-1","#, "NODE");
    let stop = fenced(json!({"ocx": 1, "kind": "stop", "x": 0, "run": HASH}));
    let stop = stop.replace(r#""x":0,"#, "NODE");
    let slips = [r#""node": "","#, r#""node": "@lab-1","#, r#""node": ["a"],"#, r#""nod": "a","#];
    for slip in slips.into_iter().chain(["", ","]) {
        let run = run.replace("NODE", slip);
        let stop = stop.replace("NODE", slip);
        for node in ["lab-1", "lab-2"] {
            let of_run = orders_for(&run, node).run.expect(slip).unwrap_err();
            let of_stop = orders_for(&stop, node).stops.remove(0).unwrap_err();
            for (post, refusal) in [(&run, of_run), (&stop, of_stop)] {
                assert!(refusal.problem.ends_with(&format!("\"node\": \"{node}\"")), "{refusal}");
                assert!(refusal.to_string().starts_with(&unaddressed(post)[0].to_string()));
            }
        }
        let beside_a_good_one = format!("{CHECK}{run}");
        assert_eq!(run_in(&beside_a_good_one), run_in(CHECK));
        assert!(orders_for(&beside_a_good_one, "lab-2").is_empty());
    }
    assert!(orders_for("```json\n{\"dir\": \"/etc/ocx\",}\n```", "lab-1").is_empty());
}

#[test]
fn a_key_in_the_wrong_case_is_refused_by_the_node_that_it_names_alone() {
    let post = CHECK.replace("\"node\"", "\"Node\"");
    assert_refused(run_in(&post), "Node", "did you mean \"node\"");
    assert!(orders_for(&post, "lab-2").is_empty());
}

#[test]
fn an_oversized_message_is_refused_in_few_words() {
    let long = check_with(&[("/objective", json!("x".repeat(MAX_MESSAGE)))]);
    assert_refused(run_in(&long), "message", "over 256KiB");
    let deep = CHECK.replace("\"20m\"", &format!("{}{}", "[".repeat(9999), "]".repeat(9999)));
    assert!(run_in(&deep).unwrap_err().problem.contains("more than 32 deep"));
    let word = "é".repeat(50_000);
    for post in ["wall", "20m", "always", "builder", "run"]
        .map(|it| CHECK.replace(&format!("\"{it}\""), &format!("\"{word}\"")))
    {
        assert!(run_in(&post).unwrap_err().to_string().len() < 600);
    }
}

#[test]
fn stops_need_a_full_hash_in_either_case() {
    let valid = Stop { run: HASH.into() };
    let post = fenced(stop("lab-1")).replace(HASH, &HASH.to_uppercase()) + &valid.to_post("lab-2");
    assert_eq!(stops_in(&post), [("lab-1".into(), valid.clone()), ("lab-2".into(), valid)]);
    for (from, to, field, words) in [
        (HASH, &HASH[..12], "run", "not a full hash"),
        ("}", ",}", "message", "trailing comma"),
        ("}", ",\"why\":1}", "why", "unknown field"),
    ] {
        let post = fenced(stop("lab-1")).replace(from, to);
        let mut orders = orders_for(&post, "lab-1");
        assert_eq!((orders.run, stops_in(&post)), (None, vec![]));
        assert_refused(orders.stops.remove(0), field, words);
    }
}
