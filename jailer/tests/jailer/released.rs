//! Each release's policy, and a request as its coordinator sent it, from `tests/released/`.
//!
//! Every packet is spelled out in bytes, since today's wire types are what is on trial.

use std::fs;
use std::io::{self, BufRead, BufReader};
use std::os::fd::AsRawFd;
use std::path::Path;

use crate::lab::Lab;

/// The frozen policies' `coordinator_user`.
const NODE: u32 = 60_600;
/// The frozen files name paths below `/srv`. The script has `$*`, since a lab replaces each `@`.
const AT_SRV: [&str; 6] =
    ["unshare", "--mount", "sh", "-c", r#"mount -n --bind "$0" /srv && exec $*"#, "@"];

const ALLOWED: [u8; 4] = [0; 4];
const STARTED: [u8; 4] = [4, 0, 0, 0];
const TERMINATE: [u8; 4] = [0; 4];
const EXITED_WITH_7: [u8; 13] = [5, 0, 0, 0, 0, 0, 0, 0, 7, 0, 0, 0, 0];

#[test]
fn a_released_request_is_answered_as_before_under_the_released_policy() {
    let all = fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/../tests/released")).unwrap();
    let releases: Vec<_> = all.map(|it| it.unwrap().path()).filter(|it| it.is_dir()).collect();
    assert!(!releases.is_empty());
    releases.iter().for_each(|release| replay(release));
}

fn replay(release: &Path) {
    let run = fs::read(release.join("request.bin")).unwrap();
    let text = String::from_utf8_lossy(&run);
    let id = &text.split_once("/work/builder/").unwrap().1[..64];
    let workspace = format!("@/lab-1/state/work/builder/{id}");
    let mut lab = Lab::unstarted("");
    lab.file("@/policy.toml", &fs::read_to_string(release.join("jailer.toml")).unwrap(), 0, 0o644);
    lab.directory("@/bin", 0, 0o755);
    for directory in ["@/lab-1/state/work", "@/lab-1/state/work/builder", &workspace] {
        lab.directory(directory, NODE, 0o700);
    }
    lab.start(&AT_SRV);

    let mut check = run.clone();
    check[4] = 0;
    let client = lab.connect_as(NODE).unwrap();
    client.send(&check, &[]);
    assert_eq!(client.packet(), ALLOWED, "{}", lab.log());

    let ((input, _stdin), (stdout, output)) = (io::pipe().unwrap(), io::pipe().unwrap());
    let client = lab.connect_as(NODE).unwrap();
    client.send(&run, &[input.as_raw_fd(), output.as_raw_fd(), output.as_raw_fd()]);
    drop(output);
    assert_eq!(client.packet(), STARTED, "{}", lab.log());
    // The pipe stays open, as a coordinator's does: the shell may yet report that `cat` was ended.
    assert_eq!(BufReader::new(&stdout).lines().next().unwrap().unwrap(), "builder hello");
    client.send(&TERMINATE, &[]);
    assert_eq!(client.packet(), EXITED_WITH_7, "{}", lab.log());
    assert_eq!(fs::read_to_string(lab.path(&workspace) + "/said").unwrap(), "builder hello\n");
}
