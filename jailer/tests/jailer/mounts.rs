//! What a jail sees of the file system.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::os::unix::net::UnixListener;

use ocx_protocol::wire::{Home, Jail, Reply};

use crate::lab::{Lab, NODE, assert_refused};

fn also_showing(lab: &Lab, paths: &[&str], script: &str) -> Jail {
    let mut jail = lab.jail(script);
    jail.read_only.splice(..0, paths.iter().map(|path| lab.path(path)));
    jail
}

#[test]
fn the_workspace_is_the_jail_users_inside_and_the_coordinators_outside() {
    let lab = Lab::new("");
    lab.file("@/work/run/given", "hello\n", NODE, 0o600);
    lab.directory("@/work/other", NODE, 0o755);
    let script =
        "cat given; stat -c %u:%g given; echo back >made; ls ..; probe write=/x write=/usr/x";
    let jail = Jail { uid: 33, gid: 44, ..lab.jail(script) };
    assert_eq!(lab.output(&jail), "hello\n33:44\nrun\nEROFS EROFS\n");
    let made = fs::metadata(lab.path("@/work/run/made")).unwrap();
    assert_eq!((made.uid(), made.gid(), made.mode() & 0o777), (NODE, NODE, 0o644));
}

#[test]
fn c_compiles_and_runs() {
    let lab = Lab::new("");
    let script =
        "echo 'int main(void) { return 7; }' >a.c; cc a.c && ./a.out; echo $? >/dev/stdout";
    assert_eq!(lab.output(&also_showing(&lab, &["/etc/alternatives"], script)), "7\n");
}

#[test]
fn trees_nest_in_any_order() {
    let lab = Lab::new("");
    lab.directory("@/work/run/fixed", NODE, 0o700);
    lab.directory("@/work/run/fixed/open", NODE, 0o700);
    let trees =
        [("@/work/run/fixed/open", true), ("@/work/run", true), ("@/work/run/fixed", false)];
    let mut trees = Vec::from(trees.map(|(path, writable)| lab.tree(path, path, writable)));
    trees.push(trees[0].clone());
    let jail = Jail { trees, ..lab.jail("probe write=x write=fixed/x write=fixed/open/x") };
    assert_eq!(lab.output(&jail), "ok EROFS ok\n");
}

#[test]
fn a_socket_in_a_read_only_tree_can_be_reached_at_another_path() {
    let lab = Lab::new("");
    lab.directory("@/work/.sockets", NODE, 0o700);
    lab.directory("@/work/.sockets/1", NODE, 0o700);
    let mut jail = lab.jail("read go; probe unix=/run/ocx/socket write=/run/ocx/x");
    jail.trees.push(lab.tree("@/work/.sockets/1", "/run/ocx", false));
    let running = lab.run(&jail);
    // Made while the jail runs, as by a coordinator that has restarted.
    let _server = UnixListener::bind(lab.path("@/work/.sockets/1/socket")).unwrap();
    lab.own("@/work/.sockets/1/socket", NODE, 0o600);
    assert_eq!(running.finish().0, "ok EROFS\n");
}

#[test]
fn a_tree_is_a_directory_of_the_coordinators_strictly_below_workspaces() {
    let lab = Lab::new("");
    lab.directory("@/work/roots", 0, 0o777);
    lab.directory("@/work/roots-group", NODE, 0o777);
    std::os::unix::fs::chown(lab.path("@/work/roots-group"), None, Some(0)).unwrap();
    lab.directory("@/workshop", NODE, 0o700);
    lab.file("@/work/file", "", NODE, 0o600);
    let with = |source| Jail { trees: vec![lab.tree(source, "/w", true)], ..lab.jail("") };
    for (source, words) in [
        ("@/work", "is not below"),
        ("@/workshop", "is not below"),
        ("@/work/roots", "owned by 0:0"),
        ("@/work/roots-group", "owned by 61234:0"),
        ("@/work/file", "not a directory"),
    ] {
        lab.refuses(&with(source), "trees[0]", words);
    }
    assert!(matches!(lab.check(&with("@/work/later/on")), Reply::Allowed { .. }));
    assert!(!fs::exists(lab.path("@/work/later")).unwrap(), "a Preflight makes nothing");
    assert_refused(&lab.try_run(&with("@/work/later/on")).err().unwrap(), "trees[0]", "not exist");
}

