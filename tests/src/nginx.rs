//! A real nginx, as a site would put in front of its Fossil server or of a node's page.

use std::io::{Write, stderr};
use std::net::TcpStream;
use std::path::Path;
use std::process::Command;

use crate::daemon::{Daemon, wait_for};
use crate::host::{make_dir, write_file};
use crate::lab::Lab;
use crate::port::Port;

const PROGRAM: &str = "/usr/sbin/nginx";

/// It serves one path over TLS, on loopback, until it is dropped.
pub struct Nginx {
    daemon: Daemon,
    port: Port,
}

impl Nginx {
    /// `lab` must serve HTTPS below a sub-path, and lends its certificate. `None` without nginx.
    pub fn in_front_of(lab: &Lab) -> Option<Self> {
        Self::in_front_with(lab, "")
    }

    /// The same with more directives. `limit_req` can name the zone `two_a_second`.
    pub fn in_front_with(lab: &Lab, directives: &str) -> Option<Self> {
        let behind = lab.server.front.address();
        let pass = format!("proxy_pass https://{behind}; proxy_set_header Host $http_host;");
        Self::serving(lab, &format!("location /demo {{ {pass} {directives} }}"))
    }

    /// The same with any `location` block. Without nginx it says that the test is skipped.
    pub fn serving(lab: &Lab, location: &str) -> Option<Self> {
        if !Path::new(PROGRAM).exists() {
            // Installing it starts a public web server, so only CI does that unasked.
            let test = std::thread::current().name().unwrap_or_default().to_owned();
            let _ = writeln!(stderr(), "\n==== SKIPPED: {test}, because nginx is not installed");
            return None;
        }
        let dir = lab.dir().join("nginx");
        let port = Port::reserve();
        let listen = port.address();
        let temporary = ["client_body", "proxy", "fastcgi", "uwsgi", "scgi"];
        let temporary = temporary.map(|name| format!("{name}_temp_path {name};")).join(" ");
        let config = format!(
            "daemon off; master_process off; pid pid; events {{}}
             http {{
                 {temporary} access_log /dev/stderr; gzip on;
                 limit_req_zone $binary_remote_addr zone=two_a_second:1m rate=2r/s;
                 server {{
                     listen {listen} ssl;
                     ssl_certificate ../front.pem; ssl_certificate_key ../front.key;
                     {location}
                 }}
             }}"
        );
        make_dir(&dir, 0o700);
        write_file(&dir.join("nginx.conf"), &config, 0o644);
        let daemon = Daemon::new(dir.join("nginx.log"));
        daemon
            .spawn(Command::new(PROGRAM).args(["-e", "stderr", "-c", "nginx.conf", "-p"]).arg(dir));
        wait_for("nginx to listen", || {
            daemon.assert_has_not_died();
            TcpStream::connect(listen).ok()
        });
        Some(Self { daemon, port })
    }

    /// The project's address through it.
    pub fn url(&self) -> String {
        format!("https://localhost:{}/demo", self.port.address().port())
    }

    /// Its scheme, address and port, as a browser reaches it.
    pub fn origin(&self) -> String {
        format!("https://{}", self.port.address())
    }

    /// A line for each request, and its complaints.
    pub fn log(&self) -> String {
        self.daemon.log()
    }
}
