//! The form by which a browser gives the operator's token.

use std::time::Duration;

use http_body_util::{BodyExt, Limited};
use hyper::{StatusCode, header};
use maud::html;
use ocx_core::time::millis;

use super::html::View;
use super::http::{HttpRequest, Response, SENDING, with};
use super::route::Query;

/// How long a browser stays signed in.
const SESSION: Duration = Duration::from_hours(7 * 24);
const MAX_FORM: usize = 4096;

/// The page that asks for the token, which travels in a body and so enters no address or log.
pub fn form(view: &View, complaint: Option<&str>) -> Response {
    let body = html! {
        section.narrow {
            h1 { "Sign in" }
            p { "A run's own link, in its thread, needs no token." }
            @if view.access.has_token() {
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
pub async fn sign_in(view: &View, request: HttpRequest) -> Response {
    let body = Limited::new(request.into_body(), MAX_FORM).collect();
    let body = tokio::time::timeout(SENDING, body).await.ok().and_then(Result::ok);
    let fields = Query::of(&String::from_utf8_lossy(&body.unwrap_or_default().to_bytes()));
    let access = &view.access;
    let right = fields.get::<String>("token").filter(|token| access.is_token(token.trim()));
    match right.and_then(|_| access.pass(view.now.date + millis(SESSION))) {
        Some(pass) => with(view.to_list(), header::SET_COOKIE, &access.cookie(&pass, SESSION)),
        None => form(view, Some("That is not the token.")),
    }
}

/// Has the browser forget its cookie.
pub fn sign_out(view: &View) -> Response {
    with(view.to_list(), header::SET_COOKIE, &view.access.cookie("", Duration::ZERO))
}
