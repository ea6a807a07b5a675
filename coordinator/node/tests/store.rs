//! What the store promises its shell, where a simulated schedule would seldom show it.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use ocx_core::config::Config;
use ocx_core::ids::ProjectName;
use ocx_core::run::machine::Event;
use ocx_core::time::Now;
use ocx_fossil::Leaf;
use ocx_fossil::users::Users;
use ocx_node::store::{Mark, Store, Tx};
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

/// One slot, and the triggers `a` and `b`.
fn two_triggers() -> Config {
    let text = "name = 'lab-1'\nmax_processes = 1\n[project.demo]\nurl = 'http://server.invalid'\n\
                login = 'node'\npassword_file = '/p'\nuser.builder.network = true\n\
                trigger.a = { branches = ['*'], pattern = '/p' }\n\
                trigger.b = { branches = ['*'], pattern = '/p' }";
    let pattern = r#"{"sandbox": {"network": true},
        "process": {"user": "builder", "command": ["work"]}, "workspace": [
        {"step": "directory", "at": "$$root$$/$$user$$/$$run$$"},
        {"step": "clone", "into": "$$workspace$$/clone"},
        {"step": "checkout", "of": "trunk", "into": "$$workspace$$/tree"}]}"#;
    let mut config = Config::parse(text).unwrap();
    for trigger in config.project.values_mut().flat_map(|it| it.trigger.values_mut()) {
        trigger.set_pattern(pattern, "lab-1").unwrap();
    }
    config
}

#[test]
fn a_failed_commit_costs_no_party_its_turn() {
    let mut db = Connection::open_in_memory().unwrap();
    let fails = Arc::new(AtomicBool::new(false));
    let hook = fails.clone();
    db.commit_hook(Some(move || hook.swap(false, Relaxed))).unwrap();
    let mut store = Store::over(db, two_triggers().into()).unwrap();
    let project = ProjectName::from("demo");
    let now = Now { tick: 1, date: 1_700_000_000_000 };
    let users = Users::from_iter([("node", "a", "ocx-node"), ("builder", "gi", "")]);
    let leaves = ["1", "2"].map(|it| Leaf { branch: it.into(), checkin: it.repeat(64).into() });
    let queue = |tx: &mut Tx<'_>| {
        tx.set_open(&project, true);
        tx.mark_history(&project, &Mark { code: "code".into(), since: 0 }, "")?;
        tx.pull_triggers(&project, &[], &users)?;
        tx.pull_triggers(&project, &leaves, &users)?;
        tx.apply_to_live(&project, &Event::Checked)
    };
    store.transact(now, queue).unwrap();
    let holder = |store: &mut Store| {
        let (live, _) = store.transact(now, |tx| tx.live()).unwrap();
        live.iter().find(|run| run.state.holds_slot()).unwrap_or_else(|| panic!("{live:?}")).clone()
    };
    let first = holder(&mut store);
    let end = |tx: &mut Tx<'_>| tx.apply(&first.id, Event::NotPrepared("no".into()));
    fails.store(true, Relaxed);
    assert!(store.transact(now, end).is_err());
    store.transact(now, end).unwrap();
    assert_ne!(holder(&mut store).party(), first.party());
}
