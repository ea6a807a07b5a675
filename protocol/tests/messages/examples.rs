//! The posts in `examples/`, read as a node reads them.

use std::{fs, path::Path};

use ocx_protocol::{
    fence::json_blocks,
    order::{Stop, nodes_named},
    run::Network,
    schema::message_schema,
};

use super::*;

fn examples() -> Vec<(String, String)> {
    let directory = Path::new(env!("CARGO_MANIFEST_DIR")).join("../examples");
    let paths = fs::read_dir(directory).unwrap().map(|entry| entry.unwrap().path());
    let posts: Vec<_> = paths
        .filter(|path| {
            path.extension().is_some_and(|it| it == "md") && !path.ends_with("README.md")
        })
        .map(|path| (path.display().to_string(), fs::read_to_string(path).unwrap()))
        .collect();
    assert!(posts.len() >= 4);
    posts
}

#[test]
fn every_example_is_a_valid_order() {
    for (name, post) in examples() {
        let [node] = &nodes_named(&post)[..] else { panic!("{name} should name one node") };
        let orders = orders_for(&post, node);
        assert!(!orders.is_empty() && orders.stops.iter().all(Result::is_ok), "{name}: {orders:?}");
        if let Some(run) = orders.run {
            let run = run.unwrap_or_else(|refusal| panic!("{name}: {refusal}"));
            resolve(&run, &context()).unwrap_or_else(|refusal| panic!("{name}: {refusal}"));
            assert_eq!(orders_for(&run.to_post(), node).run, Some(Ok(run)), "{name}");
        }
    }
}

#[test]
fn the_echo_is_unconfined_and_takes_the_defaults() {
    let run = run_in(include_str!("../../../examples/echo.md")).unwrap();
    assert_eq!((run.sandbox, run.workspace), (None, vec![]));
    assert_eq!((run.process.cwd.as_str(), run.process.may_post()), ("/", false));
    assert_eq!((run.process.keep.head.0, run.process.keep.tail.0), (4096, 12288));
}

#[test]
fn the_session_gets_its_values_and_may_post() {
    let run = run_in(include_str!("../../../examples/session.md")).unwrap();
    let run = resolve(&run, &context()).unwrap().run;
    let sandbox = run.sandbox.unwrap();
    let passwd = format!("claude-1:x:1000:1000::/work/claude-1/projects/demo/{HASH}:/bin/sh\n");
    assert_eq!((&sandbox.files[0].text, sandbox.network), (&passwd, Network::Host));
    assert!(run.process.env["PATH"].starts_with("/usr/lib/ocx/bin:") && run.process.may_post());
}

#[test]
fn the_stop_names_its_run() {
    let orders = orders_for(include_str!("../../../examples/stop.md"), "lab-1");
    assert_eq!((orders.run, orders.stops), (None, vec![Ok(Stop { run: HASH.into() })]));
}

#[test]
fn the_schema_lists_and_requires_the_fields_of_each_example() {
    let schema = message_schema();
    for (name, post) in examples() {
        let message: Value = serde_json::from_str(json_blocks(&post)[0].text).unwrap();
        let orders = schema["oneOf"].as_array().unwrap();
        let order =
            orders.iter().find(|it| it["properties"]["kind"]["const"] == message["kind"]).unwrap();
        let fields = message.as_object().unwrap();
        let required = order["required"].as_array().unwrap();
        assert!(fields.keys().all(|key| order["properties"].get(key).is_some()), "{name}");
        assert!(
            required.len() >= 4
                && required.iter().all(|key| fields.contains_key(key.as_str().unwrap()))
        );
        assert_eq!(order["additionalProperties"], false);
    }
}
