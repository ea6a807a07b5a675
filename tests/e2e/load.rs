//! Floods and large files. `--nocapture` shows the figures.

use std::fs::{self, File};
use std::io::{self, Read};
use std::sync::mpsc;
use std::time::Instant;

use ocx_tests::{Artifact, CheckIn, End, Lab, Mishap, Order};

/// `bob` may push, and neither start nor stop. The session makes each of his replies need a receipt.
#[test]
fn an_admins_stop_goes_ahead_of_a_flood_of_two_thousand_posts() {
    let lab = Lab::start();
    let front = &lab.server.front;
    let order = Order::session("trap 'mark asked; exit' TERM; hold");
    let run = lab.admin().posts_run(order.with("process.hears", ["alice"].as_slice())).holding();
    let asked = run.workspace().join("asked.mark");
    let flood = (0..2000).map(|number| match number % 2 {
        0 => Artifact::reply(&run.post, "bob", &format!("{number}. {}", Order::stop(run.id()))),
        _ => Artifact::thread("bob", &format!("{number}. {}", Order::shell("true"))),
    });
    // So that one poll finds it all, with the stop last.
    front.misbehave(Mishap::Stall, "HTTP/", usize::MAX);
    lab.user("bob").push(&flood.collect::<Vec<_>>());
    let stop = lab.admin().posts_stop(&run);
    let earlier = front.requests().len();
    front.behave();
    lab.wait_for("the poll", || (front.requests().len() > earlier).then_some(()));
    let polled = Instant::now();
    lab.wait_for("SIGTERM", || asked.exists().then_some(()));
    let took = polled.elapsed();

    assert_eq!(run.wait_for_end(), End::Stopped("ada".into()));
    let requests = front.requests().split_off(earlier);
    let before = requests.iter().position(|line| line.contains(&stop.hash)).unwrap();
    println!("SIGTERM came {took:.2?} after the poll; {before} requests came before its receipt");
    assert!(before < 60, "{:?}", &requests[..before]);
    lab.settle();
    let mut answers = lab.server.posts();
    answers.retain(|post| post.sender == "lab-1" && post.text.contains("bob"));
    assert!(answers.len() <= 10, "{} answers", answers.len());
}

#[test]
#[ignore = "TAKES MINUTES, SO IT RUNS ONLY ON DEMAND: tests/run --ignored --nocapture load::"]
fn a_file_of_300_mb_passes_with_the_coordinator_under_64_mib() {
    let lab = Lab::start();
    let size = || Order::shell("cat large | wc -c").in_checkout_of("trunk");
    assert_eq!(lab.admin().posts_run(size()).output(), "0\n");
    let tree = lab.dir().join("tree");
    fs::create_dir(&tree).unwrap();
    let mut noise = File::open("/dev/urandom").unwrap().take(300_000_000);
    io::copy(&mut noise, &mut File::create(tree.join("large")).unwrap()).unwrap();
    let repository = lab.server.repository();
    lab.server.front.close();
    for arguments in [
        &["open", "--force", repository.to_str().unwrap(), "trunk"][..],
        &["add", "large"],
        &["commit", "--no-warnings", "-m", "Large"],
    ] {
        lab.server.command_line(&tree, arguments);
    }
    let run = lab.admin().posts_run(size());
    lab.server.front.open();

    let began = Instant::now();
    while !run.has("ended") && began.elapsed().as_secs() < 1200 {
        std::thread::sleep(std::time::Duration::from_secs(1));
    }
    assert_eq!(run.output(), "300000000\n");
    let peak = lab.node().process().peak_memory();
    println!("the coordinator's peak memory: {peak} KiB; the run took {:.0?}", began.elapsed());
    assert!(peak < 64 << 10);
}

/// The stops are posted once the node has begun to fetch the files, and it never gets the last.
#[test]
fn stops_do_not_wait_for_the_files_of_a_large_push() {
    let lab = Lab::start();
    let front = &lab.server.front;
    let admin = lab.admin();
    let runs = [(); 3].map(|()| admin.posts_run(Order::shell("hold")).holding());
    let check_in = (0..1600).fold(CheckIn::after(&lab.trunk), |check_in, number| {
        check_in.file(&number.to_string(), &format!("one of many: {number}\n"))
    });
    let artifacts = check_in.into_artifacts("bob");
    let last = artifacts[..1600].iter().map(Artifact::hash).max().unwrap();
    let (tell, has_begun) = mpsc::channel();
    let (posted, wait) = mpsc::channel::<()>();
    front.rewrite(move |reply| {
        if reply.matches("one of many").count() > 200 && tell.send(()).is_ok() {
            let _ = wait.recv();
        }
        reply.to_owned()
    });
    front.misbehave(Mishap::Stall, &format!("gimme {last}"), usize::MAX);
    lab.user("bob").push(&artifacts);
    lab.wait_for("the fetch to begin", || has_begun.try_recv().ok());
    let later = admin.posts_run(Order::shell("echo in its turn"));
    admin.posts_stop(&runs[0]);
    admin.replies(&runs[1].post, "@lab-1 stop");
    admin.posts(format!("@lab-1 stop {:.12}", runs[2].id()));
    drop(posted);

    for run in &runs {
        assert_eq!(run.wait_for_end(), End::Stopped("ada".into()));
    }
    assert!(later.answers().is_empty());
    front.behave();
    assert_eq!(later.output(), "in its turn\n");
}
