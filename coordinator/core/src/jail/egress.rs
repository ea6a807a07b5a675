//! Which hosts a command with `network.allow` may connect to.

use std::fmt;
use std::io;
use std::net::{IpAddr, Ipv4Addr, SocketAddr};

use ocx_protocol::run::is_host_and_port;
use serde::Deserialize;

/// `host:port`, or `*.host:port` for every name below that one.
#[derive(Clone, Debug, PartialEq, Eq, Deserialize)]
#[serde(try_from = "String")]
pub struct Host {
    /// In lower case; an IPv6 address has no brackets.
    name: String,
    port: u16,
}

impl Host {
    /// The host that a request or an address names.
    pub fn new(name: &str, port: u16) -> Self {
        let name = name.trim_matches(['[', ']']).trim_end_matches('.').to_ascii_lowercase();
        Self { name: name.parse::<IpAddr>().map_or(name, |address| address.to_string()), port }
    }

    /// Whether all that `other` names is named by this one too.
    pub fn covers(&self, other: &Self) -> bool {
        let below = |parent: &str| other.name.ends_with(parent) && other.address().is_none();
        self.port == other.port
            && (self.name == other.name || self.name.strip_prefix('*').is_some_and(below))
    }

    /// Whether it is the name or an address of a host's own loopback.
    pub fn is_loopback(&self) -> bool {
        self.name == "localhost" || self.address().is_some_and(|address| address.is_loopback())
    }

    /// The name or address, without the port.
    pub fn name(&self) -> &str {
        &self.name
    }

    pub fn port(&self) -> u16 {
        self.port
    }

    /// The address, if it is given by number.
    pub fn address(&self) -> Option<IpAddr> {
        self.name.parse().ok()
    }
}

impl TryFrom<String> for Host {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        let parts = if is_host_and_port(&text) { text.rsplit_once(':') } else { None };
        let host = parts.and_then(|(name, port)| Some(Self::new(name, port.parse().ok()?)));
        host.ok_or_else(|| {
            format!("{text:?} is not like \"example.org:443\" or \"*.example.org:443\"")
        })
    }
}

impl fmt::Display for Host {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { name, port } = self;
        if name.contains(':') { write!(f, "[{name}]:{port}") } else { write!(f, "{name}:{port}") }
    }
}

/// Why a connection is not made. Each reads on from the host's name.
#[derive(Debug, thiserror::Error)]
pub enum Denial {
    /// The run did not ask for it.
    #[error("is not in the run's network.allow")]
    NotAsked,
    /// Nor would the node grant it.
    #[error("is neither in the run's network.allow nor in the node's allow_hosts")]
    NotGranted,
    /// It leads into the node's own network.
    #[error("has only private addresses, which the node's allow_hosts must name by number")]
    Private,
    /// The name has no address.
    #[error("cannot be resolved: {0}")]
    Unknown(io::Error),
}

/// What one command may reach.
#[derive(Clone, Copy, Debug)]
pub struct Egress<'a> {
    /// Its `network.allow`.
    pub asked: &'a [Host],
    /// Its user's `allow_hosts`.
    pub granted: &'a [Host],
    /// Its project's server, if it has a login there. The configuration names that, wherever it is.
    pub server: Option<&'a Host>,
}

impl Egress<'_> {
    /// The addresses to connect to. A name is resolved only if it is allowed, since a lookup carries
    /// it out of the jail, and only once, so that what is checked is what is used.
    pub async fn addresses(
        &self,
        host: &Host,
        resolve: impl AsyncFnOnce(&str, u16) -> io::Result<Vec<SocketAddr>>,
    ) -> Result<Vec<SocketAddr>, Denial> {
        let is_server = self.server == Some(host);
        let [asked, granted] =
            [self.asked, self.granted].map(|list| list.iter().any(|it| it.covers(host)));
        match (asked, granted) {
            _ if is_server => {}
            (true, true) => {}
            (false, true) => return Err(Denial::NotAsked),
            (_, false) => return Err(Denial::NotGranted),
        }
        let mut addresses = resolve(&host.name, host.port).await.map_err(Denial::Unknown)?;
        addresses.retain(|found| {
            let address = found.ip().to_canonical();
            let named = self.granted.contains(&Host::new(&address.to_string(), host.port));
            is_server
                || named
                || is_public(address)
                || host.name == "localhost" && address.is_loopback()
        });
        if addresses.is_empty() { Err(Denial::Private) } else { Ok(addresses) }
    }
}

