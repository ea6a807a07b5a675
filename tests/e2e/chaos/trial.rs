//! One run of the chaos: what is posted, and what may come of it.

use fastrand::Rng;
use ocx_tests::{Artifact, End, Lab, Order, Run, Witness};

use crate::crashes::with_login_and_home;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Kind {
    /// Prints a line, and exits with this code.
    Exits(u8),
    /// Gets its stop soon after it was posted, in whichever phase it is then.
    StoppedEarly,
    /// Gets its stop once its process runs.
    StoppedLate,
    /// Hears this many posts, each in a process of its own, and has then had all its turns.
    Session(usize),
    /// Hears this many posts in one process, and exits.
    Listener(usize),
}

pub struct Trial<'lab> {
    pub run: Run<'lab>,
    lab: &'lab Lab,
    kind: Kind,
    /// The hashes of the stop or the replies that it has been sent.
    follow_ups: Vec<String>,
}

impl<'lab> Trial<'lab> {
    pub fn post(lab: &'lab Lab, rng: &mut Rng) -> Self {
        let posts = rng.usize(1..=3);
        let kind = match rng.u8(..10) {
            0..5 => Kind::Exits(rng.u8(..3)),
            5 => Kind::StoppedEarly,
            6 => Kind::StoppedLate,
            7..9 => Kind::Session(posts),
            _ => Kind::Listener(posts),
        };
        let tell = |what: &str| format!("echo \"$OCX_RUN {what}\" > {}", Witness::PATH);
        let ran = tell("ran");
        let nap = format!("sleep 0.{}", rng.u8(..4));
        // A line of input is {"post": "HASH", ...
        let heard = format!("post=${{line#*: \\\"}}; {}", tell("${post%%\\\"*}"));
        let order = match kind {
            Kind::Exits(code) => Order::shell(&format!("{ran}; {nap}; echo done; exit {code}")),
            Kind::StoppedEarly | Kind::StoppedLate => {
                Order::shell(&format!("{ran}; setsid sleep 600 & sleep 600"))
            }
            Kind::Session(posts) => Order::session(&format!(
                "read -r run; if read -r line; then {heard}; else {ran}; fi; {nap}; echo done"
            ))
            .with("limits.max_turns", posts + 1),
            Kind::Listener(posts) => Order::session(&format!(
                "{ran}; read -r run; for n in $(seq {posts}); do read -r line; {heard}; done"
            ))
            .with("process.deliveries", "input"),
        };
        let order = order.with("sandbox.ends_with_node", rng.bool());
        let order = if rng.u8(..3) == 0 { with_login_and_home(lab, order) } else { order };
        let post = lab.user("alice").pushes(&Artifact::thread("alice", &order.to_string()));
        Self { run: lab.run(post), lab, kind, follow_ups: Vec::new() }
    }

    /// Sends the next stop or reply, if it is due one.
    pub fn follow_up(&mut self, witnessed: &[String]) {
        let has_run = || witnessed.iter().any(|line| line.starts_with(self.run.id()));
        let sent = self.follow_ups.len();
        let stop = Order::stop(self.run.id());
        let text = match self.kind {
            Kind::StoppedEarly if sent == 0 => stop.to_string(),
            Kind::StoppedLate if sent == 0 && has_run() => stop.to_string(),
            Kind::Session(posts) | Kind::Listener(posts) if sent < posts => format!("Post {sent}."),
            _ => return,
        };
        let reply = Artifact::reply(&self.run.post, "alice", &text);
        self.lab.user("alice").push(std::slice::from_ref(&reply));
        self.follow_ups.push(reply.hash());
    }

    /// Checks its thread against what its processes told the witness. Says how it went, in words.
    pub fn judge(&self, witnessed: &[String]) -> String {
        let Self { run, kind, .. } = self;
        let told = witnessed.iter().filter_map(|line| line.strip_prefix(run.id()));
        let told: Vec<_> = told.map(str::trim).collect();
        let end = run.wait_for_end();
        let about = format!("{kind:?} {} ended {end:?}, and told {told:?}", run.id());

        let is_stopped = matches!(kind, Kind::StoppedEarly | Kind::StoppedLate);
        let posts = self.follow_ups.iter().filter(|_| !is_stopped);
        let whole: Vec<_> = ["ran"].into_iter().chain(posts.map(String::as_str)).collect();
        let mut rest = whole.iter();
        let each_once_in_order = told.iter().all(|line| rest.any(|next| next == line));
        assert!(each_once_in_order, "{about}");
        assert!(told.is_empty() || run.has("started"), "{about}");
        run.assert_well_told();

        let name = format!("{kind:?}");
        let missed = whole.len() - told.len();
        let how = match (kind, &end) {
            (Kind::Exits(code), End::Exited(exit)) if i64::from(*code) == *exit && missed == 0 => {
                assert_eq!(run.stdout(), "done\n", "{about}");
                "exited"
            }
            (Kind::Listener(_), End::Exited(0)) if missed == 0 => "exited",
            (Kind::StoppedEarly, End::Stopped(_)) if told.is_empty() => "stopped before it ran",
            (_, End::Stopped(_)) if is_stopped => "stopped",
            (Kind::Session(_), End::Budget(limit)) if limit == "max_turns" => {
                let lost = run.remarks().iter().filter(|it| it.text.contains("was lost")).count();
                assert!(missed <= lost, "{about}, with {lost} turns said to be lost");
                if lost == 0 { "had every turn" } else { "went on after a lost turn" }
            }
            (_, End::Lost(_)) if !matches!(kind, Kind::Session(_)) => "lost",
            _ => panic!("{about}"),
        };
        format!("{}: {how}", name.split('(').next().unwrap())
    }
}
