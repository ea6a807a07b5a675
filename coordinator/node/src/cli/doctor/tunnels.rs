//! Whether a client that ignores the proxy can reach a run's allowed hosts.

use std::net::Ipv4Addr;
use std::path::Path;

use ocx_protocol::bridge::{ENDPOINTS, Endpoint, Tunnel};

use super::report::{Finding, warning};
use super::trial::Trial;

impl Trial<'_> {
    /// Tries the bridge in `release`, and then the jailer.
    pub async fn tunnels(&self, release: &Path) -> Finding {
        let ocx2 = release.join("ocx2").display().to_string();
        let listens = async |port: u16| {
            let at = (Ipv4Addr::LOCALHOST, port).into();
            let endpoint = Endpoint {
                tunnels: vec![Tunnel { at, to: at.to_string(), local: true }],
                bypass: [("LISTENS".into(), "yes".into())].into(),
                ..Endpoint::default()
            };
            let mut jail = self.jail(&[&ocx2, "bridge", "sh", "-c", "echo $LISTENS"]);
            jail.read_only.push(release.display().to_string());
            jail.env.push(format!("{ENDPOINTS}={}", serde_json::json!([endpoint])));
            let said = self.in_jail(jail).await;
            said.map(|said| said == "yes").map_err(|why| warning(why, "see the lines above"))
        };
        let effect = "only clients that use http_proxy can reach";
        if listens(443).await? {
            Ok("a client that ignores http_proxy can reach listed hosts".into())
        } else if listens(8443).await? {
            let found =
                format!("the jailer lets no jail listen on ports below 1024, so {effect} those");
            Err(warning(found, "upgrade ocx-jailer, and restart it"))
        } else {
            let found = format!("{ocx2} is older than the node, so {effect} listed hosts");
            Err(warning(found, "put this release's ocx2 there"))
        }
    }
}
