//! A stock `fossil server`, and a read-only view of its repository.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::net::TcpStream;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::{Arc, Mutex};

use nix::unistd::Pid;
use rustls::ServerConfig;
use sha1::{Digest, Sha1};

use crate::daemon::{Daemon, lock, wait_for};
use crate::front::Front;
use crate::host::{fossil, make_dir, succeed};
use crate::http::Message;
use crate::port::Port;
use crate::post::Post;

/// The repository of the project `demo`, served on loopback.
pub struct Server {
    /// The way in for nodes and jails.
    pub front: Front,
    pub(crate) project_code: String,
    pub(crate) daemon: Daemon,
    dir: PathBuf,
    sub_path: &'static str,
    port: Port,
    seen: Mutex<Seen>,
}

/// What has been read from the repository so far.
#[derive(Default)]
struct Seen {
    change_counter: [u8; 4],
    rows: BTreeSet<String>,
    posts: Vec<Post>,
}

impl Server {
    /// Makes a repository whose only user is the setup user `owner`, and that strangers cannot read.
    pub(crate) fn create(
        dir: PathBuf,
        below_sub_path: bool,
        tls: Option<Arc<ServerConfig>>,
    ) -> Self {
        make_dir(&dir, 0o700);
        let port = Port::reserve();
        let mut server = Self {
            front: Front::new(port.address(), tls),
            project_code: String::new(),
            daemon: Daemon::new(dir.join("server.log")),
            dir,
            sub_path: if below_sub_path { "/demo" } else { "" },
            port,
            seen: Mutex::default(),
        };
        succeed(server.fossil().args(["init", "--admin-user", "owner"]).arg(server.repository()));
        server.project_code = server.read_project_code();
        // The back office is a detached process, which would outlive the server.
        server.execute(&format!(
            "REPLACE INTO config(name, value, mtime) VALUES('backoffice-disable', 1, now());
             UPDATE user SET cap = '' WHERE login IN ('nobody', 'anonymous', 'reader');
             UPDATE user SET pw = '{}' WHERE login = 'owner';",
            server.secret("owner", &Self::password("owner")),
        ));
        server
    }

    /// The project's address, as a node is given it.
    pub fn url(&self) -> String {
        format!("{}{}", self.front.origin(), self.sub_path)
    }

    /// The project's address at Fossil itself, past the front.
    pub fn direct_url(&self) -> String {
        format!("http://{}{}", self.port.address(), self.sub_path)
    }

    /// The process that listens, and forks for each request.
    pub fn pid(&self) -> Pid {
        self.daemon.pid().unwrap()
    }

    /// The repository's file.
    pub fn repository(&self) -> PathBuf {
        self.dir.join("demo.fossil")
    }

    /// Starts to serve, on the same port as before.
    pub fn start(&self) {
        self.start_with(&[]);
    }

    /// Starts to serve, with more options of `fossil server`.
    pub fn start_with(&self, options: &[&str]) {
        self.serve(options, &[]);
    }

    /// Starts to serve with a clock that is off by `offset`, such as `+1d`.
    pub fn start_with_clock(&self, offset: &str) {
        let library =
            succeed(Command::new("faketime").args(["-f", "+0", "printenv", "LD_PRELOAD"]));
        self.serve(&[], &[("LD_PRELOAD", library.trim()), ("FAKETIME", offset)]);
    }

    /// Starts to serve in a time zone such as `NPT-5:45`.
    pub fn start_in_zone(&self, zone: &str) {
        self.serve(&[], &[("TZ", zone)]);
    }

    fn serve(&self, options: &[&str], variables: &[(&str, &str)]) {
        let mut command = self.fossil();
        command.envs(variables.iter().copied());
        command.arg("server").args(options).args(["--localhost", "--nojail", "--port"]);
        command.arg(self.port.address().port().to_string());
        if self.url().starts_with("https:") {
            command.arg("--https");
        }
        if self.sub_path.is_empty() {
            command.arg(self.repository());
        } else {
            command.arg("--repolist").arg(&self.dir);
        }
        self.daemon.spawn(&mut command);
        wait_for("the server to listen", || {
            self.daemon.assert_has_not_died();
            TcpStream::connect(self.port.address()).ok()
        });
        self.front.open();
    }

    /// Stops serving: connections are refused.
    pub fn stop(&self) {
        self.front.close();
        let _lock = self.front.lock();
        self.daemon.end();
    }

    /// Kills it in the middle of whatever it is doing.
    pub fn crash(&self) {
        self.front.close();
        self.daemon.end();
        // Only a writer can roll back what a killed one has left half done.
        self.execute("SELECT count(*) FROM config");
    }

    /// Serves the repository that these SQL statements make, in place of its own.
    pub fn restore(&mut self, dump: &str) {
        self.stop();
        fs::remove_file(self.repository()).unwrap();
        rusqlite::Connection::open(self.repository()).unwrap().execute_batch(dump).unwrap();
        self.project_code = self.read_project_code();
        self.seen = Mutex::default();
        self.start();
    }

    /// Copies the repository, as its operator's backup does.
    pub fn back_up(&self) {
        let _lock = self.front.lock();
        let _ = fs::remove_file(self.dir.join("backup"));
        self.sql(&self.repository(), &[], "VACUUM repository INTO 'backup'");
    }

    /// Goes back to the latest backup.
    pub fn go_back(&self) {
        self.stop();
        self.crash();
        fs::copy(self.dir.join("backup"), self.repository()).unwrap();
        *lock(&self.seen) = Seen::default();
        self.start();
    }

    /// Shuns an artifact, as the page `/shun` does. Its bytes stay until [`Server::rebuild`].
    pub fn shun(&self, hash: &str) {
        self.execute(&format!("INSERT INTO shun(uuid, mtime) VALUES('{hash}', now())"));
    }

