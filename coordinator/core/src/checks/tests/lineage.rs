//! Which check-ins an approval would have to cover.

use ocx_fossil::Signed;
use ocx_fossil::pages::Receipt;
use ocx_fossil::users::Users;
use ocx_protocol::run::Network;

use crate::checks::Unvouched;
use crate::checks::trust::{Lineage, MAX_LINEAGE, network_limit};
use crate::config::Config;
use crate::forum::authority::Authority;

/// Walks check-ins, newest first. Each is the login that sent it, and may go on with `/NAME` for the name
/// on it, `@old` if it is older than the store, `@marked` if the node has marked it too,
/// or `@file` if it is also a file. `?` has no receipt.
fn unvouched(line: &[&str]) -> String {
    let text = "name = 'a'\n[project.p]\nurl = 'http://x'\nlogin = 'node'\npassword_file = '/p'\n\
                user.b = {}\nci = { user = 'b', trusted = ['al'] }";
    let config = Config::parse(text).unwrap();
    let users =
        Users::from_iter([("node", "a", ""), ("boss", "s", ""), ("al", "i", ""), ("eve", "i", "")]);
    let served = line.iter().rposition(|it| it.ends_with("@marked")).map_or(0, |place| place + 1);
    let authority = Authority { project: &config.project["p"], users: &users };
    let mut lineage = Lineage::new(authority, 100, served);
    for (place, words) in line.iter().enumerate() {
        let (who, kind) = words.split_once('@').unwrap_or((words, ""));
        let (sender, user) = who.split_once('/').unwrap_or((who, who));
        let signed =
            Signed { hash: place.to_string(), user: user.into(), is_also_a_file: kind == "file" };
        let time = if kind == "old" || kind == "marked" { 99 } else { 100 };
        let receipt =
            (sender != "?").then(|| Receipt { sender: sender.into(), time, only_a_post: false });
        if !lineage.visit(&signed, receipt.as_ref(), place + 1 < line.len()) {
            break;
        }
    }
    let name = |it: &Unvouched| match it {
        Unvouched::Checkin(checkin, _) | Unvouched::Move(checkin, _) => checkin.to_string(),
        Unvouched::More => "more".into(),
    };
    lineage.unvouched.iter().map(name).collect::<Vec<_>>().join(" ")
}

#[test]
fn every_check_in_since_the_last_vouched_one_must_be_a_trusted_logins_own() {
    for (line, expected) in [
        (&["boss", "al"][..], ""),
        (&["boss", "eve", "al", "eve"], "1 3"),
        (&["boss", "eve/boss", "boss/al", "boss@file"], "1 2 3"),
        (&["boss", "node", "b+0123456789ab/b"], "1 2"),
        (&["boss", "eve@old", "eve"], ""),
        (&["eve@old", "boss@old"], "0"),
        (&["boss", "eve@old", "boss@marked", "eve@old"], "1"),
        (&["boss", "?", "boss", "?"], "1"),
        (&["boss"; MAX_LINEAGE], ""),
        (&["boss"; MAX_LINEAGE + 1], "more"),
    ] {
        assert_eq!(unvouched(line), expected, "{line:.4?}");
    }
}

#[test]
fn a_check_has_no_more_network_than_any_agent_whose_work_it_holds() {
    let only = |host: &str| Some(Network::Allow(vec![host.into()]));
    let closed = Some(Network::Closed);
    for (agents, limit) in [
        (vec![], None),
        (vec![Some(Network::Host)], None),
        (vec![Some(Network::Host), only("a:1")], only("a:1")),
        (vec![only("a:1"), only("b:1")], closed.clone()),
        (vec![closed.clone()], closed.clone()),
        (vec![None], closed.clone()),
    ] {
        assert_eq!(network_limit(&agents), limit, "{agents:?}");
    }
}
