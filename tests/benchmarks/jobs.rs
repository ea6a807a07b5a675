//! What a job's tree costs, in a large repository and in a matrix.

use std::cell::Cell;
use std::fs::{self, File};
use std::os::unix::fs::{PermissionsExt, chown};
use std::path::{Path, PathBuf};
use std::process::Command;

use nix::mount::{MntFlags, umount2};
use nix::sys::statvfs::statvfs;
use nix::unistd::syncfs;
use ocx_tests::{CheckIn, Lab, fossil, succeed, with_mounts_of_its_own};

use crate::options::{in_own_session, scaled};
use crate::probe::moment;
use crate::project::{
    Arrivals, PASSED, add_tree, after_a_commit, start_with_board, tree_after, with_ci,
};
use crate::table::{Samples, compare, interleave, timed};

const MIB: f64 = 1_048_576.0;

/// Jobs that say when they have begun, and then wait so that they can be measured.
fn waiting_jobs(count: usize) -> String {
    let values = Vec::from_iter((0..count).map(|it| it.to_string()));
    format!("[job.test]\nmatrix.N = {values:?}\nrun = 'mkfifo ~/go; : < ~/go'\n")
}

/// A node, and the tip of its project's trunk.
struct Checked<'a> {
    lab: &'a Lab,
    tip: String,
}

impl<'a> Checked<'a> {
    fn new(lab: &'a Lab) -> Self {
        Self { lab, tip: lab.trunk.clone() }
    }

    /// The milliseconds from the poll that finds a commit of `tree` until its `count` jobs have all
    /// begun. `meanwhile` is given their workspaces.
    fn time_to_start(
        &mut self,
        tree: fn(&str) -> CheckIn,
        count: usize,
        meanwhile: impl FnOnce(&[PathBuf]),
    ) -> f64 {
        let jobs = self.lab.node().root().join("builder/jobs");
        let all = || fs::read_dir(&jobs).into_iter().flatten().flatten().map(|it| it.path());
        let old = Vec::from_iter(all());
        let mut arrivals = Arrivals::at(self.lab);
        let begun =
            || Vec::from_iter(all().filter(|it| !old.contains(it) && it.join("home/go").exists()));
        let next = |tip: &str| tree(tip).file("ocx.toml", &waiting_jobs(count));
        let time = after_a_commit(self.lab, &mut self.tip, next, |_| {
            moment("the jobs", || begun().len() == count)
        });
        let workspaces = begun();
        meanwhile(&workspaces);
        workspaces.iter().for_each(|it| fs::write(it.join("home/go"), "").unwrap());
        arrivals.wait_for_text(PASSED);
        time
    }

    /// Runs `fossil open` on the tip in a new directory below `parent`, and gives the milliseconds.
    fn check_out(&self, parent: &Path) -> (f64, PathBuf) {
        let copy = self.lab.dir().join("copy.fossil");
        fs::copy(self.lab.server.repository(), &copy).unwrap();
        let directory = tempfile::tempdir_in(parent).unwrap().keep();
        let mut open = in_own_session(fossil());
        open.args(["open", "--nosync"]).arg(&copy).arg(&self.tip).current_dir(&directory);
        open.env("FOSSIL_HOME", self.lab.dir()).env("USER", "alice");
        let time = timed(|| drop(succeed(&mut open)));
        fs::remove_file(copy).unwrap();
        (time, directory)
    }
}

pub fn size() {
    let labs = [scaled(600), 6].map(|mebibytes| {
        let mut lab = with_ci().start_all_but_nodes();
        add_tree(&mut lab);
        add_ballast(&mut lab, mebibytes);
        start_with_board(&lab);
        lab
    });
    let size_of = |lab: &Lab| fs::metadata(lab.server.repository()).unwrap().len() as f64 / MIB;
    compare("the repositories", "MiB", &labs.each_ref().map(|it| Samples(vec![size_of(it)])), None);
    let [mut large, mut small] = labs.each_ref().map(Checked::new);
    let workspace = Cell::new(0.0);
    let on_large = || large.time_to_start(tree_after, 1, |it| workspace.set(disk_of(&it[0])));
    let times = interleave(scaled(20), on_large, || small.time_to_start(tree_after, 1, |_| ()));
    compare("poll to the job's start", "ms", &times, Some(1.5));
    let (_, checkout) = small.check_out(small.lab.dir());
    let disks = [workspace.get(), disk_of(&checkout)].map(|it| Samples(vec![it]));
    compare("its workspace in the large one, and a checkout", "MiB", &disks, Some(1.0));
}

