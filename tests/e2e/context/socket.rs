//! Which runs may ask, and what `ocx2` says inside one when it cannot do something.

use ocx_tests::{Lab, Order, json};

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
