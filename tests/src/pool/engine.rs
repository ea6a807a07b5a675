//! A stand-in for the few routes of Nomad's that a node calls. It has one host.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};
use std::sync::{Arc, Mutex};

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use serde_json::{Value, json};

use super::spec::Spec;
use crate::daemon::{lock, wait_for};
use crate::http::Message;
use crate::node::Node;
use crate::upstream::{Stream, Upstream};
use crate::worker_host::WorkerHost;

/// How an [`Engine`] behaves.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Mood {
    /// It starts one worker for each job.
    #[default]
    Working,
    /// It starts two.
    Twice,
    /// It says that it has started one, and leaves that to the test.
    Idle,
    /// It has no memory free.
    Full,
    /// It hangs up on every request. Its workers go on.
    Down,
    /// It starts workers, and then can neither see them end nor end them.
    Blind,
}

/// One pool's Nomad.
pub struct Engine {
    upstream: Upstream,
    state: Arc<Mutex<State>>,
}

#[derive(Default)]
struct State {
    mood: Mood,
    host: Option<Host>,
    /// Those that are not purged, by their ids.
    jobs: BTreeMap<String, Job>,
    submitted: Vec<Spec>,
    workers: Vec<Worker>,
}

struct Host {
    name: String,
    program: PathBuf,
    config: PathBuf,
    uid: u32,
}

struct Job {
    spec: Spec,
    /// Once it is placed.
    workers: Option<Vec<Worker>>,
}

/// A real `ocx-node worker`.
#[derive(Clone)]
pub struct Worker {
    /// The id of its run.
    pub run: String,
    child: Arc<Mutex<Child>>,
    log: PathBuf,
}

impl Engine {
    pub(super) fn start() -> Self {
        let state = Arc::<Mutex<State>>::default();
        let shared = state.clone();
        let upstream = Upstream::listen(None, move |request, stream| {
            let answer = lock(&shared).answer(&request);
            let (status, body) = answer.ok_or(ErrorKind::ConnectionAborted)?;
            reply(stream, status, &body)
        });
        Self { upstream, state }
    }

    /// The address of its API.
    pub fn url(&self) -> String {
        format!("http://{}", self.upstream.host())
    }

    pub(super) fn give_host(&self, host: &WorkerHost, node: &Node) {
        let name = host.name.clone();
        let config = host.config.clone();
        let program = node.release.join("ocx-node");
        lock(&self.state).host = Some(Host { name, program, config, uid: node.uid });
    }

    /// Changes its mood, and places the jobs that it now can.
    pub fn be(&self, mood: Mood) {
        let mut state = lock(&self.state);
        state.mood = mood;
        state.place();
    }

    /// The jobs that it has, and has not been told to purge.
    pub fn jobs(&self) -> Vec<Spec> {
        lock(&self.state).jobs.values().map(|job| job.spec.clone()).collect()
    }

    /// Every job that it has ever taken.
    pub fn submitted(&self) -> Vec<Spec> {
        lock(&self.state).submitted.clone()
    }

    /// Every worker that it has ever started.
    pub fn workers(&self) -> Vec<Worker> {
        lock(&self.state).workers.clone()
    }

    /// Starts a worker on its host, for no job of its own.
    pub fn start_worker(&self, spec: &Spec) -> Worker {
        lock(&self.state).start_worker(spec)
    }
}

impl Drop for Engine {
    fn drop(&mut self) {
        self.be(Mood::Down);
        self.workers().iter().for_each(Worker::kill);
    }
}

impl State {
    fn answer(&mut self, request: &Message) -> Option<(u16, String)> {
        let (method, rest) = request.first_line().split_once(' ')?;
        let path = Vec::from_iter(rest.split(['?', ' ']).next()?.split('/').skip(2));
        let found = |value: Value| Some((200, value.to_string()));
        match (method, &path[..]) {
            _ if self.mood == Mood::Down => None,
            ("PUT" | "POST", ["jobs"]) => {
                let spec = Spec(request.text().parse::<Value>().ok()?["Job"].take());
                let id = spec.0["ID"].as_str()?.to_owned();
                if self.jobs.contains_key(&id) {
                    return Some((500, "Enforcing job modify index 0: job already exists".into()));
                }
                self.submitted.push(spec.clone());
                self.jobs.insert(id, Job { spec, workers: None });
                self.place();
                found(json!({}))
            }
            ("GET", ["job", id]) if self.jobs.contains_key(*id) => {
                found(json!({"ID": id, "Stop": false, "Status": "pending"}))
            }
            ("GET", ["job", id, "allocations"]) => found(self.allocations(id).into()),
            ("GET", ["job", id, "evaluations"]) => {
                let failure = json!({"job": {"DimensionExhausted": {"memory": 1}}});
                let blocked = |_| json!({"ModifyIndex": 1, "FailedTGAllocs": failure});
                found(self.jobs.get(*id).map(blocked).into_iter().collect())
            }
            ("GET", ["client", "fs", "logs", number]) => {
                Some((200, self.workers.get(number.parse::<usize>().ok()?)?.log()))
            }
            ("DELETE", ["job", id]) => {
                let workers = self.jobs.remove(*id).and_then(|job| job.workers);
                if self.mood != Mood::Blind {
                    for worker in workers.iter().flatten() {
                        worker.signal(Signal::SIGINT);
                    }
                }
                found(json!({}))
            }
            _ => Some((404, "not found".into())),
        }
    }

