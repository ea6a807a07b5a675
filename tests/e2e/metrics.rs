//! `/metrics` and `/health`, and the opening and closing of the node's ports.

use std::fs;
use std::net::{TcpListener, TcpStream};

use nix::sys::signal::Signal;
use ocx_tests::{End, Lab, Order, Site, Value, json};

fn lab_with_metrics() -> (Lab, Site) {
    let site = Site::reserve();
    (Lab::setup().table("metrics", &site.listen()).node("max_processes = 1").start(), site)
}

#[track_caller]
pub fn wait_for_sample(lab: &Lab, site: &Site, sample: &str) {
    lab.wait_for(sample, || site.get("/metrics").text.lines().any(|it| it == sample).then_some(()));
}

fn wait_for_health(lab: &Lab, site: &Site, status: u16) -> Value {
    let ask = || Some(site.get("/health")).filter(|reply| reply.status == status);
    serde_json::from_str(&lab.wait_for("another health", ask).text).unwrap()
}

#[test]
fn metrics_follow_runs_and_no_run_adds_a_series() {
    let (lab, site) = lab_with_metrics();
    let series = || {
        let text = site.get("/metrics").text;
        let mut names: Vec<_> = text.lines().filter_map(|it| it.rsplit_once(' ')).collect();
        names.sort();
        names.into_iter().map(|(name, _)| name.to_owned()).collect::<Vec<_>>()
    };
    let at_first = series();

    let first = lab.admin().posts_run(Order::shell("hold").in_checkout_of("dev")).holding();
    let second = lab.admin().posts_run(Order::shell("exit 3"));
    wait_for_sample(&lab, &site, r#"ocx_runs{project="demo",phase="queued"} 1"#);
    wait_for_sample(&lab, &site, r#"ocx_runs{project="demo",phase="running"} 1"#);
    wait_for_sample(&lab, &site, "ocx_places_taken 1");
    first.release();
    assert_eq!(second.wait_for_end(), End::Exited(3));
    lab.admin().posts_run(Order::shell("").with("process.user", "nobody")).assert_refused(&[]);

    for (result, count) in [("passed", 1), ("failed", 1), ("refused", 1), ("lost", 0)] {
        let labels = format!(r#"project="demo",trigger="",result="{result}""#);
        wait_for_sample(&lab, &site, &format!("ocx_runs_ended_total{{{labels}}} {count}"));
    }
    wait_for_sample(&lab, &site, r#"ocx_run_duration_seconds_count{project="demo",trigger=""} 2"#);
    assert_eq!(series(), at_first);
    assert_eq!(site.get("/").status, 404);
    assert_eq!(site.send("POST", "/metrics", &[], "").status, 405);
}

#[test]
fn health_names_a_trouble_for_as_long_as_it_lasts() {
    let (lab, site) = lab_with_metrics();
    lab.node().operator(&["drain"]);
    let well = json!({"healthy": true, "draining": true, "troubles": []});
    assert_eq!(wait_for_health(&lab, &site, 200), well);

    lab.server.stop();
    let health = wait_for_health(&lab, &site, 503);
    assert!(health["troubles"][0].as_str().unwrap().contains(&lab.server.url()), "{health}");
    wait_for_sample(&lab, &site, "ocx_healthy 0");

    lab.server.start();
    assert_eq!(wait_for_health(&lab, &site, 200), well);
}

#[test]
fn a_port_that_is_taken_stops_the_start() {
    let taken = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = taken.local_addr().unwrap();
    let setup = Lab::setup().table("metrics", &format!("listen = \"{address}\""));
    let lab = setup.start_all_but_nodes();
    lab.node().spawn();

    assert_eq!(lab.node().wait_for_exit().code(), Some(1));
    let log = lab.node().log();
    assert!(log.contains(&format!("metrics.listen: cannot listen on {address}")), "{log}");
}

#[test]
fn a_reload_opens_moves_and_closes_ports_or_changes_nothing() {
    let lab = Lab::start();
    let first = Site::reserve();
    let second = Site::reserve();
    let plain = fs::read_to_string(&lab.node().config).unwrap();
    let configure = |more: String| fs::write(&lab.node().config, format!("{plain}{more}")).unwrap();
    let wait_until_closed =
        |site: &Site| lab.wait_for("a closed port", || TcpStream::connect(site.address()).err());

    configure(format!("[metrics]\n{}", first.listen()));
    lab.node().operator(&["reload"]);
    assert_eq!(first.get("/metrics").status, 200);

    let taken = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = taken.local_addr().unwrap();
    configure(format!("[web]\n{}\n[metrics]\nlisten = \"{address}\"", second.listen()));
    lab.node().signal(Signal::SIGHUP);
    lab.node().wait_for_complaint_about("metrics.listen");
    wait_until_closed(&second);
    assert_eq!(first.get("/metrics").status, 200);

    configure(format!("[web]\n{}", first.listen()));
    lab.node().signal(Signal::SIGHUP);
    lab.node().wait_for_complaint_about("a restart is needed");
    assert_eq!(first.get("/metrics").status, 200);

    configure(format!("[metrics]\n{}", second.listen()));
    lab.node().operator(&["reload"]);
    wait_until_closed(&first);
    assert_eq!(second.get("/metrics").status, 200);

    configure(String::new());
    lab.node().operator(&["reload"]);
    wait_until_closed(&second);
}
