//! A service: requests from the jail go to one upstream, with a key that the jail never sees.

use anyhow::{Context, Result};
use hyper::body::Incoming;
use hyper::header::{HOST, HeaderValue};
use hyper::{Method, Request, StatusCode, Uri, Version};
use hyper_rustls::HttpsConnector;
use hyper_util::client::legacy::{Client, connect::HttpConnector};
use hyper_util::rt::TokioExecutor;
use percent_encoding::percent_decode_str;
use secrecy::ExposeSecret;
use sha3::{Digest, Sha3_256};
use tokio::net::UnixStream;

use super::forward::{self, Reply, plain};
use crate::config::Current;
use crate::config::read_secret;
use crate::store::{Handle, Tx};
use ocx_core::config::ServiceConfig;
use ocx_core::plan::Plan;
use ocx_fossil::http::connector;

/// How many unused connections to the upstream are kept.
pub const MAX_IDLE: usize = 4;

/// One service of one command.
pub struct Service<'a> {
    config: &'a Current,
    store: &'a Handle,
    plan: &'a Plan,
    name: String,
    /// What every path must start with.
    prefix: String,
    /// It follows no redirect: the jail gets that as it is, and has no key to follow it with.
    client: Client<HttpsConnector<HttpConnector>, Incoming>,
}

impl<'a> Service<'a> {
    pub fn new(
        config: &'a Current,
        store: &'a Handle,
        plan: &'a Plan,
        name: String,
        prefix: String,
    ) -> Result<Self> {
        let service = configured(config, plan, &name)?;
        let connector = connector(&service.url, service.ca_file.as_deref())?;
        let client = Client::builder(TokioExecutor::new())
            .http1_max_buf_size(64 << 10)
            .pool_max_idle_per_host(MAX_IDLE)
            .build(connector);
        Ok(Self { config, store, plan, name, prefix, client })
    }

    /// Serves one connection from the jail.
    pub async fn connection(&self, stream: UnixStream) {
        let answer = async |request| {
            self.answer(request).await.unwrap_or_else(|error| {
                tracing::warn!(service = self.name, "{error:#}");
                plain(
                    StatusCode::BAD_GATEWAY,
                    format_args!(
                        "the service {} cannot be reached; the node's log says why",
                        self.name
                    ),
                )
            })
        };
        forward::converse(stream, answer).await;
    }

    async fn answer(&self, mut request: Request<Incoming>) -> Result<Reply> {
        // Read for each request, so that a reload or a new key file takes effect at once.
        let config = configured(self.config, self.plan, &self.name)?;
        // TRACE asks the upstream to send the headers back.
        if matches!(*request.method(), Method::TRACE | Method::CONNECT) {
            return Ok(plain(
                StatusCode::METHOD_NOT_ALLOWED,
                "a service takes neither TRACE nor CONNECT",
            ));
        }
        let Some(rest) = below(request.uri(), &self.prefix) else {
            return Ok(plain(
                StatusCode::NOT_FOUND,
                "this path is not below the service's address",
            ));
        };
        if let Some(max) = config.max_requests {
            let (id, name) = (self.plan.id.clone(), self.name.clone());
            let count =
                move |tx: &mut Tx<'_>| tx.amend_and_say(&id, |run| run.count_request(&name, max));
            if !self.store.transact(count).await? {
                return Ok(plain(
                    StatusCode::TOO_MANY_REQUESTS,
                    format_args!("this run has used its {max} requests"),
                ));
            }
        }
        let secret = read_secret(&config.key_file)?;
        let key =
            HeaderValue::try_from(format!("{}{}", config.prefix, secret.expose_secret().trim()));
        let mut key =
            key.with_context(|| format!("{} is not one line of text", config.key_file.display()))?;
        key.set_sensitive(true);
        *request.uri_mut() = format!("{}{rest}", config.url).parse()?;
        *request.version_mut() = Version::HTTP_11;
        let headers = request.headers_mut();
        forward::remove_hop_headers(headers);
        headers.remove(HOST);
        headers.insert(config.header.clone(), key);
        let mut reply = self
            .client
            .request(request)
            .await
            .with_context(|| format!("cannot reach {}", config.url))?;
        reply.headers_mut().remove(config.header);
        Ok(forward::passed_on(reply))
    }
}

fn configured(config: &Current, plan: &Plan, name: &str) -> Result<ServiceConfig> {
    let config = config.get();
    let service = plan.user(&config).and_then(|user| user.service.get(name));
    service.cloned().with_context(|| format!("the service {name} is no longer configured"))
}

/// The path and query after `prefix`, unless an upstream could read them as leading out of its own path.
fn below(uri: &Uri, prefix: &str) -> Option<String> {
    let (start, rest) = uri.path_and_query()?.as_str().split_at_checked(prefix.len())?;
    // The prefix is a secret, so it is compared by its hash, which tells nothing by its timing.
    let known = Sha3_256::digest(start) == Sha3_256::digest(prefix);
    let path = percent_decode_str(uri.path()).decode_utf8_lossy();
    let climbs = path.split(['/', '\\', ';']).any(|name| name == "..");
    (known && !climbs && (rest.is_empty() || rest.starts_with(['/', '?']))).then(|| rest.to_owned())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_path_cannot_leave_the_services_address() {
        let below = |uri: &str, prefix| below(&uri.parse().unwrap(), prefix);
        assert_eq!(below("/v1/a?b=../c", "").unwrap(), "/v1/a?b=../c");
        assert_eq!(below("http://elsewhere/key/v1", "/key").unwrap(), "/v1");
        for uri in [
            "/v1",
            "/kez/v1",
            "/key.example/",
            "/key@elsewhere/",
            "/key/../a",
            "/key/%2e%2E%2fa",
            "/key/..;/a",
            "*",
        ] {
            assert_eq!(below(uri, "/key"), None, "{uri}");
        }
    }
}
