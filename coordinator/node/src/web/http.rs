//! The HTTP server under the page and the metrics: a bounded number of connections, one request on
//! each, and a limit on every wait.

use std::convert::Infallible;
use std::io;
use std::time::Duration;

use http_body_util::combinators::UnsyncBoxBody;
use http_body_util::{BodyExt, Full};
use hyper::body::{Bytes, Incoming};
use hyper::header::{self, HeaderName, HeaderValue};
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper::{Method, StatusCode};
use hyper_util::rt::{TokioIo, TokioTimer};
use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinSet;
use tokio_io_timeout::TimeoutStream;

/// More wait in the kernel's queue, where they cost the node nothing.
const MAX_CONNECTIONS: usize = 64;
/// The most that a request's line and headers may take.
const MAX_HEAD: usize = 32 << 10;
/// How long a client may take over a request's head, and again over its body.
pub const SENDING: Duration = Duration::from_secs(10);
/// How long a client may go without reading.
const STALLED: Duration = Duration::from_secs(30);
/// How long any connection may last.
const LONGEST: Duration = Duration::from_hours(1);

/// A request, with its body unread.
pub type HttpRequest = hyper::Request<Incoming>;
pub type Response = hyper::Response<UnsyncBoxBody<Bytes, io::Error>>;

/// Gives each request that comes to `listener` to `answer`.
pub async fn serve(
    listener: TcpListener,
    answer: impl AsyncFn(HttpRequest) -> Response + Clone + 'static,
) {
    let mut connections = JoinSet::new();
    loop {
        tokio::select! {
            Some(_) = connections.join_next() => {}
            accepted = listener.accept(), if connections.len() < MAX_CONNECTIONS => {
                match accepted {
                    Ok((stream, _)) => drop(connections.spawn_local(converse(stream, answer.clone()))),
                    // A lack of descriptors, which passes.
                    Err(_) => tokio::time::sleep(Duration::from_millis(100)).await,
                }
            }
        }
    }
}

async fn converse(stream: TcpStream, answer: impl AsyncFn(HttpRequest) -> Response) {
    let mut stream = TimeoutStream::new(stream);
    stream.set_write_timeout(Some(STALLED));
    let service = service_fn(|request| async { Ok::<_, Infallible>(guard(answer(request).await)) });
    let connection = http1::Builder::new()
        .timer(TokioTimer::new())
        .header_read_timeout(SENDING)
        .max_buf_size(MAX_HEAD)
        .keep_alive(false)
        .serve_connection(TokioIo::new(Box::pin(stream)), service);
    // A client that hangs up, stalls or talks nonsense is no fault of the node's.
    let _ = tokio::time::timeout(LONGEST, connection).await;
}

/// Unless a response says otherwise, a browser may not run, keep, embed or pass on any of it.
fn guard(mut response: Response) -> Response {
    for (name, value) in [
        ("content-security-policy", "default-src 'none'; frame-ancestors 'none'; sandbox"),
        ("x-content-type-options", "nosniff"),
        ("referrer-policy", "no-referrer"),
        ("cross-origin-resource-policy", "same-origin"),
        ("cache-control", "no-store"),
        ("x-robots-tag", "noindex, nofollow"),
    ] {
        response.headers_mut().entry(name).or_insert(HeaderValue::from_static(value));
    }
    response
}

/// A response whose body is at hand.
pub fn respond(status: StatusCode, media_type: &str, body: impl Into<Bytes>) -> Response {
    let mut response =
        Response::new(Full::new(body.into()).map_err(io::Error::other).boxed_unsync());
    *response.status_mut() = status;
    with(response, header::CONTENT_TYPE, media_type)
}

pub fn plain(status: StatusCode, line: &str) -> Response {
    respond(status, "text/plain; charset=utf-8", format!("{line}\n"))
}

/// Sets a header. Every caller's value is printable ASCII; any other is left out.
pub fn with(mut response: Response, name: HeaderName, value: &str) -> Response {
    response.headers_mut().extend(HeaderValue::from_str(value).map(|value| (name, value)));
    response
}

/// The refusal of a request that does more than read.
pub fn unless_reading(request: &HttpRequest) -> Option<Response> {
    (!matches!(*request.method(), Method::GET | Method::HEAD)).then(|| {
        with(
            plain(StatusCode::METHOD_NOT_ALLOWED, "This is read-only."),
            header::ALLOW,
            "GET, HEAD",
        )
    })
}
