//! The addresses in a jail at which a client that ignores the proxy finds the allowed hosts.

use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::path::Path;

use ocx_protocol::bridge::Tunnel;
use ocx_protocol::wire::{self, File};

use crate::jail::egress::Host;
use crate::run::plan::Sandbox;

/// What a jail calls itself.
pub const OWN_NAMES: [&str; 5] = ["localhost", "127.0.0.1", "::1", "0.0.0.0", wire::HOSTNAME];
const HOSTS: &str = "/etc/hosts";
/// The address of the first name; the others follow.
const FIRST: Ipv4Addr = Ipv4Addr::new(127, 61, 0, 1);
/// The most tunnels for names. All must fit in one variable.
const MAX_NAMED: usize = 256;

#[derive(Clone, Debug, Default)]
pub struct Tunnels {
    /// Where the bridge listens.
    pub list: Vec<Tunnel>,
    /// The names that lead there.
    names: Vec<(String, IpAddr)>,
}

impl Tunnels {
    /// For the hosts that a command lists, and its project's `server`.
    pub fn new(asked: Vec<Host>, server: Option<Host>, sandbox: &Sandbox) -> Self {
        // A tunnel keeps the job's own server from having its port on all addresses. So a host that
        // the run did not list gets one only where the port is not an ordinary user's to take.
        let server = server.filter(|it| it.port() < 1024 || on_loopback(it).is_some());
        let mut tunnels = Self::default();
        let mut named = Vec::new();
        for host in server.into_iter().chain(asked) {
            match on_loopback(&host) {
                Some(address) => tunnels.add(address, &host),
                None if can_be_named(&host, sandbox) => named.push(host),
                None => {}
            }
        }
        let taken = Vec::from_iter(tunnels.list.iter().map(|it| it.at.ip()));
        let addresses = (FIRST.to_bits()..).map(|bits| IpAddr::from(Ipv4Addr::from_bits(bits)));
        let mut free = addresses.filter(|address| !taken.contains(address));
        for host in named.iter().take(MAX_NAMED) {
            let known = tunnels.names.iter().find(|it| it.0 == host.name()).map(|it| it.1);
            let Some(address) = known.or_else(|| free.next()) else { break };
            if known.is_none() {
                tunnels.names.push((host.name().to_owned(), address));
            }
            tunnels.add(address, host);
        }
        tunnels
    }

    fn add(&mut self, address: IpAddr, host: &Host) {
        let at = SocketAddr::new(address, host.port());
        if self.list.iter().all(|it| it.at != at) {
            self.list.push(Tunnel { at, to: host.to_string() });
        }
    }

    /// Adds the names to the `/etc/hosts` among a jail's `files`.
    pub fn name_in(&self, files: &mut [File]) {
        let Some(File { text, .. }) = files.iter_mut().find(|it| is_hosts(&it.at)) else { return };
        for (name, address) in &self.names {
            let start = if text.ends_with('\n') { "" } else { "\n" };
            text.push_str(&format!("{start}{address} {name}\n"));
        }
    }
}

fn is_hosts(path: &str) -> bool {
    Path::new(path) == Path::new(HOSTS)
}

/// The address of the jail's loopback that `host` already means there.
fn on_loopback(host: &Host) -> Option<IpAddr> {
    let by_name = OWN_NAMES.contains(&host.name()).then_some(Ipv4Addr::LOCALHOST.into());
    host.address().filter(IpAddr::is_loopback).or(by_name)
}

/// Whether `host` is one name, whose address in the jail is the node's to choose.
fn can_be_named(host: &Host, sandbox: &Sandbox) -> bool {
    let has_it = |text: &str| {
        let lines = text.lines().filter_map(|line| line.split('#').next());
        lines.flat_map(str::split_whitespace).any(|name| name.eq_ignore_ascii_case(host.name()))
    };
    let is_settled = match sandbox.files.iter().find(|file| is_hosts(&file.at)) {
        Some(file) => has_it(&file.text),
        None => sandbox.read_only.iter().any(|shown| Path::new(HOSTS).starts_with(shown)),
    };
    host.address().is_none() && !host.name().starts_with('*') && !is_settled
}

#[cfg(test)]
mod tests {
    use super::*;

    fn tunnels(asked: &str, server: (&str, u16), sandbox: &Sandbox) -> Vec<String> {
        let asked = asked.split_whitespace().map(|it| it.to_owned().try_into().unwrap()).collect();
        let list = Tunnels::new(asked, Some(Host::new(server.0, server.1)), sandbox).list;
        list.iter().map(|it| format!("{} {}", it.at, it.to)).collect()
    }

    #[test]
    fn a_name_has_one_address_for_all_its_ports_and_no_other_host_shares_it() {
        let asked = "a.example:80 *.b.example:80 192.0.2.1:80 A.example:443 a.example:80 \
            127.61.0.1:80 localhost:81 [::1]:82";
        assert_eq!(
            tunnels(asked, ("code.example", 443), &Sandbox::default()),
            [
                "127.61.0.1:80 127.61.0.1:80",
                "127.0.0.1:81 localhost:81",
                "[::1]:82 [::1]:82",
                "127.61.0.2:443 code.example:443",
                "127.61.0.3:80 a.example:80",
                "127.61.0.3:443 a.example:443",
            ]
        );
    }

    #[test]
    fn no_port_is_taken_for_a_remote_server_or_a_name_that_could_not_lead_there() {
        assert_eq!(tunnels("", ("code.example", 8080), &Sandbox::default()), [""; 0]);
        let sandbox = Sandbox { read_only: vec!["/etc".into()], ..Sandbox::default() };
        assert_eq!(
            tunnels("a.example:80", ("localhost", 8080), &sandbox),
            ["127.0.0.1:8080 localhost:8080"]
        );
    }
}