    fn place(&mut self) {
        let count = match self.mood {
            Mood::Full | Mood::Down => return,
            Mood::Idle => 0,
            Mood::Working | Mood::Blind => 1,
            Mood::Twice => 2,
        };
        let mut jobs = std::mem::take(&mut self.jobs);
        for job in jobs.values_mut().filter(|job| job.workers.is_none()) {
            job.workers = Some((0..count).map(|_| self.start_worker(&job.spec)).collect());
        }
        self.jobs = jobs;
    }

    fn start_worker(&mut self, spec: &Spec) -> Worker {
        let Host { name, program, config, uid } = self.host.as_ref().unwrap();
        let log = config.with_file_name(format!("worker-{}.log", self.workers.len()));
        let mut command = Command::new(program);
        command.env_clear().env("PATH", "/usr/bin:/bin").current_dir("/").uid(*uid).gid(*uid);
        for (variable, value) in spec.task()["Env"].as_object().unwrap() {
            command.env(variable, value.as_str().unwrap().replace("${node.unique.name}", name));
        }
        command.arg("--config").arg(config).args(spec.arguments());
        command.stdin(Stdio::null()).stdout(Stdio::null()).stderr(File::create(&log).unwrap());
        let child = Arc::new(Mutex::new(command.spawn().unwrap()));
        self.workers.push(Worker { run: spec.run(), child, log });
        self.workers.last().unwrap().clone()
    }

    fn allocations(&self, id: &str) -> Vec<Value> {
        let Some(Job { spec, workers: Some(workers) }) = self.jobs.get(id) else {
            return Vec::new();
        };
        if workers.is_empty() || self.mood == Mood::Blind {
            return vec![json!({"ID": "", "CreateIndex": 0, "ClientStatus": "running"})];
        }
        let host = &self.host.as_ref().unwrap().name;
        let task = spec.task()["Name"].as_str();
        let describe = |worker: &Worker| {
            let number = self.workers.iter().position(|it| it.log == worker.log).unwrap();
            let code = worker.exit_code();
            let status = code.map_or("running", |it| if it == 0 { "complete" } else { "failed" });
            let events = Vec::from_iter(code.map(|code| {
                let words = format!("Exit Code: {code}");
                json!({"Type": "Terminated", "ExitCode": code, "DisplayMessage": words})
            }));
            json!({
                "ID": number.to_string(), "CreateIndex": number, "NodeName": host,
                "ClientStatus": status, "TaskStates": {task.unwrap(): {"Events": events}},
            })
        };
        workers.iter().map(describe).collect()
    }
}

fn reply(stream: &mut dyn Stream, status: u16, body: &str) -> io::Result<()> {
    let head = format!("Connection: close\r\nContent-Length: {}", body.len());
    stream.write_all(format!("HTTP/1.1 {status} \r\n{head}\r\n\r\n{body}").as_bytes())
}

impl Worker {
    /// Its exit code as a shell would give it, once it has ended.
    pub fn exit_code(&self) -> Option<i32> {
        let status = lock(&self.child).try_wait().unwrap()?;
        status.code().or(status.signal().map(|signal| 128 + signal))
    }

    /// Waits for that.
    #[track_caller]
    pub fn wait_for_exit(&self) -> i32 {
        wait_for("a worker to exit", || self.exit_code())
    }

    /// Sends it a signal, unless it has ended and its id may be another's.
    pub fn signal(&self, signal: Signal) {
        let mut child = lock(&self.child);
        if child.try_wait().unwrap().is_none() {
            kill(Pid::from_raw(child.id().cast_signed()), signal).unwrap();
        }
    }

    /// Kills it alone, with SIGKILL.
    pub fn kill(&self) {
        self.signal(Signal::SIGKILL);
        let _ = lock(&self.child).wait();
    }

    /// All that it has printed.
    pub fn log(&self) -> String {
        fs::read_to_string(&self.log).unwrap_or_default()
    }
}
