//! Who may have a job run with secrets.

use super::play;

const DEPLOY: &str = "job.deploy = { secrets = 'KEY', run = 'x' }";
const RELEASE: &str = "job.ship = { tags = 'v*', publish = 'out', run = 'x' }";
const WAITS: &str = "waiting, post deploy waits in t1";

#[test]
fn a_pushers_check_in_waits_for_an_approval_of_its_own() {
    play(
        DEPLOY,
        &[
            ("trusted", &[("commit a", "start deploy (commit)")]),
            (
                "approved",
                &[
                    ("commit a by=pusher", WAITS),
                    ("gate a", "pending"),
                    ("approve a", "start deploy (commit)"),
                    ("approve a", "refuse: no job of a waits for approval"),
                    ("pass a deploy", "passed, mark +passed, answer"),
                    ("commit b by=pusher", "waiting, post deploy waits in t2"),
                ],
            ),
            (
                "asking for a check approves nothing",
                &[("commit a by=pusher", WAITS), ("check a", "waiting, answer")],
            ),
            (
                "an error is not tried again",
                &[("commit a", "start deploy (commit)"), ("error a deploy", "error")],
            ),
            (
                "a move ends an approval",
                &[
                    ("commit a by=pusher", WAITS),
                    ("approve a", "start deploy (commit)"),
                    ("kill a deploy", "stopped, answer"),
                    ("retry a on=live", "waiting, answer, post deploy waits in t1"),
                ],
            ),
            (
                "a lost thread",
                &[("commit a by=pusher", WAITS), ("lose a t1", "post deploy waits in t2")],
            ),
        ],
    );
}

#[test]
fn a_pusher_can_neither_repeat_a_deployment_nor_bring_an_old_one_back() {
    play(
        DEPLOY,
        &[
            (
                "passed",
                &[
                    ("commit a", "start deploy (commit)"),
                    ("pass a deploy", "passed, mark +passed"),
                    ("check a by=pusher", "answer"),
                    ("check a", "start deploy (check)"),
                ],
            ),
            ("old", &[("check a by=pusher old=yes", "waiting, answer, post deploy waits in t1")]),
            (
                "the newest, which has failed",
                &[
                    ("commit a", "start deploy (commit)"),
                    ("fail a deploy", "failed, mark +bgcolor +failed, post TurnedRed in t1"),
                    ("retry a by=pusher", "start deploy (retry)"),
                ],
            ),
        ],
    );
}

#[test]
fn a_tags_job_has_the_tags_trust_alone() {
    play(
        RELEASE,
        &[
            ("a trusted tag", &[("commit a by=pusher", ""), ("tag a v1", "start ship (tag v1)")]),
            (
                "a pusher's tag, and a second one before the approval",
                &[
                    ("tag a v1 by=pusher", "waiting, post ship waits in t1"),
                    ("tag a v2 by=pusher", ""),
                    ("approve a", "start ship (tag v1)"),
                ],
            ),
            (
                "a retry keeps the tag",
                &[
                    ("tag a v1", "start ship (tag v1)"),
                    ("kill a ship", "stopped"),
                    ("retry a", "start ship (retry v1)"),
                ],
            ),
        ],
    );
}

#[test]
fn a_pusher_writes_no_cache_that_reaches_a_trusted_job() {
    let file = "job.lint.run = 'x'\njob.build = { keep = 'out', run = 'x' }
                job.ship = { needs = 'build', publish = 'out', run = 'x' }";
    let start = "start lint (commit), start build (commit)";
    play(
        file,
        &[
            (
                "a pusher",
                &[
                    ("commit a by=pusher", start),
                    ("caches a lint", "guarded false, saves true"),
                    ("caches a build", "guarded true, saves false"),
                ],
            ),
            ("an admin", &[("commit a", start), ("caches a build", "guarded true, saves true")]),
        ],
    );
}
