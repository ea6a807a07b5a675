//! Version 12: a live job's message becomes a plan, and the steps before `started` become commands of their run.
//!
//! It reads and writes plain JSON, so that it does the same whatever becomes of the types.

use anyhow::{Context, Result};
use rusqlite::{Connection, OptionalExtension};
use serde_json::{Value, json};

/// The live runs, and the ended ones whose reason may be a step's end.
const RUNS: &str = "SELECT id, record FROM run
    WHERE ended IS NULL OR record ->> '$.state.phase.Ended.reason' = 'failed'";

pub fn lower(db: &Connection) -> Result<()> {
    db.execute_batch("CREATE TABLE plan(run TEXT PRIMARY KEY, json TEXT NOT NULL) STRICT")?;
    let mut statement = db.prepare(RUNS)?;
    let runs = statement.query_map([], |row| Ok((row.get(0)?, row.get(1)?)))?;
    for (id, record) in runs.collect::<Result<Vec<(String, String)>, _>>()? {
        convert(db, &id, &record).with_context(|| format!("cannot convert the run {id}"))?;
    }
    Ok(())
}

fn convert(db: &Connection, id: &str, record: &str) -> Result<()> {
    let mut record: Value = serde_json::from_str(record)?;
    let sql = "SELECT json FROM message WHERE run = ?";
    let message: Option<String> = db.query_row(sql, [id], |row| row.get(0)).optional()?;
    if let Some(message) = message {
        let message = serde_json::from_str(&message)?;
        let state = &record["state"];
        record["state"]["launched"] = match state.pointer("/phase/Running/turn") {
            Some(turn) => turn.clone(),
            None => state["turns"].clone(),
        };
        if record["job"].is_object() {
            record["is_collected"] = json!(record["job"]["is_collected"] == true);
            db.execute(
                "INSERT INTO plan VALUES(?, ?)",
                [id, &plan(&record, &message).to_string()],
            )?;
            db.execute("DELETE FROM message WHERE run = ?", [id])?;
        } else if record["state"]["started"].is_null() {
            count_preparation(&mut record, &message);
        }
    }
    for phase in ["/state/phase/Ending", "/state/phase/Ended"] {
        if let Some(reason) = record.pointer_mut(phase)
            && reason["reason"] == "failed"
            && let Some(step) = step_end(text(&reason["why"]))
        {
            reason["step"] = step;
        }
    }
    db.execute("UPDATE run SET record = ? WHERE id = ?", [&record.to_string(), id])?;
    Ok(())
}

/// For a posted run that has not said `started`. One that has is past its steps, and numbers the rest from 1.
fn count_preparation(record: &mut Value, message: &Value) {
    let steps = list(&message["workspace"]).enumerate().filter(|(_, step)| step["step"] == "run");
    let label = |(index, step): (usize, &Value)| {
        format!("workspace[{index}] ({})", text(&step["command"][0]))
    };
    let has_begun = record["stepped"] == true;
    // The first release stored no terms.
    let step_wall = or(&record["terms"]["step_wall"], json!("15m"));
    let state = &mut record["state"];
    state["rules"]["preparation"] = steps.map(label).collect();
    state["rules"]["step_wall"] = step_wall;
    if has_begun {
        state["launched"] = json!(1);
        if state["phase"] == "Preparing" && state["ending"].is_null() {
            let why = "the node went down during a workspace step, which is never run twice";
            state["ending"] = json!({"reason": "lost", "why": why});
        }
    }
}

/// How a `run` step ended, which was only in the words of `why`.
fn step_end(why: &str) -> Option<Value> {
    let (_, end) = why.strip_prefix("workspace[")?.rsplit_once("): ")?;
    if let Some(code) = end.strip_prefix("exited with code ") {
        Some(json!({"exit": code.parse::<i32>().ok()?}))
    } else if let Some(signal) = end.strip_prefix("killed by ") {
        Some(json!({"signal": signal}))
    } else if end.ends_with(", the node's step_wall") {
        Some(json!({"limit": "step_wall"}))
    } else {
        Some(json!({"limit": end.strip_prefix("reached its ")?.strip_suffix(" limit")?}))
    }
}

