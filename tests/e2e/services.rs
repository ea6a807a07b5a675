//! Services: an upstream gets its key, and the jail never does.

use std::sync::{Mutex, mpsc};

use ocx_tests::{End, Lab, Order, Setup, Upstream, json};

const KEY: &str = "sk-stand-in-7f3a9c01";

pub fn lab_with(setup: Setup, url: &str, more: &str) -> Lab {
    let keys = format!("url = {url:?}\nheader = \"x-api-key\"\nkey_file = \"key\"\n{more}");
    let lab = setup.table("project.demo.user.builder.service.model", &keys).start();
    lab.node().private_file("key", &format!("{KEY}\n"));
    lab
}

fn lab_for(upstream: &Upstream, more: &str) -> Lab {
    lab_with(Lab::setup(), &format!("http://{}/api/", upstream.host()), more)
}

pub fn using_it(script: &str) -> Order {
    Order::shell(script).with("process.services", json!({"model": "BASE"}))
}

#[test]
fn the_upstream_sees_the_key_and_a_search_of_the_jail_finds_none() {
    let upstream = Upstream::saying("answer\n");
    let lab = lab_for(&upstream, "");
    // The same search finds the placeholder, which shows that it could find a key.
    let script = r#"
        echo "$BASE"
        curl -sS -H "X-Api-Key: $API_KEY" -H 'Connection: x-api-key' -d question "$BASE/v1/ask?a=b"
        printf %s "$API_KEY" > left-behind
        for wanted in 'sk-stand-in-[7]f' 'place[1]holder'; do
          env | grep -c "$wanted"
          grep -rls "$wanted" /etc /run /tmp /dev/shm "$HOME" | wc -l
          grep -las "$wanted" /proc/$$/environ /proc/[0-9]*/cmdline /proc/[0-9]*/environ | head -1 | wc -l
        done"#;
    let run = lab.admin().posts_run(using_it(script).with("process.env.API_KEY", "place1holder"));

    assert_eq!(run.output(), "http://127.0.0.1:61001\nanswer\n0\n0\n0\n1\n1\n1\n");
    let [request] = &upstream.requests()[..] else { panic!("{:?}", upstream.requests()) };
    assert!(
        request.starts_with("POST /api/v1/ask?a=b ") && request.ends_with("question"),
        "{request}"
    );
    assert!(request.to_lowercase().contains(&format!("\r\nx-api-key: {KEY}\r\n")), "{request}");
    assert!(request.contains(&upstream.host()) && !request.contains("holder"), "{request}");
}

#[test]
fn the_upstream_fetches_nothing_for_a_run_unless_the_service_allows_it() {
    let script = r#"curl -sS -d '{"tools": [{"type": "web_fetch_20250910"}]}' $BASE/v1/messages"#;
    for usage in ["", "\nusage = 'anthropic'"] {
        let upstream = Upstream::saying("answer\n");
        let lab = lab_for(&upstream, &format!("may_fetch = false{usage}"));
        let output = lab.admin().posts_run(using_it(script)).output();
        assert!(output.contains("web_fetch") && output.contains("may_fetch"), "{output}");
        assert_eq!(upstream.requests().len(), 0);

        lab.node().edit_config("may_fetch = false", "may_fetch = true");
        lab.node().operator(&["reload"]);
        assert_eq!(lab.admin().posts_run(using_it(script)).output(), "answer\n");
    }
}

#[test]
fn events_arrive_before_the_reply_has_ended() {
    let (go_on, told) = mpsc::channel();
    let told = Mutex::new(told);
    let upstream = Upstream::start(move |_, stream| {
        stream
            .write_all(b"HTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\n\r\ndata: one\n")?;
        told.lock().unwrap().recv().unwrap_or(());
        stream.write_all(b"data: two\n")
    });
    let lab = lab_for(&upstream, "");
    let run = lab.admin().posts_run(using_it(
        "curl -sSN $BASE/events | { read -r first; echo $first; mark first; cat; }",
    ));
    run.wait_for_mark("first");
    go_on.send(()).unwrap();
    assert_eq!(run.output(), "data: one\ndata: two\n");
}