#[test]
fn read_only_paths_may_repeat_nest_or_be_missing() {
    let lab = Lab::new("");
    let paths = ["/usr/bin", "/usr", "/bin/sh", "@/shown/probe", "@/extra", "@/shown/absent/too"];
    let script = "probe read=/bin/sh read=@/extra write=@/shown/x";
    assert_eq!(lab.output(&also_showing(&lab, &paths, script)), "ok ENOENT EROFS\n");
}

#[test]
fn roots_links_are_followed_as_far_as_policy_allows() {
    let lab = Lab::new("");
    lab.directory("@/private", 0, 0o755);
    lab.file("@/private/resolv.conf", "listed\n", 0, 0o644);
    lab.link("@/extra", "private/resolv.conf", 0);
    assert_eq!(lab.output(&also_showing(&lab, &["@/extra"], "cat @/extra")), "listed\n");

    lab.directory("@/shown/v2", 0, 0o755);
    lab.file("@/shown/v2/tool", "v2\n", 0, 0o644);
    lab.link("@/shown/current", "../shown/v2", 0);
    let mut jail = also_showing(&lab, &["@/shown/current"], "cat @/shown/current/tool");
    assert_eq!(lab.output(&jail), "v2\n", "beneath a mount that shows the link");
    jail.read_only.pop();
    assert_eq!(lab.output(&jail), "v2\n", "on its own");

    lab.link("@/shown/by-the-root", &format!("{}@/shown/v2", "../".repeat(20)), 0);
    let jail = also_showing(&lab, &["@/shown/by-the-root"], "cat @/shown/by-the-root/tool");
    assert_eq!(lab.output(&jail), "v2\n");

    lab.link("@/shown/out", "../private", 0);
    lab.link("@/shown/loop", "loop", 0);
    for path in ["@/shown/out", "@/shown/loop"] {
        lab.refuses(&also_showing(&lab, &[path], ""), "read_only[0]", "leads out");
    }
    // Allowed, but the link that the jail sees would dangle: that is said, not passed over.
    lab.link("@/shown/etc", "/etc", 0);
    lab.fails(&also_showing(&lab, &["@/shown/etc"], ""), "symbolic link is in the way");
}

#[test]
fn files_are_read_only_wherever_they_lie() {
    let lab = Lab::new("");
    for at in ["/etc/passwd", "/etc/group", "/new/deep/file", "/tmp/file", "@/work/run/dir/file"] {
        let script = format!("cat {at}; probe write={at}");
        let jail = also_showing(&lab, &["/etc", "/etc/group"], &script);
        let jail = Jail { files: vec![lab.text(at, "mine ")], ..jail };
        assert_eq!(lab.output(&jail), "mine EROFS\n", "{at}");
    }
    assert_eq!(fs::metadata(lab.path("@/work/run/dir")).unwrap().uid(), NODE);
    assert_eq!(fs::read(lab.path("@/work/run/dir/file")).unwrap(), b"", "only a mount point");
    let with = |at| Jail { files: vec![lab.text(at, "")], ..lab.jail("") };
    lab.fails(&with("@/shown/absent"), "lies in a read-only mount");
    lab.fails(&with("/usr/bin"), "a directory is there");
    lab.fails(&with("@/shown/probe/x"), "a file is there");
}

#[test]
fn two_mounts_cannot_take_one_place() {
    let lab = Lab::new("");
    for second in ["/a", "/a/b"] {
        let files = vec![lab.text("/a", "1"), lab.text("/a-b", ""), lab.text(second, "2")];
        lab.refuses(&Jail { files, ..lab.jail("") }, "files[2]", "`files` takes");
    }
    lab.refuses(&Jail { tmp: Some("/usr".into()), ..lab.jail("") }, "tmp", "`read_only` takes");
}

#[test]
fn proc_dev_and_tmp_are_optional() {
    let lab = Lab::new("");
    let read_only = ["/usr", "/bin", "/lib", "/lib64"].map(String::from).into();
    let command = ["/bin/ls", "/"].map(String::from).into();
    let bare = Jail { read_only, command, cwd: "/".into(), ..Jail::default() };
    assert_eq!(lab.output(&bare).replace("lib64\n", ""), "bin\nlib\nusr\n");
    let names = "fd full null ptmx pts random shm stderr stdin stdout tty urandom zero\n";
    assert_eq!(lab.inside("cd /dev; echo *; probe write=/dev/x"), format!("{names}EROFS\n"));
}