fn plan(record: &Value, message: &Value) -> Value {
    let job = &record["job"];
    let process = &message["process"];
    let steps = |kind| list(&message["workspace"]).filter(move |step| step["step"] == kind);
    let cache = |step: &Value| json!({"name": step["name"], "label": step["at"], "at": step["at"], "placing": "moved"});
    let other_tree = |(name, also): (&String, &Value)| {
        let at = format!("/workspace/src/{name}");
        json!({"name": name, "project": also["project"], "of": also["of"], "at": at})
    };
    let kept = |(name, run): (&String, &Value)| json!({"name": name, "run": run, "at": format!("/workspace/needs/{name}")});
    let tree = |step: &Value| json!({"of": {"pinned": step["of"]}, "at": step["into"]});
    let mut directories = vec!["/workspace/tmp", "/workspace/needs"];
    directories
        .extend(process["env"]["HOME"].as_str().filter(|home| home.starts_with("/workspace/")));
    let untrusted =
        "a job that needs trust gets what this one keeps, and the check-in is not trusted";
    json!({
        "id": record["id"],
        "project": record["project"],
        "terms": record["terms"],
        "user": process["user"],
        "objective": message["objective"],
        "pool": job["pool"],
        "workspace": {"on_host": record["workspace"], "shown_at": "/workspace"},
        "inputs": {
            "clone": steps("clone").next().map(|step| &step["into"]),
            "tree": steps("checkout").next().map(tree),
            "other_trees": Value::from_iter(members(&job["also"]).map(other_tree)),
            "kept": Value::from_iter(members(&job["needs"]).map(kept)),
            "directories": directories,
        },
        "caches": Value::from_iter(steps("cache").map(cache)),
        "unsaved_because": (job["saves_no_cache"] == true).then_some(untrusted),
        "sandbox": sandbox(&message["sandbox"]),
        "limits": or(&message["limits"], json!({})),
        "steps": programs(message),
        "outputs": {
            "stdout_when": "failure",
            "stderr_when": "failure",
            "root": process["cwd"],
            "globs_start": process["cwd"],
            "keep": or(&process["keep"]["files"], json!([])),
            "publish": or(&job["publish"], json!([])),
            "are_required": true,
        },
        "is_excused_by_a_full_disk": true,
    })
}

fn sandbox(written: &Value) -> Value {
    let image = |name: &str| {
        let packages = or(&written["packages"], json!([]));
        json!({"name": name, "packages": packages, "setup": written["setup"], "logs_in": true})
    };
    json!({
        "uid": 1000,
        "gid": 1000,
        "outlives_node": true,
        "image": written["image"].as_str().map(image),
        "read_only": or(&written["read_only"], json!([])),
        "read_write": ["/workspace"],
        "proc": "/proc",
        "dev": "/dev",
        "tmp": {"directory": "/workspace/tmp"},
    })
}

/// A job's last step was its message's process.
fn programs(message: &Value) -> Value {
    let process = &message["process"];
    let earlier = list(&message["workspace"]).filter(|step| step["step"] == "run");
    let all = earlier
        .map(|step| (step, &step["network"]))
        .chain([(process, &message["sandbox"]["network"])]);
    let program = |(index, (step, network)): (usize, (&Value, &Value))| {
        json!({
            "field": format!("steps[{index}]"),
            "network_field": "network",
            "arguments": step["command"],
            "cwd": process["cwd"],
            "env": or(&process["env"], json!({})),
            "network": or(network, json!(false)),
            "secrets": or(&step["secrets"], json!([])),
        })
    };
    all.enumerate().map(program).collect()
}

