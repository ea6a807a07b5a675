//! The message half of the crate, through its public interface.

mod commands;
mod examples;
mod fences;
mod images;
mod orders;
mod patterns;
mod pipelines;
mod properties;
mod reports;
mod units;
mod values;

use ocx_protocol::{
    Refusal,
    order::orders_for,
    run::Run,
    values::{Context, Resolved, resolve},
};
use serde_json::{Value, json};

const HASH: &str = "3f9a1c07be5d42e8a6710c94d2fb385e60a7c41d9e82b5f3047c6ad1e9b8f250";
const CHECK: &str = include_str!("../../../examples/check.md");

fn context() -> Context {
    Context {
        root: "/work".into(),
        project: "demo".into(),
        run: HASH.into(),
        release: "/usr/lib/ocx/bin".into(),
        checkin: None,
    }
}

fn fenced(message: impl std::fmt::Display) -> String {
    format!("```json\n{message}\n```\n")
}

fn run_in(post: &str) -> Result<Run, Refusal> {
    orders_for(post, "lab-1").run.expect("the post holds a run for lab-1")
}

/// The check example with each field, named by a JSON pointer, set to a new value.
fn check_with(changes: &[(&str, Value)]) -> String {
    let mut message: Value =
        serde_json::from_str(CHECK.split("```").nth(1).unwrap().trim_start_matches("json"))
            .unwrap();
    for (pointer, value) in changes {
        let (parent, key) = pointer.rsplit_once('/').unwrap();
        match message.pointer_mut(parent).unwrap() {
            Value::Array(list) => list[key.parse::<usize>().unwrap()] = value.clone(),
            object => object[key] = value.clone(),
        }
    }
    fenced(message)
}

fn resolved(changes: &[(&str, Value)]) -> Result<Resolved, Refusal> {
    resolve(&run_in(&check_with(changes))?, &context())
}

#[track_caller]
fn assert_refused<T: std::fmt::Debug>(outcome: Result<T, Refusal>, field: &str, words: &str) {
    let refusal = outcome.expect_err(field);
    assert_eq!(refusal.field, field, "{refusal}");
    assert!(refusal.problem.contains(words), "{refusal} lacks {words:?}");
}

fn stop(node: &str) -> Value {
    json!({"ocx": 1, "kind": "stop", "node": node, "run": HASH})
}
