//! What an operator should know about a valid policy on this host. Nothing here guards a jail.

use std::path::Path;

use crate::error::show;
use crate::host::Host;
use crate::log::log;
use crate::policy::Policy;
use crate::{sources, sys};

/// Directories below these hold the host's processes, devices and services' sockets.
const LIVE: [&str; 3] = ["/proc", "/dev", "/run"];
/// As a whole, these hold such things too.
const SHARED: [&str; 4] = ["/sys", "/tmp", "/var", "/var/tmp"];
const SECRETS: [&str; 4] = ["/etc/shadow", "/etc/ssh", "/etc/ssl/private", "/root/.ssh"];
/// Capabilities that reach beyond a jail's own files and processes.
const POWERFUL: [&str; 5] =
    ["CAP_SYS_ADMIN", "CAP_SYS_MODULE", "CAP_NET_ADMIN", "CAP_NET_RAW", "CAP_BPF"];

/// Logs what there is to say about `policy`.
pub fn print(policy: &Policy, has_cgroups: bool) {
    for warning in about(policy, has_cgroups) {
        log(&format!("warning: {warning}"));
    }
}

/// Each says what was found and, after its last semicolon, what to do.
fn about(policy: &Policy, has_cgroups: bool) -> Vec<String> {
    let mut all = Vec::new();
    for (key, paths) in [("read_only", &policy.read_only), ("homes", &policy.homes)] {
        for path in paths {
            let why = risk(policy, &path.0, key == "homes");
            all.extend(why.map(|why| format!("{key} lists {}, {why}", show(&path.0))));
        }
    }
    let capabilities = policy.capabilities.iter().map(|named| named.0.to_string());
    all.extend(capabilities.filter(|name| POWERFUL.contains(&name.as_str())).map(|name| {
        format!("capabilities lists {name}, which opens more of the kernel to attack; remove it")
    }));
    if policy.network {
        let also = if sys::landlock_has_scopes() {
            ""
        } else {
            ", and with no Landlock scopes (Linux 6.12) it can connect to the host's"
        };
        all.push(format!(
            "with network = true, a jail can take a port or an abstract Unix socket that the host's \
             programs then connect to{also}; on a shared host, set network = false"
        ));
    }
    let keys: toml::Table = policy.text.parse().unwrap_or_default();
    let ceilings = ["max_memory_bytes", "max_pids", "max_millicpus"].into_iter();
    all.extend(ceilings.filter(|&key| !has_cgroups && keys.contains_key(key)).map(|key| {
        format!(
            "the policy sets {key}, which needs a cgroup that the jailer cannot have here; start \
             it from ocx-jailer.service, on a host with cgroup v2"
        )
    }));
    all
}

/// The same for a running jailer, whose files may have changed since it started.
pub fn current(host: &Host) -> Vec<String> {
    let mut all = about(&host.policy, host.cgroups.is_some());
    let binary = std::env::current_exe().is_ok_and(|now| now == host.program);
    let policy =
        std::fs::read_to_string(&host.policy.file).is_ok_and(|now| now == host.policy.text);
    for (what, _) in [("binary", binary), ("policy", policy)].iter().filter(|(_, same)| !same) {
        all.push(format!(
            "it is stale, as its {what} has changed since it started; run `systemctl \
             reload ocx-jailer.service`, which ends no jail"
        ));
    }
    all
}

fn risk(policy: &Policy, path: &Path, is_home: bool) -> Option<&'static str> {
    let Some(real) = sources::real_path_if_roots(policy, path) else {
        return Some("part of which another user can replace; use a path that only root controls");
    };
    // A plain file in /run is harmless, and /etc/resolv.conf often leads to one.
    let live = LIVE.iter().any(|top| real.starts_with(top) && !(*top == "/run" && real.is_file()));
    if live || SHARED.iter().any(|top| real == Path::new(top)) {
        return Some("which shows jails the host's sockets, devices or processes; remove it");
    }
    let overlaps = |secret| Path::new(secret).starts_with(&real) || real.starts_with(secret);
    let secret = is_home && (SECRETS.into_iter().any(overlaps) || real == Path::new("/var/lib"));
    secret.then_some("so the node can read the host's own secrets; list only a tool's login")
}
