//! The store of images as its operator meets it: the cap, `ocx-node images` and `doctor`.

use std::os::unix::process::CommandExt;
use std::process::Command;

use ocx_tests::{Daemon, Image, Layer, Registry, RegistryFront, Said};

use super::*;
use crate::doctor::{assert_line, doctor};

/// The last part of each listed image's name, sorted, with a `*` for one in use.
fn names(lab: &Lab) -> String {
    let name = |image: &Value| {
        let name = image["name"].as_str().unwrap().rsplit('/').next().unwrap();
        format!("{name:.1}{}", if image["in_use"] == true { "*" } else { "" })
    };
    let mut names: Vec<_> = listed(lab).iter().map(name).collect();
    names.sort();
    names.join(" ")
}

#[track_caller]
fn wait_for_names(lab: &Lab, wanted: &str) {
    lab.wait_for(&format!("the images {wanted}"), || (names(lab) == wanted).then_some(()));
}

#[test]
fn the_least_recently_used_go_past_the_cap_and_never_one_in_use() {
    let registry = Registry::plain();
    let [a, b, c, d] = ["a:1", "b:1", "c:1", "d:1"].map(|name| {
        let ballast = Layer::default().file("ballast", 0o644, vec![1; 6 << 20]).text("name", name);
        registry.push(name, &Image::busybox().zstd(ballast));
        registry.reference(name)
    });
    // Each takes about 8 MiB, so three fit.
    let lab = allowing(&registry.host()).table("images", "max_size = '28MiB'").start();
    let oldest = lab.admin().posts_run(in_image(&a, "hold; cat /name")).holding();
    for image in [&b, &c, &b] {
        output(&lab, image, "true");
    }
    wait_for_names(&lab, "a* b c");

    output(&lab, &d, "true");
    wait_for_names(&lab, "a* b d");
    lab.node().operator(&["images", "prune"]);
    assert_eq!(names(&lab), "a*");
    oldest.release();
    assert_eq!(oldest.output(), "a:1");
    prune_all(&lab);
}

#[test]
fn an_image_stays_in_use_by_a_process_that_outlives_the_node() {
    let registry = Registry::plain();
    registry.push("a:1", &Image::busybox());
    let lab = allowing(&registry.host()).start();
    let order = in_image(&registry.reference("a:1"), "hold; ls /etc/group");
    let run = lab.admin().posts_run(order.with("sandbox.ends_with_node", false)).holding();
    lab.node().crash();
    lab.node().start();

    lab.node().operator(&["images", "prune"]);
    assert_eq!(names(&lab), "a*");
    run.release();
    assert_eq!(run.output(), "/etc/group\n");
    prune_all(&lab);
}

#[test]
fn a_pull_shows_its_progress_on_a_terminal() {
    let registry = Registry::plain();
    let front = RegistryFront::of(&registry);
    let image = Image::busybox();
    registry.push("small:1", &image);
    front.stall(&image.top_layer());
    let lab = Lab::start();
    let node = lab.node();
    let name = front.reference("small:1");
    let release = node.release.display();
    let config = node.config.display();
    let line = format!("stty cols 200; {release}/ocx-node --config {config} images pull {name}");
    let mut script = Command::new("script");
    script.args(["-qfc", &line, "/dev/null"]).env_clear().env("TERM", "xterm").current_dir("/");
    let terminal = Daemon::new(lab.dir().join("terminal"));
    terminal.spawn(script.env("PATH", "/usr/bin:/bin").uid(node.uid).gid(node.uid));

    terminal.wait_until_it_prints(&format!("downloading {name}"));
    terminal.wait_until_it_prints("KiB");
    front.behave();
    lab.wait_for("the pull's end", || terminal.log().contains("1 image, ").then_some(()));
}

#[test]
fn an_operator_pulls_ahead_lists_and_has_the_needs_checked() {
    let registry = Registry::plain();
    let digest = registry.push("small:1", &Image::busybox());
    let lab = allowing(&registry.host()).start();
    let image = registry.reference("small:1");
    let pull = |image: &str| Said::by(&mut lab.node().operator_command(&["images", "pull", image]));

    pull(&registry.reference("small:2")).assert_failed(&["manifest unknown"]);
    pull(&image).assert_succeeded(&[&digest[7..19]]);
    let [one] = &listed(&lab)[..] else { panic!("{:?}", listed(&lab)) };
    assert_eq!(one["digest"], digest);
    assert!((1 << 20..4 << 20).contains(&one["bytes"].as_u64().unwrap()), "{one}");
    assert_holds(&lab.node().operator(&["images"]), &[&registry.reference("small"), "MiB"]);
    registry.stop();
    assert_eq!(output(&lab, &image, "echo ran"), "ran\n");

    let said = doctor(&lab);
    assert_line(&said, "ok    skopeo", &[]);
    assert_line(&said, "ok    image in a jail", &[]);
    let without = Said::by(lab.node().command(0).env("PATH", "/nonexistent").arg("doctor"));
    assert_line(&without, "FAIL  skopeo", &["skopeo"]);
}
