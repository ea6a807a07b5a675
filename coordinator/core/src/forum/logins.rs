//! A run's login on the server: the dates of its changes, whose it is, and what it may still hold.
//!
//! Fossil changes a user's row only for a later date. The row is dated at the run's admission and its
//! disabling later, so a request that reaches the server late cannot bring the login back. Dates are in
//! Unix seconds on the server's clock.

use ocx_fossil::users::{User, Users, run_login, user_of_run_login};

use crate::run::record::Record;

/// The date with which the login is made, however often that is tried.
pub fn made_at(run: &Record) -> i64 {
    run.admitted / 1000
}

/// The date with which it is disabled, if the server's time is `now`.
pub fn disabled_at(run: &Record, now: i64) -> i64 {
    now.max(made_at(run)) + 1
}

/// The info field of a login that `node` makes for a run of `user`. It outlasts the node's store.
pub fn info(user: &str, node: &str) -> String {
    format!("ocx-run {user} on {node}")
}

/// The same once it is disabled. The list of users does not show that a password is gone.
pub fn info_when_disabled(user: &str, node: &str) -> String {
    format!("{}, ended", info(user, node))
}

/// Who made a run's login that may still work.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Maker {
    ThisNode,
    /// Some node of the first release, which left its name out. Such a login may still work.
    Unnamed,
}

/// The logins that may work and that `node` may have made.
pub fn in_use<'u>(users: &'u Users, node: &str) -> Vec<(&'u str, Maker)> {
    let is_alone = users.0.keys().filter(|login| users.is_node(login)).count() == 1;
    let maker = |(login, row): (&'u String, &User)| {
        let user = user_of_run_login(login)?;
        let holds_any = !row.capabilities.is_empty();
        let maker = match &row.info {
            it if *it == info(user, node) => Maker::ThisNode,
            _ if !holds_any => return None,
            it if *it == info_when_disabled(user, node) => Maker::ThisNode,
            it if it.strip_prefix("ocx-run ") != Some(user) => return None,
            _ if is_alone => Maker::ThisNode,
            _ => Maker::Unnamed,
        };
        Some((login.as_str(), maker))
    };
    users.0.iter().filter_map(maker).collect()
}

pub fn is_of(run: &Record, login: &str) -> bool {
    run.has_login && run_login(&run.user, &run.id) == login
}

/// The capabilities to which a live run's login must be cut, if it has any that its user has not.
pub fn narrowed(users: &Users, run: &Record, login: &str) -> Option<String> {
    let held = &users.0.get(login)?.capabilities;
    let is_due = |capability: &char| {
        run.capabilities.contains(*capability) && users.holds(&run.user, *capability)
    };
    Some(held.chars().filter(is_due).collect()).filter(|due: &String| due != held)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_node_takes_only_its_own_logins_for_its_own() {
        let mut users = Users::from_iter([
            ("lab-1", "a", "ocx-node"),
            ("b+000000000001", "", "ocx-run b on lab-1"),
            ("b+000000000002", "", "ocx-run b on lab-1, ended"),
            ("b+000000000003", "i", "ocx-run b on lab-1, ended"),
            ("b+000000000004", "i", "ocx-run b on lab-10"),
            ("b+000000000005", "i", "ocx-run b"),
            ("b+000000000006", "", "ocx-run b"),
            ("b+000000000007", "i", "a person"),
            ("b", "i", "ocx-run b on lab-1"),
        ]);
        let found = |users: &Users| {
            let mut all = in_use(users, "lab-1");
            all.sort_by_key(|it| it.0);
            all.into_iter()
                .map(|(login, by)| format!("{} {by:?}", &login[13..]))
                .collect::<Vec<_>>()
        };
        assert_eq!(found(&users), ["1 ThisNode", "3 ThisNode", "5 ThisNode"]);
        users.0.extend(Users::from_iter([("lab-2", "a", "ocx-node")]).0);
        assert_eq!(found(&users), ["1 ThisNode", "3 ThisNode", "5 Unnamed"]);
    }
}
