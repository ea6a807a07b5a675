//! What a process has in an image, and that it can change none of it for another.

use ocx_tests::{Image, Layer, Registry, Upstream, json};

use super::*;
use crate::pipelines::{self, after, commit, log_of, with_ci};
use crate::tunnels::with_names;

fn with_variables() -> Image {
    Image::busybox().with("Env", ["PATH=/opt/bin:/bin", "A=image", "B=image", "HOME=/root"]).gzip(
        Layer::default().file("opt/bin/tool", 0o755, "#!/bin/sh\necho tool\n").text("data", "1\n"),
    )
}

#[test]
fn a_run_has_the_image_as_its_root_with_its_variables_and_users() {
    let registry = Registry::plain();
    let digest = registry.push("small:1", &with_variables());
    let lab = allowing(&registry.host()).start();
    let image = registry.reference("small:1");

    let script = "tool; echo $A $B; id -u; test -e /usr/bin/env || echo no host";
    let order = in_image(&image, script).with("process.env.B", "run");
    let run = lab.admin().posts_run(order.with("sandbox.uid", 1234));
    assert_eq!(run.output(), "tool\nimage run\n1234\nno host\n");
    assert_eq!(run.value("image"), registry.reference(&format!("small@{digest}")));
    assert_holds(&notes(&run), &["small:1", &digest]);
    assert_eq!(lab.admin().posts_run(Order::shell("ls /usr/bin/env")).output(), "/usr/bin/env\n");

    let script = "grep -c :$(id -u): /etc/passwd; whoami; grep -c ^app: /etc/passwd";
    for (uid, name) in [(1234, "app"), (4321, "builder")] {
        let run = lab.admin().posts_run(in_image(&image, script).with("sandbox.uid", uid));
        assert_eq!(run.output(), format!("1\n{name}\n1\n"));
    }
}

#[test]
fn a_job_runs_in_each_image_of_its_matrix_as_that_images_user() {
    let registry = Registry::plain();
    let digest = registry.push("as-root:1", &with_variables());
    registry.push("as-app:1", &with_variables().with("User", "app"));
    let lab = pipelines::start(with_ci(allowing(&registry.host()), ""));
    let [root, app] = ["as-root:1", "as-app:1"].map(|name| registry.reference(name));
    let file = format!(
        "[job.test]\nmatrix.image = ['{root}', '{app}']\nenv.B = 'job'
         run = 'tool; echo $(id -u):$(id -g) $A $B $HOME; ls; touch made ~/made'"
    );
    let checkin = commit(&lab, after(&lab.trunk, &file), "passed");

    let runs = pipelines::runs_of(&lab, "test");
    let log = |run: &Value| lab.node().operator(&["logs", run["id"].as_str().unwrap()]);
    let logs: Vec<_> = runs.iter().map(log).collect();
    for ids in ["0:0", "1234:2345"] {
        let wanted = format!("tool\n{ids} image job /workspace/home\nocx.toml\n");
        assert!(logs.iter().any(|log| log.ends_with(&wanted)), "{logs:?}");
    }
    assert_holds(&check_of(&lab, &checkin, "passed"), &[&digest]);

    let file = format!("[job.alone]\nimage = '{root}'\nrun = ['false | true', 'echo not reached']");
    commit(&lab, after(&checkin, &file), "failed");
    assert!(!log_of(&lab, "alone").contains("not reached"));
}

#[test]
fn no_run_changes_what_another_sees() {
    let registry = Registry::plain();
    registry.push("small:1", &with_variables());
    let lab = allowing(&registry.host()).start();
    let image = registry.reference("small:1");
    let look = "find / -xdev | grep -v $(dirname $HOME) | sort | xargs stat -c '%n %a' | md5sum
                cat /data; ls /etc /tmp";
    lab.node().operator(&["images", "pull", &image]);
    let tree = umoci::describe(&trees(&lab)[0]);
    let before = output(&lab, &image, look);

    // Each change works in the workspace, which is the control.
    let change = r#"
        mkdir etc; echo 1 > data; cat /etc/own; touch /cache/own /tmp/own
        for change in 'echo 2 > data' 'touch new' 'touch etc/new' 'chmod 600 data' 'rm data'; do
          (eval "$change") && ! (cd /; eval "$change") 2>/dev/null || echo "$change"
        done
        mount -o remount,rw / 2>/dev/null && echo remounted
        ln /data linked 2>/dev/null && echo linked
        hold"#;
    let order = in_image(&image, change)
        .with("sandbox.uid", 0)
        .with("sandbox.files", json!([{"at": "/etc/own", "text": "own\n"}]));
    let changer = lab.admin().posts_run(crate::builds::with_cache(order)).holding();
    assert_eq!(output(&lab, &image, look), before);
    changer.release();
    assert_eq!(changer.output(), "own\n");
    assert_eq!(umoci::describe(&trees(&lab)[0]), tree);
}

#[test]
fn the_proxy_tunnels_services_and_ocx2_work_without_a_c_library() {
    with_names("a.test", || {
        let [web, unlisted, model] = ["web\n", "no\n", "model\n"].map(Upstream::saying);
        let registry = Registry::plain();
        registry.push("small:1", &Image::busybox());
        registry.push("empty:1", &Image::scratch().gzip(Layer::default().text("note", "")));
        let named = format!("a.test:{}", web.port);
        let service =
            format!("url = 'http://{}'\nheader = 'x-key'\nkey_file = 'key'", model.host());
        let lab = allowing(&registry.host())
            .user("builder", &format!("allow_hosts = {}", json!([named, web.host()])))
            .table("project.demo.user.builder.service.model", &service)
            .start();
        lab.node().private_file("key", "stand-in-key\n");

        let script = format!(
            "ls /lib /lib64 /usr/lib 2>/dev/null
             wget -qO- http://{named}/proxy
             wget -qO- http://{}/ 2>&1 | grep -o 403
             printf 'GET /tunnel HTTP/1.0\\r\\n\\r\\n' | nc a.test {} | tail -1
             wget -Y off -qO- $BASE/ask
             ocx2 post 'By the path.' >/dev/null",
            unlisted.host(),
            web.port,
        );
        let order = in_image(&registry.reference("small:1"), &script)
            .with("sandbox.network", json!({"allow": [named]}))
            .with("process.services", json!({"model": "BASE"}))
            .with("process.posts", true);
        let run = lab.admin().posts_run(&order);
        assert_eq!(run.output(), "web\n403\nweb\nmodel\n");
        assert!(unlisted.requests().is_empty());
        assert_holds(&model.requests()[0], &["stand-in-key"]);
        assert_eq!(run.relayed()[0].text, "By the path.");

        let order = order
            .with("sandbox.image", registry.reference("empty:1"))
            .with("process.command", ["$$release$$/ocx2", "post", "From nothing."]);
        let run = lab.admin().posts_run(order);
        run.output();
        assert_eq!(run.relayed()[0].text, "From nothing.");
    });
}
