//! A node with many workers. They are played, so the figures are the node's own.

use std::thread::{self, sleep};
use std::time::{Duration, Instant};

use ocx_tests::pool::{Mood, Played, Pooled, Spec};
use ocx_tests::{CheckIn, json};

use crate::options::scaled;
use crate::probe::{memory, moment, processor_time};
use crate::project::{Arrivals, PASSED};
use crate::table::{Samples, at_most, grow, millis, timed};

/// As often as a real worker reports, each sends this much of its log: 10 kB a second.
const EVERY: Duration = Duration::from_millis(400);
const PIECE: usize = 4000;
/// The jobs move from step to step meanwhile, which changes the board.
const STEPS: u32 = 4;

pub fn stream() {
    let mut all = Vec::new();
    grow(scaled(20), |count| {
        let figures = measure(count, Duration::from_secs(scaled(20).into()));
        all.push((figures[0].1, figures[1].1));
        figures
    });
    let [(_, with_few), (peak, with_many)] = all[..] else { unreachable!() };
    at_most("the coordinator's peak, with the most workers", peak, "MiB", 100.0);
    // One write of the board more or less makes a tenth of difference.
    at_most("requests to Fossil, with ten times the workers", with_many / with_few, "times", 1.25);
}

fn measure(count: u32, time: Duration) -> Vec<(&'static str, f64)> {
    let pooled = Pooled::start(|setup| {
        // Otherwise the commit would quicken the polls, for a part of the time that differs by size.
        let setup = setup.table("project.demo", "poll = '1s'\nfast_poll = '1s'");
        setup.table("pool.arm", &format!("max_jobs = {count}"))
    });
    let lab = &pooled.lab;
    let pid = pooled.lab.node().pid();
    let mut arrivals = Arrivals::at(lab);
    let steps = ["true"; STEPS as usize];
    let jobs = String::from_iter((0..count).map(|number| format!("[job.test-{number}]\n")));
    let file = format!("[defaults]\npool = 'arm'\nrun = {steps:?}\n{jobs}");
    pooled.arm.be(Mood::Idle);
    lab.user("alice").commits(CheckIn::after(&lab.trunk).file("ocx.toml", &file));
    moment("the jobs", || pooled.arm.jobs().len() == count as usize);

    let relay = pooled.relay.address.to_string();
    let node = pooled.listens_at().to_string();
    let specs = Vec::from_iter(pooled.arm.jobs().iter().map(|it| it.replacing(&relay, &node)));
    let start = timed(|| drop(all_at_once(&specs, prepare)));
    let requests = || lab.server.front.requests().len();
    let asked = requests();
    let used = processor_time(pid);
    let began = Instant::now();
    let waits = Samples(all_at_once(&specs, |spec| print(spec, time)).concat());
    let asked = requests() - asked;
    let used = processor_time(pid) - used;
    let time = began.elapsed();
    let end = json!({"turn": STEPS, "end": {"reason": "exited", "exit": 0}});
    all_at_once(&specs, |spec| assert_eq!(Played::claim(spec).report(end.clone()), "done"));
    arrivals.wait_for_text(PASSED);
    vec![
        ("the coordinator's peak, MiB", memory(pid, "VmHWM")),
        ("requests to Fossil, a second", asked as f64 / time.as_secs_f64()),
        ("the coordinator, % of a core", used / millis(time) * 100.0),
        ("to claim a job and get its tree, ms each", start / f64::from(count)),
        ("a piece of log and a report, ms", waits.median()),
    ]
}

fn all_at_once<T: Send>(specs: &[Spec], play: impl Fn(&Spec) -> T + Sync) -> Vec<T> {
    thread::scope(|scope| {
        let threads = Vec::from_iter(specs.iter().map(|spec| scope.spawn(|| play(spec))));
        threads.into_iter().map(|thread| thread.join().unwrap()).collect()
    })
}

fn prepare(spec: &Spec) {
    let mut worker = Played::claim(spec);
    assert!(worker.ask(&json!("job"))["job"].is_object());
    worker.inputs();
}

/// Goes through the steps in `time`. Gives each wait for the node.
fn print(spec: &Spec, time: Duration) -> Vec<f64> {
    let piece = format!("{:79}\n", "compiling").repeat(PIECE / 80);
    let mut waits = Vec::new();
    sleep(EVERY.mul_f64(fastrand::f64()));
    let mut worker = Played::claim(spec);
    let began = Instant::now();
    let mut sent = 0;
    for turn in 1..=STEPS {
        while began.elapsed() < time * turn / STEPS {
            waits.push(timed(|| {
                sent = worker.log(sent, piece.as_bytes())["logged"].as_u64().unwrap();
                assert_eq!(worker.report(json!({"turn": turn})), "done");
            }));
            sleep(EVERY);
        }
    }
    waits
}