/// Whether `address` is one of the Internet at large, and not of a host or its own networks.
pub fn is_public(address: IpAddr) -> bool {
    let inside = |high: u16, low: u16| {
        is_public(Ipv4Addr::from_bits(u32::from(high) << 16 | u32::from(low)).into())
    };
    match address.to_canonical() {
        IpAddr::V4(v4) => {
            let special = matches!(
                v4.octets(),
                [0 | 224.., ..] | [100, 64..=127, ..] | [192, 0, 0, _] | [198, 18 | 19, ..]
            );
            !(special
                || v4.is_loopback()
                || v4.is_private()
                || v4.is_link_local()
                || v4.is_documentation())
        }
        IpAddr::V6(v6) => match v6.segments() {
            // NAT64 and 6to4 carry an IPv4 address.
            [0x64, 0xff9b, 0, 0, 0, 0, high, low] | [0x2002, high, low, ..] => inside(high, low),
            [0x2001, 0..0x200 | 0xdb8, ..] => false,
            [first, ..] => (0x2000..0x4000).contains(&first),
        },
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use futures_util::FutureExt;

    fn hosts(list: &str) -> Vec<Host> {
        list.split_whitespace().map(|host| host.to_owned().try_into().unwrap()).collect()
    }

    /// Nothing is sent anywhere: the resolver is a list.
    fn reached(asked: &str, granted: &str, host: &str, answers: &str) -> Result<String, String> {
        let asked = hosts(asked);
        let granted = hosts(granted);
        let server = Host::new("code.example", 443);
        let resolve = async |_: &str, port| {
            assert!(!answers.is_empty(), "{host} must not be looked up");
            Ok(answers.split(' ').map(|it| SocketAddr::new(it.parse().unwrap(), port)).collect())
        };
        let egress = Egress { asked: &asked, granted: &granted, server: Some(&server) };
        let found = egress.addresses(&hosts(host)[0], resolve).now_or_never().unwrap();
        let text = |found: Vec<SocketAddr>| {
            found.iter().map(|it| it.ip().to_string()).collect::<Vec<_>>().join(" ")
        };
        found.map(text).map_err(|denial| format!("{denial:?}"))
    }

    #[test]
    fn special_addresses_are_not_public_in_any_spelling() {
        let special = "0.0.0.0 127.8.0.1 10.0.0.1 172.31.0.1 192.168.0.1 169.254.169.254 100.64.0.1 \
            192.0.0.8 198.19.0.1 224.0.0.1 255.255.255.255 :: ::1 fe80::1 fd00::1 fec0::1 ff02::1 \
            ::ffff:127.0.0.1 ::10.0.0.1 64:ff9b::a9fe:a9fe 64:ff9b:1::1 2002:7f00:1:: 2001::1";
        for address in special.split_whitespace() {
            assert!(!is_public(address.parse().unwrap()), "{address}");
        }
        for address in [
            "1.2.3.4",
            "172.32.0.1",
            "100.128.0.1",
            "2a00::1",
            "::ffff:1.2.3.4",
            "64:ff9b::102:304",
        ] {
            assert!(is_public(address.parse().unwrap()), "{address}");
        }
    }

    #[test]
    fn a_wildcard_covers_only_names_below_it_on_its_port() {
        let [wide] = &hosts("*.Example.org:443")[..] else { panic!() };
        for host in
            hosts("a.example.org:443 a.b.EXAMPLE.org:443 *.a.example.org:443 *.example.org:443")
        {
            assert!(wide.covers(&host), "{host}");
        }
        for host in hosts("example.org:443 badexample.org:443 a.example.org:80 *.org:443") {
            assert!(!wide.covers(&host), "{host}");
        }
        assert!(!hosts("*.0.1:80")[0].covers(&Host::new("127.0.0.1", 80)));
    }

    #[test]
    fn a_name_that_is_not_allowed_is_never_looked_up() {
        assert_eq!(
            reached("a.example:1", "*.example:1", "b.example:1", ""),
            Err("NotAsked".into())
        );
        assert_eq!(
            reached("a.example:1", "*.example:1", "a.example:2", ""),
            Err("NotGranted".into())
        );
        assert_eq!(reached("a.example:1", "", "a.example:1", ""), Err("NotGranted".into()));
    }

    #[test]
    fn private_results_are_dropped_unless_the_configuration_names_them() {
        let a = "a.example:443";
        assert_eq!(reached(a, a, a, "10.0.0.1 1.2.3.4 ::1"), Ok("1.2.3.4".into()));
        assert_eq!(reached(a, a, a, "169.254.169.254 ::ffff:127.0.0.1"), Err("Private".into()));
        assert_eq!(
            reached(a, "a.example:443 10.0.0.1:443", a, "10.0.0.1 10.0.0.2"),
            Ok("10.0.0.1".into())
        );
        assert_eq!(reached(a, "a.example:443 10.0.0.1:80", a, "10.0.0.1"), Err("Private".into()));
        let local = "localhost:80";
        assert_eq!(reached(local, local, local, "::1 10.0.0.1"), Ok("::1".into()));
        assert_eq!(reached("", "", "code.example:443", "10.0.0.1"), Ok("10.0.0.1".into()));
    }
}
