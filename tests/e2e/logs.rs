//! Kept logs.

use ocx_tests::{End, Lab, Order, json};

#[test]
fn by_default_stderr_is_always_kept_and_stdout_only_on_failure() {
    let lab = Lab::start();
    let exiting = |code| {
        Order::shell(&format!("echo out; echo err >&2; exit {code}")).without("process.keep")
    };
    let passes = lab.admin().posts_run(exiting(0));
    let fails = lab.admin().posts_run(exiting(1));

    assert_eq!(passes.wait_for_end(), End::Exited(0));
    assert_eq!([passes.stdout(), passes.stderr()], ["", "err\n"]);
    assert_eq!(fails.wait_for_end(), End::Exited(1));
    assert_eq!([fails.stdout(), fails.stderr()], ["out\n", "err\n"]);
}

#[test]
fn keep_says_which_streams_are_posted() {
    let lab = Lab::start();
    for (stdout_when, stderr_when, ending, story) in [
        ("always", "failure", "true", &["started", "stdout", "ended"][..]),
        ("never", "failure", "kill $$", &["started", "stderr", "ended"]),
        ("never", "never", "false", &["started", "ended"]),
    ] {
        let keep = json!({"stdout_when": stdout_when, "stderr_when": stderr_when});
        let order = Order::shell(&format!("echo out; echo err >&2; {ending}"));
        let run = lab.admin().posts_run(order.with("process.keep", keep));
        run.wait_for_end();
        assert_eq!(run.story(), story);
    }
}

#[test]
fn an_empty_stream_is_not_posted() {
    let lab = Lab::start();
    let run = lab.admin().posts_run(Order::shell("exit 1"));
    run.wait_for_end();

    assert_eq!(run.story(), ["started", "ended"]);
}

/// Prints numbered lines of 16 bytes, and checks how many of the first and the last are posted.
#[track_caller]
fn assert_keeps(lab: &Lab, keep: ocx_tests::Value, lines: usize, head: usize, tail: usize) {
    let order = Order::shell(&format!("seq -f %015.0f {lines} >&2")).with("process.keep", keep);
    let run = lab.admin().posts_run(order);
    run.output();

    let log = run.kept_logs("stderr").remove(0);
    let kept: Vec<usize> = log.output.lines().filter_map(|line| line.parse().ok()).collect();
    assert_eq!(kept, (1..=head).chain(lines - tail + 1..=lines).collect::<Vec<_>>());
    let left_out = ((lines - head - tail) * 16).to_string();
    let text = log.text.replace(',', "");
    let says_so = text.split(|it: char| !it.is_ascii_digit()).any(|number| number == left_out);
    assert!(says_so || left_out == "0", "no count of {left_out} bytes in {}", log.text);
}

#[test]
fn a_long_stream_keeps_its_two_ends_and_counts_the_rest_exactly() {
    let lab = Lab::start();
    assert_keeps(&lab, json!({}), 100_000, 256, 768);
    assert_keeps(&lab, json!({"head": "1KiB", "tail": "2KiB"}), 5000, 64, 128);
    assert_keeps(&lab, json!({"head": "1KiB", "tail": "2KiB"}), 192, 64, 128);
}

#[test]
fn the_tail_is_the_true_end_even_past_the_cap_on_the_full_log() {
    let lab = Lab::setup().node(r#"max_log = "1MiB""#).start();
    assert_keeps(&lab, json!({}), 200_000, 256, 768);
}

#[test]
fn output_is_cleaned() {
    let lab = Lab::start();
    let script = r"printf '\033[31mred\033[0m\r\nnul\000here\nbad\377byte\n\ttab é\nno newline'";
    let run = lab.admin().posts_run(Order::shell(script));

    let output = run.output();
    assert!(output.starts_with("red\n") && output.ends_with("\ttab é\nno newline"), "{output:?}");
    assert!(!run.kept_logs("stdout")[0].text.contains(['\x1b', '\r', '\0']), "{output:?}");
    // The harness would hide invalid UTF-8 behind the same character, so ask for the bytes.
    let sql = format!("SELECT hex(content('{}'))", run.answers()[1].hash);
    assert!(!lab.server.query(&sql)[0].contains("626164FF"));
}

#[test]
fn output_is_never_markup_on_fossils_page() {
    let lab = Lab::start();
    let script = r"printf '<b>bo''ld</b>\n\140\140\140\n\n[a](/plan''ted)\n\r# head''ing\n'";
    let run = lab.admin().posts_run(Order::shell(script));
    run.output();

    let page = lab.admin().reads(&format!("forumpost/{}", run.id()));
    for text in ["&lt;b&gt;bold&lt;/b&gt;", "[a](/planted)", "# heading"] {
        assert!(page.contains(text), "no {text} in {page}");
    }
}
