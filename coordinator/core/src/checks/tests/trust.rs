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
                    ("commit b by=pusher", WAITS),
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
                "approving the newest settles those before it",
                &[
                    ("commit a by=pusher", WAITS),
                    ("commit b by=pusher", WAITS),
                    ("approve b", "start deploy (commit)"),
                    ("begin b deploy", "mark +began, skipped"),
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
fn an_approval_covers_exactly_what_was_announced() {
    let other = "refuse: that is not what waits now; read the latest post about the check-in, and then say:";
    let staged = [("commit a by=pusher on=staging", WAITS)];
    let seen = [
        ("commit a by=pusher on=live", "waiting, post deploy waits in t2"),
        ("approve a in=t1", &format!("{other} @lab-1 approve a \"live\"")),
    ];
    let unseen = [
        ("move a by=pusher on=live", ""),
        ("approve a in=t1", "waiting, answer, post deploy waits in t2"),
    ];
    let started = "start deploy (commit)";
    play(
        DEPLOY,
        &[
            (
                "a move, and its name",
                &[&staged[..], &seen, &[("approve a live", started)]].concat(),
            ),
            (
                "a move, and its thread",
                &[&staged[..], &seen, &[("approve a in=t2", started)]].concat(),
            ),
            ("a move that the node has not seen", &[&staged[..], &unseen].concat()),
            (
                "a trusted check-in that a pusher moves",
                &[
                    ("commit a", started),
                    (
                        "move a by=pusher on=live",
                        "stop deploy of a, waiting, post deploy waits in t1",
                    ),
                ],
            ),
        ],
    );
    play(
        &format!("{DEPLOY}\n{RELEASE}"),
        &[(
            "a tag that comes after the post",
            &[
                ("commit a by=pusher", WAITS),
                ("tag a v1 by=pusher", "waiting, post ship waits in t1"),
                ("approve a in=t1", started),
                ("approve a", &format!("{other} @lab-1 approve a \"v1\"")),
                ("approve a v1", "start ship (tag v1)"),
            ],
        )],
    );
    play(
        "job.test.run = 'x'\njob.deploy = { needs = 'test', secrets = 'KEY', run = 'x' }",
        &[(
            "nothing yet",
            &[
                ("commit a by=pusher", "start test (commit)"),
                ("approve a", "refuse: no job of a waits for approval"),
            ],
        )],
    );
}

#[test]
fn an_agents_check_has_its_network_until_a_trusted_login_approves() {
    let story = [
        ("commit a agent=yes by=pusher", "start test (commit)"),
        ("fail a test", "failed, mark +bgcolor +failed, post TurnedRed in t1"),
        ("retry a", "start test (retry)"),
        ("network a test", "Some(Closed)"),
        ("fail a test", "failed, answer"),
        ("approve a", "ask Retry([])"),
        ("retry a", "start test (retry)"),
        ("network a test", "None"),
    ];
    play("job.test.run = 'x'", &[("agent", &story)]);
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
            ("old", &[("check a by=pusher old=yes", "skipped, answer")]),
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
                    ("tags a", "v1"),
                    ("approve a", "start ship (tag v1)"),
                    ("pass a ship", "ask Tag(\"v2\"), passed, mark +passed, answer"),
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
                    ("caches a lint", "Open"),
                    ("caches a build", "Suppliers { may_save: false }"),
                ],
            ),
            (
                "an admin",
                &[("commit a", start), ("caches a build", "Suppliers { may_save: true }")],
            ),
        ],
    );
}

#[test]
fn only_jobs_that_have_trust_and_those_that_get_their_files_have_guarded_caches() {
    let file = "job.deploy = { secrets = 'KEY', keep = 'log', run = 'x' }
                job.smoke = { needs = 'deploy', run = 'x' }";
    let story = [
        ("commit a", "start deploy (commit)"),
        ("pass a deploy", "start smoke (commit)"),
        ("caches a deploy", "Guarded"),
        ("caches a smoke", "Guarded"),
    ];
    play(file, &[("trusted", &story)]);
    let file = "job.deploy = { keep = 'log', run = 'x' }
                job.dummy = { needs = 'deploy', secrets = 'KEY', run = 'x' }";
    let story = [
        ("commit a by=pusher", "start deploy (commit)"),
        ("caches a deploy", "Suppliers { may_save: false }"),
    ];
    play(file, &[("a pusher's job of the same name", &story)]);
}

#[test]
fn a_word_about_something_else_gives_a_branchs_job_no_trust() {
    let file = format!("{DEPLOY}\n{RELEASE}\njob.docs = {{ tags = 'd*', run = 'x' }}");
    let of_a_tag = [
        ("commit a by=pusher", WAITS),
        ("tag a v1 by=pusher", "waiting, post ship waits in t1"),
        ("approve a v1", "start ship (tag v1)"),
        ("pass a ship", "waiting, answer"),
    ];
    let a_label = [
        ("commit a by=pusher", WAITS),
        ("tag a d1", "start docs (tag d1)"),
        ("pass a docs", "waiting"),
        ("check a", "waiting, answer"),
    ];
    play(&file, &[("approving a release", &of_a_tag), ("a tag for another job", &a_label)]);

    let file = "job.test.run = 'x'\njob.deploy = { branches = 'live', secrets = 'KEY', run = 'x' }";
    let of_the_network = [
        ("commit a agent=yes by=pusher", "start test (commit)"),
        ("pass a test", "passed, mark +passed"),
        ("approve a", "ask Retry([])"),
        ("commit a on=live", "waiting, mark -ocx-lab-1, post deploy waits in t1"),
    ];
    play(file, &[("approving an agent's network", &of_the_network)]);
}
