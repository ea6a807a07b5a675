//! Who may see what. A run's key opens that run; the operator's token opens the list, which holds
//! every key. Where a request comes from counts for nothing.

use std::time::Duration;

use anyhow::Result;
use http_body_util::{BodyExt, Limited};
use hyper::{HeaderMap, StatusCode, header};
use maud::html;
use secrecy::{ExposeSecret, SecretString};
use subtle::ConstantTimeEq;

use super::html::View;
use super::route::Query;
use crate::node::http::{Request, Response, SENDING, with};
use ocx_core::config::WebConfig;
use ocx_core::time::millis;
use ocx_core::tokens::{derive_token, run_key, run_link};

/// How long a browser stays signed in.
const SESSION: Duration = Duration::from_hours(7 * 24);
const MAX_FORM: usize = 4096;

/// The secrets that requests are checked against.
#[derive(Debug)]
pub struct Access {
    /// The path that every address starts with.
    pub base: String,
    secret: SecretString,
    token: Option<SecretString>,
    /// Browsers share cookies among a host's ports, so each node has a name of its own.
    cookie_name: String,
    is_https: bool,
}

impl Access {
    /// Reads the operator's token.
    pub fn new(secret: SecretString, node: &str, web: &WebConfig) -> Result<Self> {
        Ok(Self {
            base: web.base_path().to_owned(),
            secret,
            token: crate::config::read_token(web)?,
            cookie_name: format!("ocx-{node}"),
            is_https: web.url.as_ref().is_some_and(|url| url.is_https()),
        })
    }

    /// The path of a run's page.
    pub fn link(&self, run: &str) -> String {
        run_link(&self.base, self.secret.expose_secret(), run)
    }

    /// Whether `key` is that of `run`.
    pub fn opens(&self, run: &str, key: &str) -> bool {
        same(key, &run_key(self.secret.expose_secret(), run))
    }

    /// Whether a request bears the token, or the cookie of a browser that has given it.
    pub fn is_operator(&self, headers: &HeaderMap, date: i64) -> bool {
        let values = |name| headers.get_all(name).into_iter().filter_map(|it| it.to_str().ok());
        let mut bearers = values(header::AUTHORIZATION).filter_map(|it| it.split_once(' '));
        let mut cookies = values(header::COOKIE)
            .flat_map(|line| line.split(';'))
            .filter_map(|cookie| cookie.trim().split_once('='));
        bearers.any(|(scheme, token)| scheme.eq_ignore_ascii_case("bearer") && self.is_token(token))
            || cookies.any(|(name, value)| name == self.cookie_name && self.is_pass(value, date))
    }

    /// Digests are compared, so that the time taken does not even tell the token's length.
    fn is_token(&self, given: &str) -> bool {
        let digest = |token| derive_token(self.secret.expose_secret(), &format!("token {token}"));
        self.token
            .as_ref()
            .is_some_and(|token| same(&digest(given), &digest(token.expose_secret())))
    }

    /// A cookie's value. It does not give the token away, and it lapses when the token changes.
    fn pass(&self, until: i64) -> Option<String> {
        let purpose = format!("pass {until} {}", self.token.as_ref()?.expose_secret());
        Some(format!("{until}.{}", derive_token(self.secret.expose_secret(), &purpose)))
    }

    fn is_pass(&self, given: &str, date: i64) -> bool {
        let until = given.split_once('.').and_then(|(until, _)| until.parse().ok());
        let pass = until.filter(|until| date < *until).and_then(|until| self.pass(until));
        pass.is_some_and(|pass| same(given, &pass))
    }

    fn cookie(&self, value: &str, life: Duration) -> String {
        let path = if self.base.is_empty() { "/" } else { &self.base };
        let (name, life) = (&self.cookie_name, life.as_secs());
        let secure = if self.is_https { "; Secure" } else { "" };
        format!("{name}={value}; Path={path}; Max-Age={life}; HttpOnly; SameSite=Lax{secure}")
    }
}

fn same(given: &str, wanted: &str) -> bool {
    given.as_bytes().ct_eq(wanted.as_bytes()).into()
}

/// The page that asks for the token, which travels in a body and so enters no address or log.
pub fn form(view: &View, complaint: Option<&str>) -> Response {
    let body = html! {
        section.narrow {
            h1 { "Sign in" }
            p { "A run's own link, in its thread, needs no token." }
            @if view.access.token.is_some() {
                form method="post" action=(view.url("sign-in")) {
                    label for="token" { "The operator's token" }
                    input #token type="password" name="token" required autofocus
                        autocomplete="current-password";
                    button { "Show all runs" }
                }
            } @else {
                p { "The list of all runs is off, because " code { "web.token_file" } " is not set." }
            }
            @if let Some(complaint) = complaint { p.trouble role="alert" { (complaint) } }
        }
    };
    with(view.page(StatusCode::UNAUTHORIZED, "Sign in", &body), header::WWW_AUTHENTICATE, "Bearer")
}

/// Takes the form.
pub async fn sign_in(view: &View, request: Request) -> Response {
    let body = Limited::new(request.into_body(), MAX_FORM).collect();
    let body = tokio::time::timeout(SENDING, body).await.ok().and_then(Result::ok);
    let fields = Query::of(&String::from_utf8_lossy(&body.unwrap_or_default().to_bytes()));
    let access = &view.access;
    let right = fields.get::<String>("token").filter(|token| access.is_token(token.trim()));
    match right.and_then(|_| access.pass(view.now.date + millis(SESSION))) {
        Some(pass) => {
            with(super::to_list(view), header::SET_COOKIE, &access.cookie(&pass, SESSION))
        }
        None => form(view, Some("That is not the token.")),
    }
}

/// Has the browser forget its cookie.
pub fn sign_out(view: &View) -> Response {
    with(super::to_list(view), header::SET_COOKIE, &view.access.cookie("", Duration::ZERO))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn access(token: Option<&str>) -> Access {
        Access {
            base: String::new(),
            secret: "secret".into(),
            token: token.map(Into::into),
            cookie_name: "ocx-a".into(),
            is_https: false,
        }
    }

    #[test]
    fn a_pass_lapses_and_cannot_be_lengthened() {
        let pass = access(Some("one")).pass(1000).unwrap();
        assert!(access(Some("one")).is_pass(&pass, 999));
        assert!(!access(Some("one")).is_pass(&pass, 1000));
        assert!(!access(Some("one")).is_pass(&pass.replace("1000.", "2000."), 999));
        assert!(!access(Some("two")).is_pass(&pass, 999));
        assert!(!access(None).is_pass(&pass, 999) && !access(None).is_token(""));
    }
}