#[test]
fn the_key_follows_no_redirect_and_leaves_no_path() {
    let elsewhere = Upstream::saying("elsewhere\n");
    let to = elsewhere.host();
    let moved =
        format!("HTTP/1.1 307 Moved\r\nLocation: http://{to}/\r\nContent-Length: 0\r\n\r\n");
    let upstream = Upstream::start(move |_, stream| stream.write_all(moved.as_bytes()));
    let setup = Lab::setup().user("builder", &format!("allow_hosts = [{to:?}]"));
    let lab = lab_with(setup, &format!("http://{}/api", upstream.host()), "");
    let script = "curl -sSL $BASE/v1; curl -s --path-as-is $BASE/../admin; curl -s -X TRACE $BASE/";
    let output = lab
        .admin()
        .posts_run(using_it(script).with("sandbox.network", json!({"allow": [to]})))
        .output();

    assert!(
        output.starts_with("elsewhere\n")
            && output.contains("not below")
            && output.contains("TRACE"),
        "{output}"
    );
    assert_eq!(upstream.requests().len(), 1);
    assert!(!elsewhere.requests()[0].contains(KEY));
}

#[test]
fn the_cap_counts_over_a_sessions_processes_and_a_restart() {
    let upstream = Upstream::saying("");
    let lab = lab_for(&upstream, "max_requests = 3");
    let script = "for i in 1 2; do curl -s -o /dev/null -w '%{http_code} ' $BASE/; done; echo";
    let run = lab.admin().posts_run(using_it(script).with("process.session", true));
    run.wait_for_stdout("200 200");
    lab.node().crash();
    lab.node().start();
    lab.admin().replies(&run.post, "Again.");
    run.wait_for_stdout("200 400");
    assert_eq!(run.wait_for_end(), End::Budget("max_requests".into()));
    assert_eq!(upstream.requests().len(), 3);
    assert!(run.remarks().iter().any(|post| post.text.contains("3 requests")));
}

#[test]
fn an_https_upstream_takes_a_bearer_key_and_one_that_repeats_it_is_masked() {
    let dir = tempfile::tempdir().unwrap();
    std::fs::set_permissions(&dir, std::os::unix::fs::PermissionsExt::from_mode(0o755)).unwrap();
    let (upstream, authority) = Upstream::with_tls(dir.path(), "bad key sk-stand-in-7f3a9c01\n");
    let more = format!("header = \"Authorization\"\nprefix = \"Bearer \"\nca_file = {authority:?}");
    let lab = lab_with(Lab::setup(), &format!("https://localhost:{}", upstream.port), &more);
    assert_eq!(lab.admin().posts_run(using_it("curl -sS $BASE")).output(), "bad key [masked]\n");
    assert!(upstream.requests()[0].contains(&format!(": Bearer {KEY}\r\n")));
}

#[test]
fn on_the_hosts_loopback_the_port_alone_is_not_enough() {
    let upstream = Upstream::saying("answer\n");
    let lab = lab_with(Lab::setup().network(), &format!("http://{}", upstream.host()), "");
    let script = "curl -s -o /dev/null -w '%{http_code}\\n' ${BASE%/*}/v1; curl -sS $BASE/v1";
    let run = lab.admin().posts_run(using_it(script).with("sandbox.network", true));
    assert_eq!(run.output(), "404\nanswer\n");
    assert!(upstream.requests()[0].starts_with("GET /v1 "));
}

#[test]
fn a_service_that_the_user_lacks_is_refused() {
    let lab = Lab::start();
    lab.admin().posts_run(using_it("true")).assert_refused(&["process.services", "model"]);
}

#[test]
fn requests_sent_by_way_of_the_proxy_do_not_wait_for_each_other_for_ever() {
    let upstream = Upstream::saying("answer\n");
    let lab = lab_for(&upstream, "");
    crate::proxy::limit_descriptors(&lab, 128);
    let script = "curl -sS --noproxy '' --proxytunnel -Z --parallel-immediate --no-progress-meter \
        -H 'Connection: close' \"$BASE/[1-20]\"";
    let order = using_it(script).with("sandbox.network", json!({"allow": []}));
    assert_eq!(lab.admin().posts_run(order).output(), "answer\n".repeat(20));
}
