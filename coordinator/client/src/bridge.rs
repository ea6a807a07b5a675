//! The helper inside a jail that joins ports of its loopback to the coordinator's sockets.
//!
//! `ocx2 bridge COMMAND...` opens the ports, leaves a process behind to serve each, and becomes the
//! command, which thus gets the jail's signals and gives its exit status. It has no rights that the
//! command lacks: every check is the coordinator's.

use std::ffi::OsString;
use std::io;
use std::net::{Ipv4Addr, TcpListener};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Command, ExitCode, Stdio};

use anyhow::{Context, Result, anyhow, bail, ensure};
use ocx_protocol::bridge::{COMPLAINT, ENDPOINTS, Endpoint, FAILED};

/// Plays the part that the arguments name; `None` if they are not the bridge's.
pub fn main() -> Option<ExitCode> {
    let arguments: Vec<OsString> = std::env::args_os().collect();
    let [ocx2, part, rest @ ..] = &arguments[..] else { return None };
    let done = match (part.to_str()?, rest) {
        ("bridge", [program, arguments @ ..]) => become_command(ocx2, program, arguments),
        // The command must not find a child that it never started, so this one leaves its own to init.
        ("bridge-detach", [socket]) => {
            Command::new(ocx2).arg("bridge-serve").arg(socket).spawn().map(drop).map_err(Into::into)
        }
        ("bridge-serve", [socket]) => serve(socket.as_ref()),
        _ => return None,
    };
    Some(done.map_or_else(
        |error| {
            eprintln!("{COMPLAINT}{error:#}");
            FAILED.into()
        },
        |()| ExitCode::SUCCESS,
    ))
}

fn become_command(ocx2: &OsString, name: &OsString, arguments: &[OsString]) -> Result<()> {
    let endpoints: Vec<Endpoint> =
        serde_json::from_str(&std::env::var(ENDPOINTS).context("only a node starts this")?)?;
    let program = which::which_in(name, std::env::var_os("PATH"), std::env::current_dir()?)
        .map_err(|_| anyhow!("cannot find the program {name:?}; check command, and PATH in env"))?;
    let mut command = Command::new(program);
    command.arg0(name).args(arguments).env_remove(ENDPOINTS);
    for Endpoint { socket, port, variables, path } in endpoints {
        let listener =
            TcpListener::bind((Ipv4Addr::LOCALHOST, port)).context("cannot listen on loopback")?;
        let address = format!("http://{}{path}", listener.local_addr()?);
        command.envs(variables.iter().map(|name| (name, &address)));
        // Pipes that nobody reads, since a jail need not have /dev/null.
        let mut server = Command::new(ocx2);
        server
            .arg("bridge-detach")
            .arg(socket)
            .env_clear()
            .process_group(0)
            .stdin(OwnedFd::from(listener));
        let status = server
            .stdout(Stdio::piped())
            .stderr(Stdio::piped())
            .spawn()
            .and_then(|mut it| it.wait());
        ensure!(
            status.context("cannot start its server")?.success(),
            "cannot start its server; raise limits.pids"
        );
    }
    bail!("cannot start {name:?}: {}", command.exec())
}

/// Serves the listener on standard input until the jail ends. One thread, to spare `limits.pids`.
fn serve(socket: &Path) -> Result<()> {
    let listener = TcpListener::from(io::stdin().as_fd().try_clone_to_owned()?);
    listener.set_nonblocking(true)?;
    tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(async {
        let listener = tokio::net::TcpListener::from_std(listener)?;
        loop {
            let Ok((mut inside, _)) = listener.accept().await else {
                tokio::time::sleep(std::time::Duration::from_millis(100)).await;
                continue;
            };
            let outside = crate::sockets::connect_for_runtime(socket);
            tokio::spawn(async move {
                inside.set_nodelay(true)?;
                tokio::io::copy_bidirectional(&mut inside, &mut outside?).await
            });
        }
    })
}