/// Commits files that hardly compress, and are in no later tree, until the repository has this size.
fn add_ballast(lab: &mut Lab, mebibytes: u32) {
    let mut random = fastrand::Rng::with_seed(3);
    while fs::metadata(lab.server.repository()).unwrap().len() < u64::from(mebibytes) << 20 {
        let check_in = (0..20).fold(CheckIn::after(&lab.trunk), |check_in, _| {
            let text = String::from_iter((0..64 << 10).map(|_| random.char('!'..='~')));
            check_in.file(&format!("old/{:x}", random.u64(..)), &text)
        });
        lab.trunk = lab.user("alice").commits(check_in);
    }
    add_tree(lab);
}

fn disk_of(path: &Path) -> f64 {
    let said = succeed(Command::new("du").args(["-s", "-B1"]).arg(path));
    said.split('\t').next().unwrap().parse::<f64>().unwrap() / MIB
}

pub fn matrix() {
    for (name, shares, target) in [("with shared blocks", 1, 3.0), ("without", 0, 10.0)] {
        with_mounts_of_its_own(|| {
            let mut lab = with_ci().node("max_processes = 10").start_all_but_nodes();
            add_tree(&mut lab);
            let disk = Xfs::for_state_of(&lab, shares);
            start_with_board(&lab);
            let [disks, times] = ten_trees(&lab, &disk);
            compare(&format!("disk, {name}"), "MiB", &disks, Some(target));
            compare(&format!("time, {name}"), "ms", &times, Some(target));
        });
    }
}

/// The disk and the time by which ten jobs with the tree pass ten without, beside a checkout's.
fn ten_trees(lab: &Lab, disk: &Xfs) -> [[Samples; 2]; 2] {
    let mut node = Checked::new(lab);
    let mut costs = <[[Samples; 2]; 2]>::default();
    for round in 0..=scaled(10) {
        let [bare, full] = [CheckIn::after, tree_after].map(|tree| {
            let before = disk.used();
            let mut after = 0.0;
            let time = node.time_to_start(tree, 10, |_| after = disk.used());
            [after - before, time]
        });
        let before = disk.used();
        let (time, _) = node.check_out(&disk.0);
        let checkout = [disk.used() - before, time];
        if round == 0 {
            continue;
        }
        for (index, [ours, peer]) in costs.iter_mut().enumerate() {
            ours.0.push(full[index] - bare[index]);
            peer.0.push(checkout[index]);
        }
    }
    costs
}

/// A file system in a file of the lab's, which holds the node's state.
struct Xfs(PathBuf);

impl Xfs {
    fn for_state_of(lab: &Lab, shares: u8) -> Self {
        let image = lab.dir().join("xfs.img");
        let node = lab.node();
        File::create_new(&image).unwrap().set_len(4 << 30).unwrap();
        succeed(
            Command::new("/sbin/mkfs.xfs")
                .args(["-q", "-m", &format!("reflink={shares}")])
                .arg(&image),
        );
        node.jailer.stop();
        succeed(Command::new("mount").args(["-o", "loop"]).arg(image).arg(&node.state));
        chown(&node.state, Some(node.uid), Some(node.uid)).unwrap();
        fs::set_permissions(&node.state, PermissionsExt::from_mode(0o700)).unwrap();
        node.jailer.start();
        Self(node.state.clone())
    }

    /// The MiB in use. Only the file system itself counts a shared block once.
    fn used(&self) -> f64 {
        syncfs(File::open(&self.0).unwrap()).unwrap();
        let disk = statvfs(&self.0).unwrap();
        ((disk.blocks() - disk.blocks_free()) * disk.fragment_size()) as f64 / MIB
    }
}

impl Drop for Xfs {
    fn drop(&mut self) {
        let _ = umount2(&self.0, MntFlags::MNT_DETACH);
    }
}
