//! What passes on the host as an ordinary user passes in a jail.

use ocx_protocol::wire::Jail;

use crate::lab::{Lab, NODE, skip};

#[test]
fn low_ports_are_open_only_on_a_private_network() {
    let mut lab = Lab::unstarted("network = true");
    lab.start(&["unshare", "--net"]);
    assert_eq!(lab.inside("probe low-port"), "ok\n");
    let script = "cat /proc/sys/net/ipv4/ip_unprivileged_port_start";
    assert_eq!(lab.output(&Jail { network: true, ..lab.jail(script) }), "1024\n");
}

#[test]
fn localhost_resolves_for_a_program_that_asks_only_for_configured_families() {
    let lab = Lab::new("");
    let files = vec![lab.text("/etc/hosts", "127.0.0.1 localhost\n")];
    assert_eq!(lab.output(&Jail { files, ..lab.jail("probe resolve=localhost") }), "ok\n");
    assert_eq!(lab.outside("unshare --net probe resolve=localhost"), "ENOENT\n");
}

#[test]
fn an_ordinary_user_is_refused_other_ids_as_on_the_host() {
    let lab = Lab::new("");
    let script = "touch f; probe chown=0 chgrp=0 chown=1000 chgrp=1000";
    assert_eq!(lab.inside(script), "EPERM EPERM ok ok\n");
    assert_ne!(lab.inside("probe become=5"), "ok\n");
    if lab.outside("command -v fakeroot-sysv").is_empty() {
        return skip("fakeroot in a jail: it is not installed");
    }
    let mut jail = lab.jail("fakeroot-sysv sh -c 'chown 3:4 f && stat -c %u:%g f'");
    jail.read_only.push("/etc".into());
    assert_eq!(lab.output(&jail), "3:4\n");
}

#[test]
fn root_may_pretend_to_give_files_away_and_to_become_another() {
    let lab = Lab::new("");
    lab.outside("cd @/shown; tar cf other.tar --owner=:33 --group=:44 probe");
    let script = "tar xf @/shown/other.tar && touch f && probe chown=5 chgrp=5 become=5
                  stat -c %u:%g probe f; setpriv --reuid=5 --regid=5 --groups=6 id -u";
    let jail = Jail { uid: 0, gid: 0, ..lab.jail(script) };
    assert_eq!(lab.output(&jail), "ok ok ok\n0:0\n0:0\n0\n");
    assert_eq!(lab.outside("stat -c %u @/work/run/probe"), format!("{NODE}\n"));
}

#[test]
fn groupadd_does_without_the_kernels_audit() {
    let lab = Lab::new("");
    lab.directory("@/work/run/etc", NODE, 0o755);
    lab.file("@/work/run/etc/group", "", NODE, 0o644);
    let mut jail =
        Jail { uid: 0, gid: 0, ..lab.jail("/usr/sbin/groupadd -g 7 new; cat /etc/group") };
    jail.trees.push(lab.tree("@/work/run/etc", "/etc", true));
    assert_eq!(lab.output(&jail), "new:x:7:\n");
}

#[test]
fn the_processors_are_described_and_nothing_else_of_the_hosts_sys() {
    let lab = Lab::new("");
    let script = "lscpu --parse=cpu,core,socket,node; nproc";
    assert_eq!(lab.inside(script), lab.outside(script));
    let script =
        "echo /sys/* /sys/devices/*; grep -c ' /sys/devices/system sysfs ro,' /proc/mounts";
    assert_eq!(lab.inside(script), "/sys/devices /sys/devices/system\n1\n");
    let files = vec![lab.text("/sys", "its own")];
    assert_eq!(lab.output(&Jail { files, ..lab.jail("cat /sys") }), "its own");
}
