//! A job as the node has submitted it.

use serde_json::Value;

/// Nomad's `Job`, with its one group of one task.
#[derive(Clone, Debug)]
pub struct Spec(pub Value);

impl Spec {
    /// The group.
    pub fn group(&self) -> &Value {
        &self.0["TaskGroups"][0]
    }

    /// The task.
    pub fn task(&self) -> &Value {
        &self.group()["Tasks"][0]
    }

    /// The worker's arguments.
    pub fn arguments(&self) -> Vec<String> {
        serde_json::from_value(self.task()["Config"]["args"].clone()).unwrap()
    }

    /// The value of one of them, such as `pin`.
    pub fn option(&self, name: &str) -> String {
        let prefix = format!("--{name}=");
        self.arguments().iter().find_map(|it| Some(it.strip_prefix(&prefix)?.to_owned())).unwrap()
    }

    /// The id of its run.
    pub fn run(&self) -> String {
        self.option("run")
    }

    /// The token with which a worker claims it.
    pub fn token(&self) -> String {
        self.task()["Env"]["OCX_WORKER_TOKEN"].as_str().unwrap().to_owned()
    }

    /// The same with `new` wherever it had `old`.
    pub fn replacing(&self, old: &str, new: &str) -> Self {
        Self(self.0.to_string().replace(old, new).parse().unwrap())
    }
}
