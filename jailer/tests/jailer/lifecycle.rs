//! How a jail starts and ends.

use std::io::{ErrorKind, Write};
use std::net::{TcpListener, TcpStream};
use std::os::fd::AsRawFd;

use nix::sys::signal::Signal::{SIGCONT, SIGKILL, SIGSTOP};
use nix::sys::signal::kill;
use nix::sys::socket::{setsockopt, sockopt};
use nix::unistd::Pid;
use ocx_protocol::wire::{Jail, Limit, Limits, Reply, Signal, Status};

use crate::lab::{Lab, NODE, Running, children, ended, status, until};

/// Starts a command that ignores SIGTERM, and returns a test of whether it is still alive.
fn stubborn(lab: &Lab) -> (Running, impl Fn() -> bool + use<>) {
    let mut running = lab.run(&lab.jail("trap '' TERM; echo up; exec sleep 600"));
    assert_eq!(running.line(), "up");
    let command = children(children(lab.supervisors()[0])[0])[0];
    let id = status(command, "Uid");
    assert!(id.is_some());
    (running, move || status(command, "Uid") == id)
}

#[test]
fn the_commands_own_status_is_reported() {
    let lab = Lab::new("");
    for (script, status) in [
        ("exit 0", Status::Exited(0)),
        ("exit 137", Status::Exited(137)),
        ("kill -SEGV $$", Status::Signaled(libc::SIGSEGV)),
        ("kill -PIPE $$", Status::Signaled(libc::SIGPIPE)),
        ("kill -40 $$", Status::Signaled(40)),
        ("kill -KILL 1; kill -STOP 1; kill -TERM 1; exit 3", Status::Exited(3)),
    ] {
        assert_eq!(lab.run(&lab.jail(script)).finish().1, ended(status), "{script}");
    }
}

#[test]
fn signals_start_out_unblocked_and_default() {
    let mut lab = Lab::unstarted("");
    lab.start(&["env", "--ignore-signal", "--block-signal"]);
    let command = ["grep", "-E", "^Sig(Blk|Ign)", "/proc/self/status"].map(String::from).into();
    let none = "SigBlk:\t0000000000000000\nSigIgn:\t0000000000000000\n";
    assert_eq!(lab.output(&Jail { command, ..lab.jail("") }), none);
}

#[test]
fn only_the_command_holds_its_pipes() {
    let lab = Lab::new("");
    let script = "read line; echo got $line; exec <&- >&- 2>&-; exec sleep 600";
    let mut running = lab.run(&lab.jail(script));
    writeln!(running.stdin, "this").unwrap();
    assert_eq!((running.line(), running.line()), ("got this".into(), String::new()));
    until("its input is closed", || {
        writeln!(running.stdin).is_err_and(|error| error.kind() == ErrorKind::BrokenPipe)
    });
}

#[test]
fn terminate_reaches_the_command() {
    let lab = Lab::new("");
    let mut polite = lab.run(&lab.jail("trap 'echo bye; exit 5' TERM; sleep 600 & echo up; wait"));
    assert_eq!(polite.line(), "up");
    polite.client.signal(Signal::Terminate);
    assert_eq!(polite.finish(), ("bye\n".into(), ended(Status::Exited(5))));

    // Those that arrive after the end must not cost the client its reply.
    let plain = lab.run(&lab.jail("exec sleep 600"));
    (0..50).for_each(|_| plain.client.signal(Signal::Terminate));
    assert_eq!(plain.finish().1, ended(Status::Signaled(libc::SIGTERM)));
}

/// The command dies of SIGTERM at once, and a daemon that it has started takes its time.
const WITH_A_DAEMON: &str = r#"setsid sh -c 'trap "sleep 0.3; echo tidied; exit" TERM
                                             echo up; while :; do :; done' &
                               exec sleep 600"#;

#[test]
fn every_process_gets_sigterm_and_time_to_act_on_it() {
    let lab = Lab::new("");
    let status = Status::Signaled(libc::SIGTERM);
    let mut stopped = lab.run(&lab.jail(WITH_A_DAEMON));
    assert_eq!(stopped.line(), "up");
    stopped.client.signal(Signal::Terminate);
    assert_eq!(stopped.finish(), ("tidied\n".into(), ended(status)));

    let limits = Limits { seconds: Some(3), ..Limits::default() };
    let late = lab.run(&Jail { limits, ..lab.jail(WITH_A_DAEMON) }).finish();
    assert_eq!(late, ("up\ntidied\n".into(), Reply::Ended { status, limit: Some(Limit::Seconds) }));
}

#[test]
fn a_child_that_outlives_a_terminated_command_is_killed_unasked() {
    let lab = Lab::new("");
    let script = r#"sh -c 'trap "" TERM; echo up; exec sleep 600' & exec sleep 600"#;
    let mut running = lab.run(&lab.jail(script));
    assert_eq!(running.line(), "up");
    running.client.signal(Signal::Terminate);
    assert_eq!(running.finish().1, ended(Status::Signaled(libc::SIGTERM)));
}

#[test]
fn kill_ends_what_terminate_cannot() {
    let lab = Lab::new("");
    let (running, alive) = stubborn(&lab);
    running.client.signal(Signal::Terminate);
    assert!(alive());
    running.client.signal(Signal::Kill);
    assert_eq!(running.finish().1, ended(Status::Signaled(libc::SIGKILL)));
    assert!(!alive());
}

