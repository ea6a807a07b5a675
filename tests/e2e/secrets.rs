//! Named secrets: given by name, and masked wherever output goes.

use ocx_tests::{Lab, Order, json};

const SECRET: &str = "s3cr3t/With+odd=chars 0123456789";

fn lab_with(secrets: &[(&str, &str)]) -> Lab {
    let keys: String =
        secrets.iter().map(|(name, _)| format!("secrets.{name} = \"{name}\"\n")).collect();
    let lab = Lab::setup().user("builder", &keys).user("claude-1", "").start();
    secrets.iter().for_each(|(name, text)| drop(lab.node().private_file(name, text)));
    lab
}

#[test]
fn a_secret_reaches_the_process_and_no_post_or_log() {
    let lab = lab_with(&[("TOKEN", &format!("{SECRET}\n")), ("OVERLAP", "0123456789-and-on")]);
    let script = r#"
        printf '%s' "$TOKEN" > received
        printf '%.9s' "$TOKEN"; sleep 0.1; echo "${TOKEN#?????????}"
        echo "$TOKEN-and-on" >&2
        echo "$TOKEN" | grep --color=always With
        printf '%s' "$TOKEN" | base64
        printf 'user:%s' "$TOKEN" | base64 -w 20
        curl -s -o /dev/null -w '%{url}\n' -G --data-urlencode "t=$TOKEN" http://127.0.0.1:1/
        ocx2 post "It is $TOKEN." > /dev/null
    "#;
    let order = Order::shell(script).with("process.secrets", json!(["TOKEN", "OVERLAP"]));
    let run = lab.admin().posts_run(order.with("process.posts", true));

    let output = run.output();
    assert_eq!(std::fs::read_to_string(run.workspace().join("received")).unwrap(), SECRET);
    assert_eq!(output.matches("[masked]").count(), 5, "{output}");
    assert_eq!(run.stderr(), "[masked]\n");
    assert_eq!(run.relayed()[0].text, "It is [masked].");
    let posts: String = lab
        .server
        .posts()
        .into_iter()
        .filter(|it| it.sender == "lab-1")
        .map(|it| it.text)
        .collect();
    let log = lab.node().operator(&["logs", run.id()]);
    assert_eq!(log.matches("[masked]").count(), 6, "{log}");
    for place in [posts, log, lab.node().log(), lab.node().jailer.log()] {
        for piece in ["s3cr3t", "odd", "0123456789", "czNjcjN0", "and-on"] {
            assert!(!place.contains(piece), "{piece} in {place}");
        }
    }
}

#[test]
fn a_secret_across_the_cut_leaves_no_piece_on_either_side() {
    let lab = lab_with(&[("TOKEN", SECRET)]);
    let order = Order::shell(r#"printf '....%s%0500d%s....' "$TOKEN" 0 "$TOKEN""#)
        .with("process.secrets", json!(["TOKEN"]))
        .with("process.keep", json!({"stdout_when": "always", "head": "16B", "tail": "16B"}));
    let output = lab.admin().posts_run(order).output();
    assert_eq!(output.split_whitespace().collect::<String>(), "....[masked][masked]....");
}

#[test]
fn an_empty_secret_masks_nothing() {
    let lab = lab_with(&[("EMPTY", ""), ("NEWLINE", "\r\n")]);
    let order = Order::shell(r#"echo "<${EMPTY-unset}${NEWLINE-unset}>"; echo plain"#);
    let run = lab.admin().posts_run(order.with("process.secrets", json!(["EMPTY", "NEWLINE"])));
    assert_eq!(run.output(), "<>\nplain\n");
}

#[test]
fn a_secret_goes_only_to_its_own_user_and_only_when_asked_for() {
    let lab = lab_with(&[("TOKEN", SECRET)]);
    assert_eq!(lab.admin().posts_run(Order::shell("echo ${TOKEN-unset}")).output(), "unset\n");
    let order = Order::shell("true").with("process.secrets", json!(["TOKEN"]));
    let run = lab.admin().posts_run(order.clone().with("process.user", "claude-1"));
    run.assert_refused(&["process.secrets[0]", "TOKEN", "claude-1"]);
    std::fs::remove_file(lab.node().config.with_file_name("TOKEN")).unwrap();
    lab.admin().posts_run(order).assert_refused(&["process.secrets[0]", "cannot read"]);
}

#[test]
fn the_values_inside_a_structured_secret_are_masked_however_a_program_prints_them() {
    let secret =
        json!({"account": 123456789, "key": "-----\nfirst line\nsecond\n", "pw": "p\"ässw0rd"});
    let lab = lab_with(&[("KEY", &format!("{secret:#}\n"))]);
    let script = r#"
        printf '%s' "$KEY" | tr -d '\n' | sed 's/": /":/g; s/  //g'; echo
        printf '%s\n' 'p"ässw0rd' 'p\"\u00e4ssw0rd' second
    "#;
    let run = lab.admin().posts_run(Order::shell(script).with("process.secrets", json!(["KEY"])));

    let compact = r#"{"account":[masked],"key":"[masked]","pw":"[masked]"}"#;
    assert_eq!(run.output(), format!("{compact}\n{}", "[masked]\n".repeat(3)));
}
