//! The promises about triggers. They look at the server's branches, posts and tags.

use ocx_core::run::record::Record;
use ocx_protocol::report::{Exit, Reason};

use crate::branches::is_watched;
use crate::people::{Asked, Fate};
use crate::server::Server;
use crate::world::World;

pub const CHECKED: &str = "the newest leaf of each watched branch gets a result";
pub const CHECKED_ONCE: &str = "nothing is checked twice";
pub const WATCHED: &str = "only a new check-in of a watched branch is checked";
pub const TAGGED: &str = "a check leaves one tag, which agrees with its run";
pub const REPLACED: &str = "a replaced check is told so once, and has done nothing";
pub const ON_TIME: &str = "a schedule fires once each time that it is due";

const MINUTE: i64 = 60_000;

/// What a trigger's run is for.
#[derive(Clone, Debug)]
pub struct Check {
    pub trigger: String,
    pub branch: String,
    pub checkin: String,
    /// The host's date when it was made.
    pub date: i64,
}

/// Enters a run that a trigger has made, since its process may start before the server has its post.
/// At the end, that post must bear out what is entered here.
pub fn on_admission(world: &World, run: &Record) {
    let Some(trigger) = run.trigger.clone() else { return };
    if world.asked.borrow().iter().any(|it| it.id == run.id.as_str()) {
        return;
    }
    let branch = run.branch.clone().unwrap();
    let checkin = run.checkin.clone().unwrap().to_string();
    let what = if trigger == "nightly" { "scheduled checks" } else { "checks" };
    world.note(what, format_args!("{:.12} of {checkin:.12} on {branch}", run.id));
    world.asked.borrow_mut().push(Asked {
        id: run.id.to_string(),
        thread: run.thread.clone().unwrap(),
        sender: "node",
        user: "builder",
        fate: Fate::Allowed,
        session: None,
        limit: None,
        has_login: false,
        has_step: world.one_in(3),
        stopped: false,
        barred: false,
        check: Some(Check { trigger, branch, checkin, date: world.host_date() }),
    });
}

fn is_replaced(server: &Server, run: &Asked) -> bool {
    matches!(server.ended(&run.id), Some(Reason::Stopped { by }) if by == "node")
}

pub fn at_the_end(world: &World) {
    let server = world.server.borrow();
    let asked = world.asked.borrow();
    let all = Vec::from_iter(asked.iter().filter_map(|run| Some((run, run.check.as_ref()?))));
    for (index, &(run, check)) in all.iter().enumerate() {
        let id = &run.id;
        let posted = server.find(id).is_some_and(|(_, it)| it.post.text.contains(&check.checkin));
        let of = server.branches.find(&check.checkin);
        let wanted = match &*check.trigger {
            "nightly" => of.branch == "trunk",
            _ => is_watched(&of.branch) && !of.history,
        };
        world.require(posted && wanted && of.branch == check.branch, WATCHED, id);

        let alike = |it: &&Check| it.trigger == check.trigger && it.branch == check.branch;
        let later = Vec::from_iter(all[index + 1..].iter().map(|it| it.1).filter(alike));
        let replaced = is_replaced(&server, run);
        let told = server.about(id).filter(|it| it.post.text.contains("takes its place")).count();
        world.require(told == usize::from(replaced), REPLACED, id);
        if replaced {
            world.note("replaced checks", format_args!("{id:.12}"));
            let launched = world.keepers.borrow().iter().any(|it| it.run == *id);
            let began = launched || world.stepped.borrow().contains(id);
            world.require(!later.is_empty() && !began, REPLACED, id);
        }
        if check.trigger == "nightly" {
            world.require(
                later.iter().all(|it| it.date / MINUTE > check.date / MINUTE),
                ON_TIME,
                id,
            );
        } else if !replaced {
            world.require(later.iter().all(|it| it.checkin != check.checkin), CHECKED_ONCE, id);
        }
        world.require(tags_agree(&server, run, check), TAGGED, id);
    }
    let is_of_a_check = |value: &str| all.iter().any(|(run, _)| value.ends_with(&run.id));
    world.require(server.branches.tags.iter().all(|tag| is_of_a_check(&tag.value)), TAGGED, "");

    for head in server.branches.heads().iter().filter(|it| is_watched(&it.branch) && !it.history) {
        let mut own =
            all.iter().filter(|(_, it)| it.trigger == "checks" && it.checkin == head.hash);
        world.require(own.any(|(run, _)| !is_replaced(&server, run)), CHECKED, &head.hash);
    }
    let date_was_true = world.date_error.get() == 0 && world.booted.get() <= 0;
    if world.config.project.values().any(|it| it.trigger.contains_key("nightly")) && date_was_true {
        let fired = all.iter().filter(|(_, it)| it.trigger == "nightly").map(|(_, it)| it.date);
        let last = fired.fold(world.watching_since.get(), i64::max);
        world.require(last / MINUTE >= (world.host_date() - 5000) / MINUTE, ON_TIME, "");
    }
}

fn tags_agree(server: &Server, run: &Asked, check: &Check) -> bool {
    let tags = server.branches.tags.iter().filter(|tag| tag.value.ends_with(&run.id));
    let found = Vec::from_iter(tags.map(|it| format!("{} {} {}", it.name, it.checkin, it.value)));
    let result = match server.ended(&run.id) {
        Some(Reason::Stopped { .. }) | None => return found.is_empty(),
        Some(Reason::Exited(Exit::Code(0))) => "passed",
        Some(_) => "failed",
    };
    found == [format!("ocx-{} {} {result} {}", check.trigger, check.checkin, run.id)]
}
