//! Writing unversioned files to a real Fossil: the one that `FOSSIL` names, or else the one in `PATH`.

use std::net::TcpListener;
use std::os::fd::OwnedFd;
use std::path::Path;
use std::process::Command;

use ocx_fossil::Fault;
use ocx_fossil::http::Http;
use ocx_fossil::sync::Sync;
use ocx_fossil::unversioned::Change;
use tempfile::TempDir;

struct Server {
    dir: TempDir,
    url: String,
}

fn fossil(dir: &Path) -> Command {
    let mut command = Command::new(std::env::var_os("FOSSIL").unwrap_or("fossil".into()));
    command.current_dir(dir).env("FOSSIL_HOME", dir).env("USER", "owner");
    command
}

impl Server {
    fn new() -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let url = format!("http://{}", listener.local_addr().unwrap());
        let server = Self { dir: TempDir::new().unwrap(), url };
        server.run("init r.fossil");
        server.run("settings backoffice-disable 1 -R r.fossil");
        server.run("user new node node password -R r.fossil");
        server.run("user capabilities node ay -R r.fossil");
        let dir = server.dir.path().to_owned();
        std::thread::spawn(move || {
            for socket in listener.incoming() {
                let socket = OwnedFd::from(socket.unwrap());
                let mut command = fossil(&dir);
                command.args(["http", "r.fossil", "--nojail"]);
                command.stdin(socket.try_clone().unwrap()).stdout(socket).status().unwrap();
            }
        });
        server
    }

    fn run(&self, line: &str) -> Vec<u8> {
        let output = fossil(self.dir.path()).args(line.split(' ')).output().unwrap();
        assert!(output.status.success(), "{line}: {output:?}");
        output.stdout
    }

    async fn connect(&self) -> Sync {
        let http = Http::new(self.url.parse().unwrap(), None).unwrap();
        Sync::connect(http, "node", &"password".into()).await.unwrap()
    }
}

fn file(name: &str, content: impl Into<Vec<u8>>) -> Change {
    (name.to_owned(), Some(content.into()))
}

#[tokio::test]
async fn the_last_write_wins_whatever_time_earlier_ones_gave() {
    let server = Server::new();
    for (text, now) in [("a", 9000), ("b", 9000), ("a", 9000), ("c", 5), ("", 5), ("d\n", 5)] {
        server.connect().await.write_unversioned(&[file("x/f", text)], now).await.unwrap();
        assert_eq!(server.run("uv cat x/f -R r.fossil"), text.as_bytes());
    }
    let sync = server.connect().await;
    let stale = sync.unversioned().await.unwrap();
    sync.write_unversioned(&[("x/f".into(), None), ("never".into(), None)], 99_000).await.unwrap();
    assert_eq!(server.run("uv ls -R r.fossil"), b"");

    let large = vec![b'x'; 2 << 20];
    let files = [file("small", "s"), file("large", large.clone()), file("x/f", "back")];
    let catalog = sync.update_unversioned(stale, &files, 5).await.unwrap();
    assert_eq!(catalog.files.keys().collect::<Vec<_>>(), ["large", "small", "x/f"]);
    assert_eq!(server.run("uv cat x/f -R r.fossil"), b"back");
    assert!(server.run("uv cat large -R r.fossil") == large);
}

#[tokio::test]
async fn a_login_without_y_and_a_name_that_is_not_plain_are_refused() {
    let server = Server::new();
    let sync = server.connect().await;
    let odd = sync.write_unversioned(&[file("f", "a"), file("a b", "a")], 1).await;
    assert!(matches!(odd, Err(Fault::Refused { .. })), "{odd:?}");

    let with_y = sync.unversioned().await.unwrap();
    server.run("user capabilities node a -R r.fossil");
    let fresh = sync.write_unversioned(&[file("f", "a")], 1).await;
    assert!(matches!(fresh, Err(Fault::Unauthorized { .. })), "{fresh:?}");
    let stale = sync.update_unversioned(with_y, &[file("f", "a")], 1).await;
    assert!(matches!(stale, Err(Fault::Unauthorized { .. })), "{stale:?}");
    assert_eq!(server.run("uv ls -R r.fossil"), b"");
}
