//! An agent's check has no more network than the agent, on the node and in a pool.

use ocx_tests::{Image, Layer, Order, Registry, RegistryFront, Upstream};

use super::*;

/// Has an agent with this `network` commit `file` on a new branch, and gives the check-in.
fn agent_commits(lab: &Lab, network: Value, branch: &str, file: &str) -> String {
    let script = format!(
        "printf %s \"$FILE\" >ocx.toml; fossil add ocx.toml; fossil commit -m CI --branch {branch}"
    );
    let order = Order::shell(&script).in_checkout_of("trunk").with("process.user", "claude-1");
    let order = order.with("process.env.FILE", file).with("sandbox.network", network);
    let printed = lab.admin().posts_run(order).output();
    printed.split_once("New_Version: ").unwrap().1.lines().next().unwrap().to_owned()
}

#[test]
fn its_steps_setup_and_image_reach_only_what_the_agent_could() {
    let [near, far] = [Upstream::saying("near\n"), Upstream::saying("far\n")];
    let registry = Registry::plain();
    let front = RegistryFront::of(&registry);
    for name in ["known:1", "chosen:1"] {
        registry.push(name, &Image::busybox().gzip(Layer::default().text("name", name)));
    }
    let pooled = Pooled::start(|setup| {
        let agent = format!("push_branches = ['agent-*']\nallow_hosts = [{:?}]", near.host());
        let images = format!("images = [{:?}]", front.reference("*"));
        setup.network().user("builder", &images).user("claude-1", &agent)
    });
    let lab = &pooled.lab;
    let probe = |get: &str| {
        let each =
            [&near, &far].map(|server| format!("{get} http://{}/ || echo no", server.host()));
        format!("({}) 2>/dev/null", each.join("; "))
    };
    let steps = |pools: &str| {
        let probe = probe("curl -sf");
        format!(
            "[job.steps]\nmatrix.pool = {pools}\nnetwork = true\nfetch = '{probe}'\nrun = '{probe}'\n"
        )
    };
    let prepared = |job: &str| {
        let image = front.reference("known:1");
        let probe = probe("busybox wget -qO-");
        format!(
            "[job.{job}]\nimage = '{image}'\nsetup = ': {job}; {probe} >/got'\nrun = 'cat /got'\n"
        )
    };
    let printed = |job: &str| {
        let log = log_of(lab, job);
        Vec::from_iter(log.lines().filter(|line| !line.starts_with("[ocx]"))).join(" ")
    };

    // The control: a person's check-in has all of its user's network.
    ended(lab, &push(lab, "person", &(steps("['local']") + &prepared("warm"))), "passed");
    assert_eq!([printed("steps (pool=local)"), printed("warm")], ["near far near far", "near far"]);
    let connections = [near.connections(), far.connections()];

    let pull =
        format!("[job.pull]\nimage = '{}'\nrun = 'cat /name'\n", front.reference("chosen:1"));
    let file = steps("['local', 'arm']") + &prepared("warm") + &prepared("cold");
    let offline = agent_commits(lab, json!(false), "agent-offline", &(file.clone() + &pull));
    let check = ended(lab, &offline, "failed");
    let approve = format!("@lab-1 approve {offline:.12}");
    for name in ["steps (pool=local)", "steps (pool=arm)"] {
        assert_eq!(printed(name), "no no no no");
        assert_holds(&job(&check, name)["notes"], &["no more network", &approve]);
    }
    assert_eq!([printed("warm"), printed("cold")], ["near far", "no no"]);
    assert_holds(&job(&check, "pull")["why"], &["not on this host", &approve]);
    assert_eq!([near.connections(), far.connections()], connections);
    assert_eq!(front.requests_for("chosen"), 0);

    let listed = agent_commits(lab, json!({"allow": [near.host()]}), "agent-listed", &file);
    ended(lab, &listed, "passed");
    for name in ["steps (pool=local)", "steps (pool=arm)"] {
        assert_eq!(printed(name), "near no near no");
    }
    assert_eq!(printed("cold"), "near no");
    assert_eq!(far.connections(), connections[1]);

    // What was built with less network serves nobody who has more.
    ended(lab, &push(lab, "later", &prepared("cold")), "passed");
    assert_eq!(printed("cold"), "near far");

    assert!(ask(lab, "alice", None, &approve).starts_with("**Passed**"));
    assert_eq!(printed("pull"), "chosen:1");
}
