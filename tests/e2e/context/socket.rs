//! Which runs may ask, and what `ocx2` says inside one when it cannot do something.

use std::io::{Read, Write};
use std::os::unix::net::UnixListener;
use std::process::Command;

use ocx_tests::{Lab, Order, Said, json};

#[test]
fn a_clone_lets_a_run_read_and_not_post_and_no_error_advises_logging_in() {
    let lab = Lab::start();
    let asks = "exec 2>&1; ocx2 thread | head -1; ocx2 post Hello.; ocx2 runs --of trunk; true";
    let bare = lab.admin().posts_run(Order::shell(asks));
    let commands = "for words in runs 'runs abcdef' 'watch abcdef' 'stop abcdef' 'retry trunk' logout \
                    login 'login http://localhost' 'create x' 'pattern list' 'pattern show x' \
                    'runs --of trunk --server http://localhost'; \
                    do ocx2 $words; HOME= ocx2 $words; done";
    let order = Order::shell(&format!("{asks}; {commands}; true"));
    let clone = json!({"step": "clone", "into": "$$workspace$$/clone"});
    let said = lab.admin().posts_run(order.adding("workspace", clone)).output();

    assert_eq!(bare.output().matches("cannot ask its node").count(), 2, "{}", bare.output());
    assert!(said.starts_with("Thread ") && said.contains("this run may not post"), "{said}");
    assert_eq!(said.matches("ocx2 reaches only the run's own node").count(), 24, "{said}");
    assert!(!said.contains("login") && !said.contains("logged in"), "{said}");
}

#[test]
fn a_node_that_only_takes_posts_is_called_old() {
    let directory = tempfile::tempdir().unwrap();
    let socket = directory.path().join("socket");
    let listener = UnixListener::bind(&socket).unwrap();
    let released = std::thread::spawn(move || {
        let mut stream = listener.accept().unwrap().0;
        let mut length = [0; 4];
        stream.read_exact(&mut length).unwrap();
        writeln!(stream, "{}", json!({"error": "the text is too long"})).unwrap();
        u32::from_be_bytes(length)
    });
    let mut ocx2 = Command::new(ocx_tests::binaries().join("ocx2"));
    ocx2.arg("thread").env("OCX_RUN", "abc").env("OCX_SOCKET", &socket);
    Said::by(&mut ocx2).assert_failed(&["the node is older than this ocx2"]);
    assert!(released.join().unwrap() > 512 << 10);
}
