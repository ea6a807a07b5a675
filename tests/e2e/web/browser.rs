//! The page in Chromium.

use ocx_tests::{Browser, End, Lab, Nginx, Order, examples_dir, json};

use super::{Served, link_of, sign_in};

const LOG_TEXT: &str = "document.querySelector('#log').textContent";

#[test]
fn the_operator_signs_in_and_watches_a_run_to_its_end() {
    let Some(browser) = Browser::start() else { return };
    let Served { lab, site } = &Served::start();
    sign_in(&browser, &site.url("/"));
    browser.wait_for_text("main", "No runs yet");

    let script =
        r"printf 'plain \033[31mred\033[0m\n10%%'; hold; printf '\r100%%\nend'; echo 1 > a.txt";
    let run = lab.admin().posts_run(Order::shell(script).with("process.keep.files", vec!["a.txt"]));
    browser.wait_for_text(".runs", "running");
    browser.click(".runs a");
    browser.wait_for_text("#log", "10%");
    let colour_in = |scheme: &str| {
        let features = json!({"features": [{"name": "prefers-color-scheme", "value": scheme}]});
        browser.call("Emulation.setEmulatedMedia", features);
        browser.value("getComputedStyle(document.querySelector('#log span')).color")
    };
    assert_eq!([colour_in("light"), colour_in("dark")], ["rgb(201, 37, 45)", "rgb(255, 123, 118)"]);

    browser.value("window.isSamePage = true");
    run.release();
    browser.wait_for_text("#summary", "passed");
    browser.wait_for_text("#files", "a.txt");
    assert_eq!(browser.value(LOG_TEXT), "plain red\n100%\nend\n");
    assert_eq!(browser.value("window.isSamePage"), true);

    browser.click("header button");
    browser.wait_for_text("main", "Sign in");
}

#[test]
fn what_a_run_prints_names_or_keeps_never_becomes_a_page() {
    let Some(browser) = Browser::start() else { return };
    let served = Served::start();
    let markup = "</pre><img src=x onerror=window.ran=1><script>window.ran=1</script>";
    let script = format!("hold; echo '{markup}' | tee page.html; : > '<img src=x>.html'");
    let order = Order::shell(&script).with("objective", markup);
    let run = served.lab.admin().posts_run(order.with("process.keep.files", vec!["*.html"]));
    browser.open(&link_of(&run));
    run.release();
    browser.wait_for_text("#files", "<img src=x>.html");
    browser.wait_for_text("#log", markup);
    browser.wait_for_text("h1", markup);
    assert_eq!(browser.value("document.querySelectorAll('main img, main script').length"), 0);

    // Without the link's own `download`, only the node's headers keep the file from being shown.
    browser.value("location = document.querySelector('[href$=\"page.html\"]').href");
    assert_eq!(browser.downloaded("page.html"), format!("{markup}\n"));
    // Even a script that did get into the page would not run.
    browser.value(
        "document.body.append(Object.assign(document.createElement('script'), {text: 'window.ran=1'}))",
    );
    assert_eq!(browser.value("[window.ran, location.href]"), json!([null, link_of(&run)]));
}

#[test]
fn a_reader_who_scrolls_up_keeps_their_place_and_then_catches_up() {
    let Some(browser) = Browser::start() else { return };
    let served = Served::start();
    let run = served.lab.admin().posts_run(Order::shell("seq 500; hold; seq 501 600")).holding();
    browser.open(&link_of(&run));
    browser.wait_for_text("#log", "500");
    browser.value("document.querySelector('#log').scrollTop = 0");
    run.release();
    browser.wait_for_text("#summary", "passed");
    assert_eq!(browser.value("document.querySelector('#log').scrollTop"), 0);

    browser.value("document.querySelector('#log').scrollTop = 1e9");
    browser.wait_for_text("#log", "600");
    assert_eq!(browser.value(LOG_TEXT), (1..=600).map(|it| format!("{it}\n")).collect::<String>());
}

