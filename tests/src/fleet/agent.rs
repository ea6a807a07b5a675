//! Nomad's own processes, as an ordinary user: as root they would make cgroups.

use std::os::unix::fs::{PermissionsExt, chown};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

use super::network::HUB;
use crate::daemon::Daemon;
use crate::host::{make_dir, succeed, write_file};
use crate::lab::Lab;
use crate::upstream::{EMPTY, Upstream};

/// Nomad starts no task unless its own user has an account, so it is shown one.
const WITH_AN_ACCOUNT: &str = r#"mount -n --bind "$0" /etc/passwd && exec setpriv "$@""#;

/// What all of one lab's agents share.
#[derive(Clone)]
pub(super) struct Installation {
    dir: PathBuf,
    uid: u32,
    is_secured: bool,
}

impl Installation {
    /// The program goes in the lab, so that a lab ends whatever still runs it.
    pub fn create(lab: &Lab, is_secured: bool) -> Self {
        let from = env::var_os("NOMAD").expect("NOMAD is not set: use tests/run fleet");
        let from = fs::canonicalize(&from).unwrap_or_else(|cause| panic!("{from:?}: {cause}"));
        let dir = lab.dir().join("nomad");
        let uid = lab.node().uid;
        make_dir(&dir, 0o755);
        chown(&dir, Some(uid), Some(uid)).unwrap();
        let to = dir.join("nomad");
        let mode = from.metadata().unwrap().permissions().mode();
        if mode & 0o005 != 0o005 || fs::hard_link(&from, &to).is_err() {
            succeed(Command::new("install").arg(from).arg(&to));
        }
        let accounts = format!("root:x:0:0::/:/bin/sh\nocx:x:{uid}:{uid}::/:/bin/sh\n");
        write_file(&dir.join("passwd"), &accounts, 0o644);
        if is_secured {
            for what in ["ca create", "cert create -server", "cert create -client"] {
                let mut nomad = Command::new(&to);
                nomad.env_clear().uid(uid).gid(uid).current_dir(&dir);
                succeed(nomad.arg("tls").args(what.split(' ')));
            }
        }
        Self { dir, uid, is_secured }
    }

    /// The authority of the agents' certificates, if they have any.
    pub fn authority(&self) -> Option<PathBuf> {
        self.is_secured.then(|| self.dir.join("nomad-agent-ca.pem"))
    }

    pub fn server(&self) -> Agent {
        let role = format!(
            r#"
            addresses {{
              rpc  = "{HUB}"
              serf = "{HUB}"
            }}
            advertise {{
              http = "127.0.0.1"
              rpc  = "{HUB}"
              serf = "{HUB}"
            }}
            server {{
              enabled          = true
              bootstrap_expect = 1
            }}"#
        );
        self.agent("server", "server", &role)
    }

    /// It claims `mhz` whatever the machine has, and memory is never what it lacks.
    pub fn client(&self, name: &str, mhz: u32, worker_config: &Path) -> Agent {
        let role = format!(
            r#"
            advertise {{
              http = "127.0.0.1"
              rpc  = "127.0.0.1"
              serf = "127.0.0.1"
            }}
            client {{
              enabled           = true
              servers           = ["{HUB}"]
              network_interface = "lo"
              cpu_total_compute = {mhz}
              memory_total_mb   = 16384
              meta {{ ocx_config = {worker_config:?} }}
              options = {{
                "fingerprint.allowlist" = "arch,cpu,host,memory,network,nomad,signal,storage"
                "fingerprint.denylist"  = "env_aws,env_gce,env_azure,env_digitalocean,consul,vault"
                "driver.allowlist"      = "raw_exec"
              }}
            }}
            plugin "raw_exec" {{
              config {{
                enabled          = true
                denied_host_uids = "0"
              }}
            }}"#
        );
        self.agent(name, "client", &role)
    }

    /// Left to itself, Nomad probes the clouds' metadata addresses and calls Consul's port. So it gets
    /// lists of fingerprints, and a stub in the caller's network namespace.
    fn agent(&self, name: &str, kind: &str, role: &str) -> Agent {
        let consul = Upstream::start(|_, stream| write!(stream, "HTTP/1.1 404 No\r\n{EMPTY}"));
        let consul = consul.host();
        let data = self.dir.join(name);
        let mut text = format!(
            r#"
            name      = "{name}"
            data_dir  = {data:?}
            bind_addr = "127.0.0.1"
            disable_update_check        = true
            disable_anonymous_signature = true
            consul {{
              address          = "{consul}"
              auto_advertise   = false
              server_auto_join = false
              client_auto_join = false
            }}{role}"#
        );
        if let Some(authority) = self.authority() {
            let own = self.dir.join(format!("global-{kind}-nomad")).display().to_string();
            text += &format!(
                r#"
                acl {{ enabled = true }}
                tls {{
                  http      = true
                  rpc       = true
                  ca_file   = {authority:?}
                  cert_file = "{own}.pem"
                  key_file  = "{own}-key.pem"
                  verify_server_hostname = true
                }}"#
            );
        }
        write_file(&data.with_extension("hcl"), &text, 0o644);
        Agent { daemon: Daemon::new(data.with_extension("log")), data, installation: self.clone() }
    }
}

/// A server or a client.
pub(super) struct Agent {
    pub daemon: Daemon,
    pub data: PathBuf,
    installation: Installation,
}

impl Agent {
    /// Starts it in the caller's network namespace, which must be the one that it was made in.
    pub fn spawn(&self) {
        let Installation { dir, uid, .. } = &self.installation;
        let mut command = Command::new("unshare");
        command.args(["--mount", "--propagation", "private", "sh", "-c", WITH_AN_ACCOUNT]);
        command.arg(dir.join("passwd")).arg("--clear-groups");
        command.args([format!("--reuid={uid}"), format!("--regid={uid}")]);
        command.arg(dir.join("nomad")).args(["agent", "-config"]);
        command.arg(self.data.with_extension("hcl"));
        self.daemon.spawn(command.env_clear().env("PATH", "/usr/bin:/bin").current_dir("/"));
    }

    /// The end of what it has printed.
    pub fn last_lines(&self) -> String {
        let log = self.daemon.log();
        let lines = Vec::from_iter(log.lines().map(|line| format!("{:.300}\n", line.trim())));
        lines[lines.len().saturating_sub(25)..].concat()
    }
}
