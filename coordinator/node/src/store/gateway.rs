//! What a run has asked of its proxy and services, across its processes and the node's restarts.

use std::collections::BTreeMap;

use anyhow::Result;

use super::Tx;
use ocx_core::machine::Say;

/// The most denied hosts that one run's thread is told of.
pub const MAX_DENIED: usize = 20;

impl Tx<'_> {
    /// Tells the thread of each denied host, with why, unless it has been told.
    pub fn deny(&mut self, id: &str, denied: BTreeMap<String, String>) -> Result<()> {
        let lines = self.amend(id, |run| {
            let news = denied.into_iter().filter(|(host, _)| {
                run.denied.len() < MAX_DENIED && run.denied.insert(host.clone())
            });
            let lines: String = news.map(|(host, why)| format!("\n{host} {why}.")).collect();
            let last = !lines.is_empty() && run.denied.len() == MAX_DENIED;
            lines + if last { "\nFurther hosts are denied without a word here." } else { "" }
        })?;
        if lines.is_empty() {
            return Ok(());
        }
        self.say_for(id, &Say::Note(format!("the proxy denied these hosts.{lines}")))
    }

    /// Counts a request to a service, and returns whether it is within `max`.
    pub fn count_request(&mut self, id: &str, service: &str, max: u64) -> Result<bool> {
        let made = self.known(id)?.requests.get(service).copied().unwrap_or(0);
        if made <= max {
            self.amend(id, |run| run.requests.insert(service.to_owned(), made + 1))?;
        }
        if made == max {
            let words = format!(
                "it has used its {max} requests to the service {service}, and gets no more."
            );
            self.say_for(id, &Say::Note(words))?;
        }
        Ok(made < max)
    }
}
