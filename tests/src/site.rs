//! One of a node's own HTTP ports, as a client sees it.

use std::net::SocketAddr;

use crate::http::Message;
use crate::port::Port;

/// A loopback port that is set aside for a node's `[web]` or `[metrics]`.
pub struct Site(Port);

/// What a node answered.
#[derive(Debug)]
pub struct Reply {
    pub status: u16,
    pub text: String,
    head: String,
}

impl Site {
    /// Sets a port aside.
    pub fn reserve() -> Self {
        Self(Port::reserve())
    }

    /// Where it is.
    pub fn address(&self) -> SocketAddr {
        self.0.address()
    }

    /// The line of configuration that has a node listen there.
    pub fn listen(&self) -> String {
        format!("listen = \"{}\"", self.address())
    }

    /// The whole address of `path`.
    pub fn url(&self, path: &str) -> String {
        format!("http://{}{path}", self.address())
    }

    /// Asks for `path`, as a stranger.
    #[track_caller]
    pub fn get(&self, path: &str) -> Reply {
        self.send("GET", path, &[], "")
    }

    /// Sends any request. `path` goes as it is written, and each header is a whole line.
    #[track_caller]
    pub fn send(&self, method: &str, path: &str, headers: &[&str], body: &str) -> Reply {
        let headers: String = headers.iter().map(|line| format!("{line}\r\n")).collect();
        let head = format!(
            "{method} {path} HTTP/1.1\r\nHost: {}\r\nContent-Length: {}\r\n{headers}\r\n",
            self.address(),
            body.len()
        );
        let reply = Message { head, body: body.into() }.send_to(self.address()).unwrap();
        let status = reply.first_line().split(' ').nth(1).unwrap().parse().unwrap();
        Reply { status, text: reply.text(), head: reply.head }
    }
}

impl Reply {
    /// The value of a header, which it must have.
    #[track_caller]
    pub fn header(&self, name: &str) -> String {
        let head = Message { head: self.head.clone(), body: Vec::new() };
        head.header(name).unwrap_or_else(|| panic!("no {name} in {}", self.head)).to_owned()
    }

    /// The target of each link, in order.
    pub fn links(&self) -> Vec<String> {
        let targets = self.text.split(" href=\"").skip(1).filter_map(|rest| rest.split('"').next());
        targets.map(|target| target.replace("&amp;", "&")).collect()
    }
}
