//! `ocx2 runs` in a forum with a long history.

use ocx_tests::Order;

use super::shell::Shell;

#[test]
fn a_short_list_reads_only_the_newest_threads() {
    let lab = super::quiet_lab();
    let runs = [(); 6].map(|()| lab.user("alice").posts(Order::shell("true")));
    let shell = Shell::of(&lab, "bob");

    let before = lab.server.front.requests().len();
    let newest = shell.run(&["runs", "--limit", "1", "--json"]).json();
    let requests = lab.server.front.requests().split_off(before);
    assert_eq!(newest[0]["run"], runs[5].hash);
    assert_eq!(requests.iter().filter(|request| request.contains("/forumthread/")).count(), 1);
    assert_eq!(shell.run(&["runs", "--json"]).json().as_array().unwrap().len(), 6);
}