#[test]
fn a_log_of_100_mb_leaves_the_page_small_with_lines_or_without() {
    let Some(browser) = Browser::start() else { return };
    let served = Served::start();
    for filter in ["cat", "tr '\\n' ' '"] {
        let flood =
            format!(r#"yes "$(printf '\033[32mok\033[m a line')" | {filter} | head -c 100000000"#);
        let script = format!("echo FIRST; hold; {flood}; echo LAST");
        let run = served.lab.admin().posts_run(Order::shell(&script));
        browser.open(&link_of(&run));
        browser.wait_for_text("#log", "FIRST");
        run.release();
        assert_eq!(run.wait_for_end(), End::Exited(0));
        browser.wait_for_text("#summary", "passed");
        // A long line is broken at a fixed length, which may be inside the word.
        browser.wait_until(&format!("{LOG_TEXT}.replaceAll('\\n', '').endsWith('LAST')"));
        assert!(browser.value(&format!("{LOG_TEXT}.length")).as_u64().unwrap() < 1 << 20);

        let start = browser.value("document.querySelector('.piece').dataset.from");
        browser.click("[rel=prev]");
        browser.wait_until(&format!("document.querySelector('.piece').dataset.to === {start}"));
        browser.click("#earlier a");
        browser.wait_for_text("#log", "FIRST");
    }
}

#[test]
fn the_page_works_behind_the_manuals_nginx_with_tls_and_a_path() {
    let Some(browser) = Browser::start() else { return };
    let Served { lab, site } = &Served::unstarted(Lab::setup().https().below_a_sub_path());
    let manual = std::fs::read_to_string(examples_dir().join("../docs/web.md")).unwrap();
    let block = manual.split_once("```nginx\n").unwrap().1.split_once("```").unwrap().0;
    let passing = block.replace("127.0.0.1:8470", &site.address().to_string());
    let stripping = format!("location /stripped/ {{ proxy_pass {}; }}", site.url("/"));
    let Some(nginx) = Nginx::serving(lab, &(passing + &stripping)) else { return };
    // The lab's authority is in no profile of the browser's.
    browser.call("Security.setIgnoreCertificateErrors", json!({"ignore": true}));
    let url = format!("url = '{}/ci'\ntoken_file", nginx.origin());
    lab.node().edit_config("token_file", &url);
    lab.node().start();

    for path in ["/ci", "/stripped"] {
        let base = nginx.origin() + path;
        sign_in(&browser, &base);
        let cookie = browser.call("Network.getCookies", json!({}))["cookies"][0].take();
        assert_eq!((&cookie["secure"], &cookie["path"]), (&json!(true), &json!(path)));
        assert_eq!(browser.value("getComputedStyle(document.body).margin"), "0px");

        let script = format!("echo one; hold; echo two; echo {path} > {}.txt", &path[1..]);
        let order = Order::shell(&script).with("process.keep.files", vec!["*.txt"]);
        let run = lab.admin().posts_run(order).holding();
        browser.wait_for_text(".runs", "running");
        browser.follow(".runs a");
        assert!(link_of(&run).starts_with(&format!("{base}/run/")));
        assert_eq!(browser.value("location.href"), link_of(&run));
        browser.wait_for_text("#log", "one");
        run.release();
        browser.wait_for_text("#log", "two");
        browser.wait_for_text("#files", ".txt");
        browser.click("#files a");
        assert_eq!(browser.downloaded(&format!("{}.txt", &path[1..])), format!("{path}\n"));
        let thread = format!("{}/forumpost/{}", lab.server.url(), run.id());
        assert_eq!(browser.value("document.querySelector('dd a').href"), thread);

        browser.follow("header button");
        browser.wait_for_text("main", "Sign in");
        assert_eq!(browser.value("location.href"), format!("{base}/"));
        lab.node().edit_config(&base, &(nginx.origin() + "/stripped"));
        lab.node().operator(&["reload"]);
    }
}
