//! A stand-in for any host beyond the node: a registry, a model's API, a web site.

use std::io::{self, Read, Write};
use std::net::TcpListener;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};
use std::{fs, thread};

use rustls::{ServerConfig, ServerConnection, StreamOwned};

use crate::http::Message;
use crate::tls::private_authority;

/// How the head of a reply with no body ends.
pub(crate) const EMPTY: &str = "Connection: close\r\nContent-Length: 0\r\n\r\n";

/// A connection to a stand-in.
pub trait Stream: Read + Write {}
impl<T: Read + Write> Stream for T {}

/// A web server on loopback that takes one request on each connection, until the tests end.
pub struct Upstream {
    pub port: u16,
    requests: Arc<Mutex<Vec<String>>>,
    open: Arc<()>,
}

impl Upstream {
    /// Answers every request with `text`.
    pub fn saying(text: &'static str) -> Self {
        Self::start(move |_, stream| Self::ok(stream, text.as_bytes()))
    }

    /// Lets `answer` write the whole reply, given the request's path.
    pub fn start(
        answer: impl Fn(&str, &mut dyn Stream) -> io::Result<()> + Send + Sync + 'static,
    ) -> Self {
        Self::reading(move |path, _, stream| answer(path, stream))
    }

    /// The same, given the request's path and its body.
    pub fn reading(
        answer: impl Fn(&str, &str, &mut dyn Stream) -> io::Result<()> + Send + Sync + 'static,
    ) -> Self {
        Self::listen(None, move |request, stream| {
            answer(request.first_line().split(' ').nth(1).unwrap(), &request.text(), stream)
        })
    }

    /// Serves the files below `dir`.
    pub fn serving(dir: PathBuf) -> Self {
        Self::start(move |path, stream| match fs::read(dir.join(path.trim_start_matches('/'))) {
            Ok(file) if !path.contains("..") => Self::ok(stream, &file),
            _ => write!(stream, "HTTP/1.1 404 Not Found\r\n{EMPTY}"),
        })
    }

    /// [`Upstream::saying`] as `https://localhost`, under a new authority made in `dir`.
    pub fn with_tls(dir: &Path, text: &'static str) -> (Self, PathBuf) {
        let (authority, tls) = private_authority(dir);
        (Self::listen(Some(tls), move |_, stream| Self::ok(stream, text.as_bytes())), authority)
    }

    pub(crate) fn listen(
        tls: Option<Arc<ServerConfig>>,
        answer: impl Fn(Message, &mut dyn Stream) -> io::Result<()> + Send + Sync + 'static,
    ) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let port = listener.local_addr().unwrap().port();
        let upstream = Self { port, requests: Arc::default(), open: Arc::default() };
        let requests = upstream.requests.clone();
        let open = Arc::downgrade(&upstream.open);
        let answer = Arc::new(answer);
        thread::spawn(move || {
            for stream in listener.incoming().flatten() {
                let requests = requests.clone();
                let open = open.upgrade();
                let answer = answer.clone();
                let tls = tls.clone();
                thread::spawn(move || {
                    let _open = open;
                    let mut stream: Box<dyn Stream> = match tls {
                        Some(tls) => {
                            Box::new(StreamOwned::new(ServerConnection::new(tls).unwrap(), stream))
                        }
                        None => Box::new(stream),
                    };
                    let request = Message::read_request(&mut stream)?;
                    requests.lock().unwrap().push(request.head.clone() + &request.text());
                    answer(request, &mut *stream)
                });
            }
        });
        upstream
    }

    /// Writes a whole reply.
    pub fn ok(stream: &mut dyn Stream, body: &[u8]) -> io::Result<()> {
        write!(
            stream,
            "HTTP/1.1 200 OK\r\nConnection: close\r\nContent-Length: {}\r\n\r\n",
            body.len()
        )?;
        stream.write_all(body)?;
        stream.flush()
    }

    /// `127.0.0.1:PORT`.
    pub fn host(&self) -> String {
        format!("127.0.0.1:{}", self.port)
    }

    /// Every request so far, whole.
    pub fn requests(&self) -> Vec<String> {
        self.requests.lock().unwrap().clone()
    }

    /// How many connections it is serving now.
    pub fn connections(&self) -> usize {
        Arc::strong_count(&self.open) - 1
    }
}
