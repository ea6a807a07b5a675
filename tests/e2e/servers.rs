//! The ways in which a server is set up, and how a node treats it.

use std::fs;

use ocx_tests::{Lab, Nginx, Order, example};

#[test]
fn the_check_works_below_a_sub_path() {
    let lab = Lab::setup().below_a_sub_path().start();
    let run = lab.admin().posts_run(example("check.md"));

    assert!(run.output().ends_with("4 of 4 years are right\n"), "{}", run.stdout());
    assert!(lab.server.front.requests().iter().all(|request| request.contains(" /demo")));
}

#[test]
fn the_check_works_over_https_with_a_private_authority() {
    let lab = Lab::setup().https().start();
    let run = lab.admin().posts_run(example("check.md"));

    assert!(run.output().ends_with("4 of 4 years are right\n"), "{}", run.stdout());
}

#[test]
fn the_check_works_behind_nginx_with_tls_a_private_authority_and_a_sub_path() {
    let lab = Lab::setup().https().below_a_sub_path().start_all_but_nodes();
    let Some(nginx) = Nginx::in_front_of(&lab) else { return };
    let config = fs::read_to_string(&lab.node().config).unwrap();
    fs::write(&lab.node().config, config.replace(&lab.server.url(), &nginx.url())).unwrap();
    lab.node().start();
    let run = lab.admin().posts_run(example("check.md"));

    assert!(run.output().ends_with("4 of 4 years are right\n"), "{}", run.stdout());
    assert!(nginx.log().contains("\"POST /demo"), "{}", nginx.log());
}

#[test]
fn a_runs_commit_syncs_under_a_private_authority_directly_and_through_the_proxy() {
    let lab = Lab::setup().https().network().start();
    let script = "touch $OCX_RUN && fossil add $OCX_RUN && fossil commit -m 'over TLS' --no-prompt";
    for network in [true.into(), ocx_tests::json!({"allow": []})] {
        let order = Order::shell(script).in_checkout_of("trunk").with("sandbox.network", network);
        lab.admin().posts_run(order).output();
    }
    assert_eq!(
        lab.server.query("SELECT user FROM event WHERE comment = 'over TLS'"),
        ["builder"; 2]
    );
}

#[test]
fn each_command_of_one_run_syncs_by_its_own_network() {
    let lab = Lab::setup().https().network().start();
    let networks = [true.into(), ocx_tests::json!({"allow": []})];
    let script = "date +%N >> n && fossil addremove && fossil commit -m 'over TLS' --no-prompt";
    for [step, process] in [[0, 1], [1, 0]] {
        let order = Order::shell(script).in_checkout_of("trunk");
        let order = order.with("sandbox.network", networks[process].clone());
        let network = ocx_tests::json!({"network": networks[step]});
        let order = crate::builds::with_step(order, &format!("{script} && fossil push"), network);
        lab.admin().posts_run(order).output();
    }
    assert_eq!(lab.server.query("SELECT count(*) FROM event WHERE comment = 'over TLS'"), ["4"]);
}

#[test]
fn a_server_whose_certificate_is_not_trusted_is_sent_nothing() {
    let lab = Lab::setup().https().start_all_but_nodes();
    let config = fs::read_to_string(&lab.node().config).unwrap();
    fs::write(&lab.node().config, config.replace("ca_file", "# ca_file")).unwrap();
    lab.node().spawn();

    let complaint = lab.node().wait_for_complaint_about(&lab.server.url());
    assert!(complaint.contains("certificate"), "{complaint}");
    assert!(lab.server.front.requests().is_empty());
}

/// Every sync takes the server's write lock, and a web post that meets it fails.
#[test]
fn while_nothing_changes_a_node_looks_for_news_without_syncing() {
    let lab = Lab::start();
    let _live = lab.admin().posts_run(Order::shell("hold")).holding();
    let before = lab.server.front.requests().len();

    let requests = lab.wait_for("thirty requests", || {
        lab.server.front.requests().get(before..before + 30).map(<[_]>::to_vec)
    });
    let writes = requests.iter().filter(|request| request.starts_with("POST ")).count();
    assert!(writes <= 6, "{requests:#?}");
}

#[test]
fn a_run_is_found_after_the_server_has_folded_it_into_a_cluster() {
    let lab = Lab::start();
    lab.node().crash();
    let run = lab.admin().posts_run(Order::shell("echo found"));
    let many = (0..120).fold(ocx_tests::CheckIn::after(&lab.trunk), |check_in, number| {
        check_in.file(&format!("file-{number}"), &format!("{number}\n"))
    });
    lab.user("bob").commits(many);
    lab.node().start();

    assert_eq!(run.output(), "found\n");
    let clusters = "SELECT 1 FROM tagxref JOIN tag USING(tagid) WHERE tagname = 'cluster'";
    assert!(!lab.server.query(clusters).is_empty());
}

#[test]
fn ordinary_talk_is_read_without_a_sync_after_each_post() {
    let lab = Lab::start();
    lab.settle();
    let requests =
        |part: &str| lab.server.front.requests().iter().filter(|it| it.contains(part)).count();
    // A regular pull may come first, so it is enough that one post was read and then left.
    lab.wait_for("a post that brings no sync", || {
        let syncs = requests("/xfer");
        let post = lab.user("carol").posts("Just talking.");
        lab.wait_for("a look", || {
            (requests(&post.hash) > 0 || requests("/xfer") > syncs).then_some(())
        });
        let looks = requests("/timeline.rss");
        lab.wait_for("two more looks", || (requests("/timeline.rss") >= looks + 2).then_some(()));
        (requests("/xfer") == syncs).then_some(())
    });
}
