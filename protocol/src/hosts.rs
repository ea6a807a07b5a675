//! The form of a host's name with its port.

use std::net::Ipv6Addr;

/// Whether `text` is `host:port`, `*.host:port` or `[IPv6]:port`.
pub fn is_host_and_port(text: &str) -> bool {
    let Some((host, port)) = text.rsplit_once(':') else { return false };
    let is_label = |label: &str| {
        (1..=63).contains(&label.len())
            && label.bytes().all(|c| c.is_ascii_alphanumeric() || b"-_".contains(&c))
    };
    let is_host = match host.strip_prefix('[').and_then(|host| host.strip_suffix(']')) {
        Some(address) => address.parse::<Ipv6Addr>().is_ok(),
        None => {
            host.len() <= 253 && host.strip_prefix("*.").unwrap_or(host).split('.').all(is_label)
        }
    };
    is_host && !port.starts_with(['+', '0']) && port.parse::<u16>().is_ok()
}