fn or(value: &Value, default: Value) -> Value {
    if value.is_null() { default } else { value.clone() }
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

fn list(value: &Value) -> impl Iterator<Item = &Value> {
    value.as_array().into_iter().flatten()
}

fn members(value: &Value) -> impl Iterator<Item = (&String, &Value)> {
    value.as_object().into_iter().flatten()
}

#[cfg(test)]
mod tests {
    use ocx_core::config::Config;
    use ocx_core::run::plan::Plan;
    use ocx_core::run::terms::Terms;
    use ocx_protocol::report::{Exit, Limit, StepEnd};

    use super::*;

    #[test]
    fn a_job_keeps_its_image_inputs_pool_and_outputs() {
        let terms = Terms::of(&Config::default(), &"demo".into(), "builder");
        let record = json!({"id": "1", "project": "demo", "terms": terms, "workspace": "/w", "job": {
            "pool": "arm", "publish": ["out"], "saves_no_cache": true, "needs": {"build": "2"},
            "also": {"lib": {"project": "tcl", "of": null}},
        }});
        let message = json!({
            "objective": "test",
            "workspace": [
                {"step": "clone", "into": "/workspace/clone.fossil"},
                {"step": "checkout", "of": "abc", "into": "/workspace/src/demo"},
                {"step": "run", "command": ["fetch"], "network": {"allow": ["a.example:443"]}},
            ],
            "sandbox": {"network": false, "image": "debian:12", "packages": ["cc"]},
            "limits": {"wall": "5m"},
            "process": {"user": "builder", "command": ["make"], "cwd": "/", "secrets": ["A"]},
        });
        let plan: Plan = serde_json::from_value(plan(&record, &message)).unwrap();

        let online = plan.steps.iter().map(|step| (&*step.arguments[0], step.is_bridged()));
        assert_eq!(Vec::from_iter(online), [("fetch", true), ("make", false)]);
        assert_eq!(plan.steps[1].secrets, ["A"]);
        assert_eq!(plan.named_image().unwrap().packages, ["cc"]);
        assert_eq!(plan.inputs.checkout().unwrap().of.as_str(), "abc");
        assert_eq!(plan.inputs.kept[0].at, "/workspace/needs/build");
        assert_eq!(plan.inputs.other_trees[0].at, "/workspace/src/lib");
        assert_eq!(plan.remote_pool(), Some("arm"));
        assert_eq!(plan.outputs.publish, ["out"]);
        assert_eq!(plan.limits.wall.unwrap().to_string(), "5m");
        assert!(plan.unsaved_because.is_some());
    }

    #[test]
    fn a_posted_run_still_has_its_steps_to_do_unless_one_has_begun() {
        let steps = json!([{"step": "directory"}, {"step": "run", "command": ["make"]}]);
        for (phase, has_begun, ending) in [
            ("Waiting", false, None),
            ("Preparing", false, None),
            ("Preparing", true, Some("lost")),
        ] {
            let mut record = json!({"stepped": has_begun, "state": {"phase": phase, "rules": {}}});
            count_preparation(&mut record, &json!({"workspace": steps}));
            assert_eq!(record["state"]["rules"]["preparation"], json!(["workspace[1] (make)"]));
            assert_eq!(record["state"]["ending"]["reason"].as_str(), ending);
        }
    }

    #[test]
    fn the_end_of_a_step_is_read_from_its_words_once() {
        let at_limit = |limit| Some(StepEnd::Budget { limit });
        for (words, end) in [
            ("exited with code 3", Some(StepEnd::Exited(Exit::Code(3)))),
            ("killed by SIGSYS", Some(StepEnd::Exited(Exit::Signal("SIGSYS".into())))),
            ("not done in 15m, the node's step_wall", at_limit(Limit::StepWall)),
            ("reached its memory limit", at_limit(Limit::Memory)),
            ("cannot find the program", None),
        ] {
            let read = step_end(&format!("workspace[1] (sh): {words}"));
            assert_eq!(read.map(|end| serde_json::from_value(end).unwrap()), end);
        }
    }
}
