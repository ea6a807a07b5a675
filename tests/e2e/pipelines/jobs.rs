//! What a job has: its tree, variables, network, caches, and the files of the jobs that it needs.

use ocx_tests::{Lab, Upstream};

use super::*;

#[test]
fn it_starts_in_its_tree_with_its_variables_and_nothing_in_them_is_expanded() {
    let lab = lab();
    let file = r#"[job.test]
        matrix.V = ["$(touch run) $$run$$"]
        env.E = "$$root$$"
        run = [
            'echo "$PWD $HOME $USER $CI $LANG $OCX_BRANCH ${OCX_TAG-none} $E"; ls -A; echo kept > /tmp/t',
            'echo "$OCX_JOB" >&2; echo "$V" $OCX_CHECKIN; cat /tmp/t; ls',
            "false | true",
            "echo not reached",
        ]"#;
    let checkin = commit(&lab, after(&lab.trunk, file).branch("a;b"), "failed");

    let value = "$(touch run) $$run$$";
    let first =
        "/workspace/src/demo /workspace/home builder true C.UTF-8 a;b none $$root$$\nocx.toml";
    let log = format!("{first}\ntest (V={value})\n{value} {checkin}\nkept\nocx.toml\n");
    assert_eq!(log_of(&lab, "test"), log);
}

#[test]
fn only_fetch_has_the_network_unless_the_job_asks() {
    let registry = Upstream::saying("fetched\n");
    let host = registry.host();
    let lab =
        start(with_ci(Lab::setup().user("builder", &format!("allow_hosts = [{host:?}]")), ""));
    let get = format!("'curl -s http://{host}/ || echo offline'");
    let file =
        format!("[job.a]\nfetch = {get}\nrun = {get}\n[job.b]\nnetwork = true\nrun = {get}\n");
    commit(&lab, after(&lab.trunk, &file), "passed");

    assert_eq!([log_of(&lab, "a"), log_of(&lab, "b")], ["fetched\noffline\n", "fetched\n"]);

    let unlisted = Upstream::saying("unlisted\n");
    let file = format!(
        "[job.c]\nfetch = 'no_proxy= NO_PROXY= curl -sSf http://{}/'\nrun = 'true'\n",
        unlisted.host()
    );
    commit(&lab, after(&lab.trunk, &file).branch("denied"), "failed");
    post_saying(&lab, &format!("the proxy denied these hosts. {}", unlisted.host()));
}

#[test]
fn caches_are_saved_on_the_listed_branches_for_each_job() {
    let lab = start(with_ci(Lab::setup().user("builder", "cache_branches = ['trunk']"), ""));
    let file = "[defaults]\ncache = ['build', '~/.cache/x']\nkeep = ['build/n']
        run = 'cat build/n ~/.cache/x/n || :; rm -r build; mkdir build; echo $OCX_JOB$(cat n) | tee build/n > ~/.cache/x/n'
        [job.a]\n[job.b]\n";
    let first = commit(&lab, after(&lab.trunk, file).file("n", "1"), "passed");
    commit(&lab, after(&first, file).file("n", "2").branch("other"), "passed");
    assert_eq!([log_of(&lab, "a"), log_of(&lab, "b")], ["a1\na1\n", "b1\nb1\n"]);
    commit(&lab, after(&first, file).file("n", "3"), "passed");
    assert_eq!(log_of(&lab, "a"), "a1\na1\n");

    let run = runs_of(&lab, "a").pop().unwrap();
    let kept =
        lab.node().state.join("runs").join(run["id"].as_str().unwrap()).join("files/build/n");
    assert_eq!(std::fs::read_to_string(kept).unwrap(), "a3\n");
}

#[test]
fn a_job_gets_what_those_it_needs_have_kept_even_if_nothing_changed_for_them() {
    let lab = lab();
    let file = "[job.test]\nneeds = ['build']\nrun = 'for t in $OCX_NEEDS/build/*/out/tool; do echo $t $($t); done'
        [job.build]\nmatrix.CC = ['a', 'b/c']\npaths = ['src']\nkeep = ['out']
        run = 'mkdir out; echo echo $CC > out/tool; chmod +x out/tool'\n";
    let first = commit(&lab, after(&lab.trunk, file), "passed");
    commit(&lab, after(&first, file).file("other", ""), "passed");

    let needs = "/workspace/needs/build";
    assert_eq!(
        log_of(&lab, "test"),
        format!("{needs}/CC=a/out/tool a\n{needs}/CC=b%2Fc/out/tool b/c\n")
    );
}

#[test]
fn history_gives_a_clone_and_a_timeout_fails_the_commit() {
    let lab = lab();
    let fossil = ocx_tests::fossil();
    let prefix = ocx_tests::fossil_prefix();
    if !prefix.starts_with("/usr") {
        lab.node().edit_config("trusted =", &format!("read_only = [{prefix:?}]\ntrusted ="));
        lab.node().operator(&["reload"]);
    }
    let file = format!(
        "[job.log]\nhistory = true\nrun = '{} timeline -t ci -F %c'\n[job.slow]\ntimeout = '1s'\nrun = 'sleep 600'\n",
        fossil.display()
    );
    commit(&lab, after(&lab.trunk, &file), "failed");

    assert!(log_of(&lab, "log").contains("initial empty check-in"), "{}", log_of(&lab, "log"));
    post_saying(&lab, "reached the timeout of 1.0 s");
}

#[test]
fn a_link_in_place_of_the_tree_or_a_cache_leads_the_node_nowhere() {
    let lab = start(with_ci(Lab::setup().user("builder", "cache_branches = ['*']"), ""));
    let private = lab.node().state.join("private/demo/c");
    std::fs::create_dir_all(&private).unwrap();
    std::fs::write(private.join("key"), "the node's").unwrap();
    let outside = lab.node().state.join("private");
    let file = format!(
        "[defaults]\nrun = 'cd /workspace; mv src old; ln -s {} src'
         [job.cached]\ncache = ['c']\n[job.kept]\nkeep = ['**']\n",
        outside.display()
    );
    commit(&lab, after(&lab.trunk, &file), "failed");
    post_saying(&lab, "the tree is no longer a directory");
    post_saying(&lab, "1 of 2 jobs passed");

    assert!(private.join("key").exists());
    let mut copies = ocx_tests::files_below(&lab.node().state);
    copies.retain(|path| path.ends_with("key"));
    assert_eq!(copies, [private.join("key")]);
}

#[test]
fn only_the_main_branchs_file_sets_schedules() {
    let lab = lab();
    let file = "[job.test]\nrun = 'true'\n[job.nightly]\nschedule = '0 3 * * *'\nrun = 'true'\n";
    let checkin = commit(&lab, after(&lab.trunk, file), "passed");
    commit(&lab, after(&checkin, &file.replace("0 3", "0 4")).branch("other"), "passed");
    assert!(runs_of(&lab, "nightly").is_empty());
    lab.node().crash();
    lab.node().execute_in_store("UPDATE watch_look SET looked = looked - 3 * 86400000");
    lab.node().start();
    settle(&lab);

    let nightly = runs_of(&lab, "nightly");
    assert_eq!(nightly.len(), 1);
    assert_eq!(nightly[0]["objective"], format!("nightly (trunk at {checkin:.12})"));
    assert_eq!(runs_of(&lab, "test").len(), 2);
}