#[test]
fn homes_can_be_copied_but_not_changed() {
    let lab =
        Lab::new("homes = ['@/root/.tool', '@/root/.json', '@/root/absent', '@/root/theirs']");
    lab.directory("@/root", 0, 0o700);
    lab.directory("@/root/.tool", 0, 0o700);
    lab.file("@/root/.tool/key", "key ", 0, 0o600);
    lab.file("@/root/.json", "json ", 0, 0o600);
    lab.file("@/root/theirs", "", NODE, 0o600);
    let _agent = UnixListener::bind(lab.path("@/root/.tool/agent")).unwrap();
    assert_eq!(lab.outside("probe unix=@/root/.tool/agent"), "ok\n");
    let home =
        |name: &str| Home { source: lab.path(&format!("@/root/{name}")), at: format!("/h/{name}") };
    let script = "cp -a /h/.tool /h/.json . && cat .tool/key .json && stat -c %u /h/.json
                  probe write=.json write=/h/.json write=/h/.tool/new unix=/h/.tool/agent";
    let jail = Jail { homes: vec![home(".tool"), home(".json")], ..lab.jail(script) };
    assert_eq!(lab.output(&jail), "key json 1000\nok EACCES EROFS EACCES\n");
    for (name, words) in
        [("absent", "not exist"), ("theirs", "of root's"), (".tool/key", "list it")]
    {
        lab.refuses(&Jail { homes: vec![home(name)], ..lab.jail("") }, "homes[0]", words);
    }
}

#[test]
fn no_mount_reaches_the_host_even_where_its_mounts_are_shared() {
    let mut lab = Lab::unstarted("");
    // Private first, so that the mounts are shared with nothing outside this namespace.
    lab.start(&["unshare", "-m", "--propagation=private", "unshare", "-m", "--propagation=shared"]);
    let table = format!("/proc/{}/mountinfo", lab.jailer.as_ref().unwrap().id());
    let before = fs::read_to_string(&table).unwrap();
    assert!(before.contains("shared:"));
    let files = vec![lab.text("@/work/run/file", ""), lab.text("@/shown/probe", "")];
    let script = "grep -cE 'shared:|master:' /proc/self/mountinfo; cat";
    let mut running = lab.run(&Jail { files, ..lab.jail(script) });
    assert_eq!(running.line(), "0");
    assert_eq!(fs::read_to_string(&table).unwrap(), before);
}

/// A jail whose root is `@/work/image`, which has a place for each of the usual mounts.
fn in_an_image(lab: &Lab, writable: bool, script: &str) -> Jail {
    let mut jail = lab.jail(script);
    jail.trees.push(lab.tree("@/work/image", "/", writable));
    jail
}

#[test]
fn a_tree_can_be_the_root_and_is_writable_only_if_asked() {
    let lab = Lab::new("");
    lab.directory("@/work/image", NODE, 0o755);
    lab.file("@/work/image/mark", "image\n", NODE, 0o600);
    lab.fails(&in_an_image(&lab, false, ""), "lies in a read-only mount");
    let script = "cat /mark; probe write=/mark write=/new write=in-workspace";
    assert_eq!(lab.output(&in_an_image(&lab, true, script)), "image\nok ok ok\n");
    assert_eq!(fs::metadata(lab.path("@/work/image/new")).unwrap().uid(), NODE);
    lab.file("@/work/image/mark", "image\n", NODE, 0o600);
    assert_eq!(lab.output(&in_an_image(&lab, false, script)), "image\nEROFS EROFS ok\n");
}

#[test]
fn no_link_in_a_root_is_followed_and_only_one_tree_is_the_root() {
    let lab = Lab::new("");
    for directory in ["@/work/image", "@/work/other"] {
        lab.directory(directory, NODE, 0o755);
    }
    for name in ["proc", "usr", "sys"] {
        let link = format!("@/work/image/{name}");
        let _ = fs::remove_dir_all(lab.path(&link));
        lab.link(&link, "@/work/other", NODE);
        lab.fails(&in_an_image(&lab, true, ""), "a symbolic link is in the way");
        fs::remove_file(lab.path(&link)).unwrap();
    }
    assert_eq!(fs::read_dir(lab.path("@/work/other")).unwrap().count(), 0);
    let mut jail = in_an_image(&lab, true, "echo ran");
    assert_eq!(lab.output(&jail), "ran\n");
    jail.trees.push(lab.tree("@/work/other", "/", true));
    lab.refuses(&jail, "trees[2]", "choose another place");
}