    /// Runs `fossil rebuild`.
    pub fn rebuild(&self) {
        self.stop();
        self.command_line(&self.dir, &["rebuild", "demo.fossil"]);
        *lock(&self.seen) = Seen::default();
        self.start();
    }

    fn read_project_code(&self) -> String {
        self.query("SELECT value FROM config WHERE name = 'project-code'").remove(0)
    }

    /// Runs Fossil's command line as `owner`, in `dir`, while nobody else writes.
    pub fn command_line(&self, dir: &Path, arguments: &[&str]) {
        let _lock = self.front.lock();
        succeed(self.fossil().current_dir(dir).args(arguments));
    }

    /// The password of every login that the harness makes.
    pub fn password(login: &str) -> String {
        format!("password-of-{login}")
    }

    /// What the server stores for a password, and what signs a sync.
    pub(crate) fn secret(&self, login: &str, password: &str) -> String {
        hex::encode(Sha1::digest(format!("{}/{login}/{password}", self.project_code)))
    }

    /// Makes logins, each with its capabilities.
    pub fn add_users(&self, users: &[(&str, &str)]) {
        let rows = users.iter().map(|(login, capabilities)| {
            let secret = self.secret(login, &Self::password(login));
            format!("('{login}', '{secret}', '{capabilities}', '', now())")
        });
        let rows = rows.collect::<Vec<_>>().join(", ");
        self.execute(&format!("INSERT INTO user(login, pw, cap, info, mtime) VALUES {rows}"));
    }

    /// Changes one of its settings, or a part of its skin.
    pub fn set(&self, name: &str, value: &str) {
        let value = value.replace('\'', "''");
        self.execute(&format!(
            "REPLACE INTO config(name, value, mtime) VALUES('{name}', '{value}', now())"
        ));
    }

    /// Changes the repository behind the server's back, as its operator can.
    pub fn execute(&self, sql: &str) {
        let _lock = self.front.lock();
        self.sql(&self.repository(), &[], sql);
    }

    /// The rows of a query, with `|` between columns. It takes no write lock.
    pub fn query(&self, sql: &str) -> Vec<String> {
        self.sql(&self.repository(), &["--readonly"], sql)
    }

    fn sql(&self, repository: &Path, options: &[&str], sql: &str) -> Vec<String> {
        let mut command = self.fossil();
        command.arg("sql").args(options).arg("-R").arg(repository);
        command.args([".timeout 30000", ".mode list", sql]);
        succeed(&mut command).lines().map(str::to_owned).collect()
    }

    fn fossil(&self) -> Command {
        let mut command = Command::new(fossil());
        command.env_clear().env("FOSSIL_HOME", &self.dir).env("USER", "owner");
        command.current_dir(&self.dir);
        command
    }

    /// Every forum post and ticket change, held ones too, in the order in which they were read.
    /// Those of one sender are in the order of their arrival.
    pub fn posts(&self) -> Vec<Post> {
        self.posts_where(|_| true)
    }

    /// Those of [`Server::posts`] that are `wanted`.
    pub(crate) fn posts_where(&self, wanted: impl Fn(&Post) -> bool) -> Vec<Post> {
        let mut seen = lock(&self.seen);
        // SQLite counts commits in the file's header, so that an idle look costs no process.
        let mut change_counter = [0; 4];
        File::open(self.repository()).unwrap().read_exact_at(&mut change_counter, 24).unwrap();
        if change_counter != seen.change_counter {
            seen.change_counter = change_counter;
            let known = seen.rows.iter().map(String::as_str).collect::<Vec<_>>().join(",");
            for row in self.query(&format!(
                "SELECT rid, uuid, login, hex(content('rid:' || rid))
                   FROM blob JOIN rcvfrom USING(rcvid) JOIN user USING(uid)
                  WHERE size >= 0 AND rid NOT IN ({known}) ORDER BY rcvid, rid"
            )) {
                let [rid, hash, sender, bytes] = row.split('|').collect::<Vec<_>>()[..] else {
                    panic!("unexpected row {row}");
                };
                seen.rows.insert(rid.to_owned());
                seen.posts.extend(Post::parse(hash, sender, &hex::decode(bytes).unwrap()));
            }
        }
        seen.posts.iter().filter(|post| wanted(post)).cloned().collect()
    }

    /// Sends a request as a browser on the project's own pages would, past the front.
    pub(crate) fn request(&self, page: &str, cookie: &str, body: Option<(&str, &[u8])>) -> Message {
        let method = if body.is_some() { "POST" } else { "GET" };
        let (content_type, body) = body.unwrap_or(("text/plain", &[]));
        let head = format!(
            "{method} {}/{page} HTTP/1.0\r\nHost: {}\r\nReferer: {}/{page}\r\nCookie: {cookie}\r\n\
             User-Agent: Mozilla/5.0 Firefox/128.0\r\n\
             Content-Type: {content_type}\r\nContent-Length: {}\r\n\r\n",
            self.sub_path,
            self.front.host(),
            self.url(),
            body.len(),
        );
        let reply = Message { head, body: body.to_vec() }.send_to(self.port.address());
        reply.unwrap_or_else(|cause| panic!("{method} {page}: {cause}"))
    }
}

impl Drop for Server {
    /// libfaketime cleans up only after a process that exits by itself.
    fn drop(&mut self) {
        let Some(pid) = self.daemon.pid() else { return };
        for name in ["faketime_shm", "sem.faketime_sem"] {
            let _ = fs::remove_file(format!("/dev/shm/{name}_{pid}"));
        }
    }
}
