//! What the store promises its shell, where a simulated schedule would seldom show it.

use ocx_core::config::Config;
use ocx_core::time::Now;
use ocx_node::store::{Mark, Store};
use rusqlite::Connection;

fn store() -> Store {
    let config = Config::parse("name = 'lab-1'").unwrap();
    Store::over(Connection::open_in_memory().unwrap(), config.into()).unwrap()
}

#[test]
fn the_steady_clock_goes_on_after_a_reboot_with_the_date_set_back() {
    let mut store = store();
    assert_eq!(store.clock("first", 1000).unwrap().anchor, 1000);
    let mark = Mark { code: "code".into(), since: 0 };
    store
        .transact(Now { tick: 9000, date: 0 }, |tx| tx.mark_history(&"demo".into(), &mark, ""))
        .unwrap();
    assert_eq!(store.clock("first", 5).unwrap().anchor, 1000);
    assert_eq!(store.clock("second", 5).unwrap().anchor, 9000);
    assert_eq!(store.clock("third", 20_000).unwrap().anchor, 20_000);
}
