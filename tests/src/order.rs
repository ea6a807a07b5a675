//! The messages that tests post.

use std::fmt;

use serde_json::{Value, json};

use crate::host::{fossil, fossil_prefix};

/// A run or a stop for `lab-1`. It is displayed as a whole post.
#[derive(Clone, Debug)]
pub struct Order(Value);

impl Order {
    /// Runs a shell script as `builder`, in a jail, in an empty workspace, keeping all its output.
    ///
    /// Two functions let it keep step with the test: `mark NAME` tells [`crate::Run::wait_for_mark`],
    /// and `hold` marks `holding`, then waits for [`crate::Run::release`].
    pub fn shell(script: &str) -> Self {
        let script = format!(
            "mark() {{ : > \"$HOME/$1.mark\"; }}\n\
             hold() {{ mark holding; until [ -e \"$HOME/released\" ]; do sleep 0.05; done; }}\n\
             {script}"
        );
        Self(json!({
            "ocx": 1, "kind": "run", "node": "lab-1", "objective": "A test.",
            "workspace": [{"step": "directory", "at": "$$root$$/$$user$$/$$run$$"}],
            "sandbox": {
                "read_only": ["/usr", "/bin", "/lib", "/lib64", "$$release$$"],
                "read_write": ["$$workspace$$"],
                "proc": "/proc", "dev": "/dev", "tmp": "/tmp",
            },
            "process": {
                "user": "builder", "command": ["sh", "-c", script], "cwd": "$$workspace$$",
                "env": {"PATH": "$$release$$:/usr/bin:/bin", "HOME": "$$workspace$$"},
                "keep": {"stdout_when": "always"},
            },
        }))
    }

    /// The same as a session, which runs the script at its start and for anyone's post.
    pub fn session(script: &str) -> Self {
        Self::shell(script).with("process.session", true).with("process.hears", ["*"])
    }

    /// The stop for the run with this id.
    pub fn stop(run: &str) -> Self {
        Self(json!({"ocx": 1, "kind": "stop", "node": "lab-1", "run": run}))
    }

    /// Adds the other three workspace steps, and works in the checkout with Fossil on `PATH`.
    pub fn in_checkout_of(self, of: &str) -> Self {
        let path = format!("$$release$$:{}:/usr/bin:/bin", fossil().parent().unwrap().display());
        let order = self
            .adding("workspace", json!({"step": "password"}))
            .adding("workspace", json!({"step": "clone", "into": "$$workspace$$/clone"}))
            .adding(
                "workspace",
                json!({"step": "checkout", "of": of, "into": "$$workspace$$/tree"}),
            )
            .with("process.cwd", "$$tree$$")
            .with("process.env.PATH", path);
        match fossil_prefix() {
            prefix if prefix.starts_with("/usr") => order,
            prefix => order.adding("sandbox.read_only", json!(prefix)),
        }
    }

    /// Sets the field at a path such as `limits.wall` or `workspace.0.at`.
    pub fn with(mut self, path: &str, value: impl Into<Value>) -> Self {
        *self.field(path) = value.into();
        self
    }

    /// Appends to the list at a path.
    pub fn adding(mut self, path: &str, value: impl Into<Value>) -> Self {
        self.field(path).as_array_mut().unwrap().push(value.into());
        self
    }

    /// Removes the field at a path.
    pub fn without(mut self, path: &str) -> Self {
        let (parent, name) = path.rsplit_once('.').unwrap_or(("", path));
        self.field(parent).as_object_mut().unwrap().remove(name).unwrap();
        self
    }

    /// The fields that a named command's pattern file holds.
    pub fn as_pattern(&self) -> String {
        self.clone().without("ocx").without("kind").without("node").json()
    }

    /// The message alone, on one line.
    pub fn json(&self) -> String {
        self.0.to_string()
    }

    fn field(&mut self, path: &str) -> &mut Value {
        path.split_terminator('.').fold(&mut self.0, |value, name| match name.parse::<usize>() {
            Ok(index) => &mut value[index],
            Err(_) => &mut value[name],
        })
    }
}

impl fmt::Display for Order {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Please:\n\n```json\n{:#}\n```\n", self.0)
    }
}