#[test]
fn nonsense_in_place_of_a_signal_ends_the_jail() {
    let lab = Lab::new("");
    let (running, alive) = stubborn(&lab);
    running.client.send(b"nonsense", &[]);
    assert_eq!(running.finish().1, ended(Status::Signaled(libc::SIGKILL)));
    assert!(!alive());
}

#[test]
fn a_jail_dies_with_its_connection() {
    let lab = Lab::new("");
    let (running, alive) = stubborn(&lab);
    drop(running.client);
    until("the jail and its supervisor are gone", || !alive() && lab.supervisors().is_empty());
}

#[test]
fn a_jail_dies_with_its_supervisor_and_frees_its_slot() {
    let lab = Lab::new("max_jails = 1");
    let (running, alive) = stubborn(&lab);
    kill(Pid::from_raw(lab.supervisors()[0].cast_signed()), SIGKILL).unwrap();
    assert_eq!(running.client.reply(), None);
    until("the jail is gone", || !alive());
    assert_eq!(lab.inside("echo next"), "next\n");
}

#[test]
fn a_jail_ends_at_its_deadline_or_the_policys() {
    let usual = Lab::new("");
    let hasty = Lab::new("max_seconds = 3");
    let lasting = |lab: &Lab, seconds| Jail {
        limits: Limits { seconds, ..Limits::default() },
        ..lab.jail("trap '' TERM; sleep 600")
    };
    let end = Reply::Ended { status: Status::Signaled(libc::SIGKILL), limit: Some(Limit::Seconds) };
    for running in [usual.run(&lasting(&usual, Some(3))), hasty.run(&lasting(&hasty, None))] {
        assert_eq!(running.finish().1, end);
    }
    assert!(matches!(usual.check(&lasting(&usual, Some(25 * 60 * 60))), Reply::Allowed { .. }));
    for seconds in [0, 4, u64::MAX] {
        hasty.refuses(&lasting(&hasty, Some(seconds)), "limits.seconds", "max_seconds");
    }
}

#[test]
fn a_socket_that_lingers_cannot_hold_a_jail_past_its_deadline() {
    let mut lab = Lab::unstarted("max_seconds = 4");
    lab.start(&["env", "--ignore-signal", "--block-signal"]);
    let deaf = TcpListener::bind("127.0.0.1:0").unwrap();
    let mut full = TcpStream::connect(deaf.local_addr().unwrap()).unwrap();
    full.set_nonblocking(true).unwrap();
    while full.write(&[0; 1 << 16]).is_ok() {}
    setsockopt(&full, sockopt::Linger, &libc::linger { l_onoff: 1, l_linger: 600 }).unwrap();

    let mut running = lab.run(&lab.jail("trap '' TERM; echo up; exec sleep 600"));
    assert_eq!(running.line(), "up");
    // Stopped meanwhile, the supervisor is the last to hold the socket.
    let supervisor = Pid::from_raw(lab.supervisors()[0].cast_signed());
    kill(supervisor, SIGSTOP).unwrap();
    let terminate = bincode::serde::encode_to_vec(Signal::Terminate, bincode::config::legacy());
    running.client.send(&terminate.unwrap(), &[full.as_raw_fd()]);
    drop(full);
    kill(supervisor, SIGCONT).unwrap();
    until("the supervisor is gone", || lab.supervisors().is_empty());
    assert_eq!(running.line(), "", "the command has gone too");
}

#[test]
fn past_max_jails_a_run_is_busy_and_a_check_is_answered() {
    let lab = Lab::new("max_jails = 2");
    let jail = lab.jail("cat");
    let _first = lab.run(&jail);
    let mut second = lab.run(&jail);
    for _ in 0..10 {
        assert_eq!(lab.try_run(&jail).err(), Some(Reply::Busy));
        assert!(matches!(lab.check(&jail), Reply::Allowed { .. }));
        second.finish();
        second = lab.run(&jail); // the slot is free as soon as Ended has come
    }
}

#[test]
fn a_command_that_cannot_start_says_what_to_do() {
    let lab = Lab::new("");
    lab.file("@/work/run/plain", "", NODE, 0o644);
    lab.inside("echo '#!/absent' >script; echo echo >text; chmod 755 script text");
    let running = |program: &str| Jail { command: vec![program.into()], ..lab.jail("") };
    for (program, words) in [
        ("absent", "\"absent\": not found on PATH \"@/shown:/usr/bin:/bin\""),
        ("/absent", "not found in the jail"),
        ("./plain", "make it an executable file"),
        ("./script", "interpreter or loader"),
        ("./text", "#! line"),
    ] {
        lab.fails(&running(program), words);
    }
    lab.fails(&Jail { env: vec![], ..running("true") }, "env has no PATH");
    lab.fails(&Jail { cwd: "/absent".into(), ..running("true") }, "cwd \"/absent\": No such file");

    lab.file("@/work/run/true", "", NODE, 0o644);
    let env = vec![lab.path("PATH=/absent:@/work/run:/bin")];
    assert_eq!(lab.output(&Jail { env, ..running("true") }), "", "the search goes on");
}
