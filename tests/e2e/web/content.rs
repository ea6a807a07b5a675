//! What the page serves, and what it costs the node.

use std::collections::BTreeSet;
use std::io::{Read, Write};
use std::net::TcpStream;

use ocx_tests::{End, Lab, Order};

use super::{Served, link_of, path_of};
use crate::pipelines::board::check_when;
use crate::pipelines::{TWO_LINES, after, commit};

#[test]
fn kept_files_and_the_raw_log_are_downloads_whatever_their_names() {
    let Served { lab, site } = &Served::start();
    let script = r#"mkdir -p 'out/a b'; cd out; printf '\033[31mred\n'
        for name in 'a b/index.html' '"><i>.svg' '%2e%2e' 'é?#;\.js'; do printf %s "$name" > "$name"; done"#;
    let run =
        lab.admin().posts_run(Order::shell(script).with("process.keep.files", vec!["out/**"]));
    assert_eq!(run.output(), "red\n");
    let note = run.remarks().pop().unwrap().text;
    assert!(note.contains(&format!("[Download]({}#files)", link_of(&run))), "{note}");

    let page = site.get(&path_of(&run));
    assert!(!page.text.contains("<i>"));
    assert_eq!(page.header("referrer-policy"), "no-referrer");
    let mut bodies = Vec::new();
    for link in page.links().iter().filter(|it| it.contains("/files/") || it.ends_with("/log")) {
        let download = site.get(link);
        assert!(download.header("content-disposition").starts_with("attachment; filename*="));
        assert_eq!(download.header("content-type"), "application/octet-stream");
        assert_eq!(download.header("x-content-type-options"), "nosniff");
        assert!(download.header("content-security-policy").ends_with("sandbox"));
        bodies.push(download.text);
    }
    assert_eq!(bodies, ["\x1b[31mred\n", "\"><i>.svg", "%2e%2e", "a b/index.html", "é?#;\\.js"]);
    for name in ["out", "out/missing", "out/%252e%252e/x", &"x".repeat(5000)] {
        assert_eq!(site.get(&format!("{}/files/{name}", path_of(&run))).status, 404);
    }
}

#[test]
fn a_run_whose_log_is_deleted_says_so() {
    let setup = Lab::setup().node("keep_workspaces = '0s'\nkeep_logs = '0s'");
    let Served { lab, site } = &Served::with(setup);
    let path = path_of(&lab.admin().posts_run(Order::shell("echo one")));

    lab.wait_for("the sweep", || site.get(&path).text.contains("are deleted").then_some(()));
    assert_eq!(site.get(&format!("{path}/log")).status, 404);
}

#[test]
fn an_old_jobs_record_goes_with_its_log_and_its_attempt_stays() {
    let served = Served::with_ci(Lab::setup().node("keep_workspaces = '0s'\nkeep_logs = '0s'"));
    let lab = &served.lab;
    let old = commit(lab, after(&lab.trunk, TWO_LINES).file("broken", ""), "failed");
    let check = check_when(lab, &old, "its end", |check| check["verdict"] == "failed");
    let link = check["jobs"][0]["link"].as_str().unwrap();
    let path = format!("/{}", link.splitn(4, '/').last().unwrap());
    commit(lab, after(&old, TWO_LINES), "passed");

    let page = lab.wait_for("the record to go", || {
        let page = served.site.get(&path).text;
        page.contains("Its log and files have been deleted").then_some(page)
    });
    assert!(page.contains("failed") && page.contains("exited with code 1"), "{page}");
    lab.node().crash();
    let run = check["jobs"][0]["run"].as_str().unwrap();
    let count = |rows: &str| lab.node().count_in_store(&format!("SELECT count(*) FROM {rows}"));
    assert_eq!(count(&format!("run WHERE id = '{run}'")), 0);
    assert_eq!(count(&format!("attempt WHERE run = '{run}' AND verdict = 'failed'")), 1);
}

#[test]
fn checks_are_charted_apart_from_posted_runs() {
    let served = Served::with_ci(Lab::setup());
    let lab = &served.lab;
    let good = commit(lab, after(&lab.trunk, TWO_LINES), "passed");
    let posted = lab.admin().posts_run(Order::shell("echo one").in_checkout_of("trunk"));
    assert_eq!(posted.output(), "one\n");
    commit(lab, after(&good, TWO_LINES).file("broken", ""), "failed");

    let list = served.as_operator("/").text;
    assert_eq!(list.matches("<svg").count(), 2);
    assert!(list.contains("1 of 2 passed") && list.contains("1 of 1 passed"), "{list}");
}

#[test]
fn a_history_of_100_000_runs_is_read_a_page_at_a_time() {
    let served = Served::start();
    let lab = &served.lab;
    assert_eq!(lab.admin().posts_run(Order::shell("echo one")).output(), "one\n");
    lab.node().crash();
    lab.node().execute_in_store(
        "WITH RECURSIVE n(i) AS (SELECT 2 UNION ALL SELECT i + 1 FROM n WHERE i < 100000)
         INSERT INTO run(id, project, thread, ended, swept, record)
         SELECT printf('%064x', i), project, thread, ended, 2,
           json_set(record, '$.id', printf('%064x', i), '$.branch', 'b' || (i % 1000))
         FROM n, run WHERE seq = 1;
         UPDATE run SET branch = 'b' || (seq % 1000) WHERE seq > 1;",
    );
    lab.node().start();

    let first = served.as_operator("/");
    assert!(first.text.len() < 200_000 && first.text.contains(&format!("{:064x}", 100_000)));
    let mut seen = BTreeSet::new();
    let mut next = Some("/?project=demo&branch=b7".to_owned());
    while let Some(page) = next {
        let links = served.as_operator(&page).links();
        next = links.iter().find(|link| link.contains("before=")).cloned();
        seen.extend(links.into_iter().filter(|link| link.starts_with("/run/")));
    }
    assert_eq!(seen.len(), 100);
}

#[test]
fn clients_that_stall_hold_up_neither_a_stop_nor_the_page_for_good() {
    let Served { lab, site } = &Served::start();
    let run = lab.admin().posts_run(Order::shell("head -c 50000000 /dev/zero; hold")).holding();
    let path = path_of(&run);
    let connect = || TcpStream::connect(site.address()).unwrap();
    let start_download = || {
        let mut stream = connect();
        let mut status = [0; 12];
        write!(stream, "GET {path}/log HTTP/1.1\r\nHost: x\r\n\r\n").unwrap();
        stream.read_exact(&mut status).unwrap();
        status.ends_with(b"200").then_some(stream)
    };
    let unread: Vec<_> = (0..40).map_while(|_| start_download()).collect();
    assert!((1..40).contains(&unread.len()), "{} downloads at once", unread.len());
    assert_eq!(site.get(&path).status, 200);

    let mut silent: Vec<_> = (0..70).map(|_| connect()).collect();
    lab.admin().posts_stop(&run);
    assert_eq!(run.wait_for_end(), End::Stopped("ada".into()));
    assert!(site.get(&path).text.contains("by ada"));
    assert_eq!(silent[0].read(&mut [0]).unwrap(), 0, "the node hangs up on a silent client");
}
