//! The count of tokens, against llama.cpp's real replies. `tests/agents/llama-inputs` gets it and a model.
//!
//! What a run is charged is compared with llama.cpp's own counters, and not with its replies.

use std::path::Path;
use std::process::Command;
use std::sync::{Mutex, MutexGuard, PoisonError};

use ocx_tests::{Daemon, End, Lab, Order, Site, Value, json};

use crate::budgets::tokens_of;
use crate::services::{lab_with, using_it};

const QUESTION: &str = "What is the capital of France?";
/// Several at once starve each other of processor time.
static ONE_AT_A_TIME: Mutex<()> = Mutex::new(());

struct Llama {
    lab: Lab,
    site: Site,
    _server: Daemon,
    _turn: MutexGuard<'static, ()>,
}

impl Llama {
    /// llama.cpp as the service of a lab, with these further `keys`.
    fn start(keys: &str) -> Self {
        let _turn = ONE_AT_A_TIME.lock().unwrap_or_else(PoisonError::into_inner);
        let inputs = Path::new(env!("CARGO_MANIFEST_DIR")).join("../target/llama-inputs");
        assert!(inputs.join("model.gguf").exists(), "run tests/agents/llama-inputs");
        let site = Site::reserve();
        let lab = lab_with(Lab::setup(), &site.url("/v1"), keys);
        let server = Daemon::new(lab.dir().join("llama.log"));
        server.spawn(
            Command::new(inputs.join("programs/bin/llama-server"))
                .args(["--host", "127.0.0.1", "--port", &site.address().port().to_string()])
                .args(["--threads", "1", "--parallel", "1", "--ctx-size", "512"])
                .args(["--offline", "--no-webui", "--metrics", "--model"])
                .arg(inputs.join("model.gguf"))
                .envs([("MKL_NUM_THREADS", "1"), ("OMP_NUM_THREADS", "1")]),
        );
        server.wait_until_it_prints("server is listening");
        Self { lab, site, _server: server, _turn }
    }

    /// The tokens that it has read, apart from those in its cache, and those that it has written.
    fn work(&self) -> [u64; 2] {
        let text = self.site.get("/metrics").text;
        ["llamacpp:prompt_tokens_total ", "llamacpp:tokens_predicted_total "].map(|name| {
            text.lines().find_map(|line| line.strip_prefix(name)).unwrap().parse().unwrap()
        })
    }

    /// Asks plainly and then for a stream, and plainly again. All but the first are read from the cache.
    fn check(&self, path: &str, mut request: Value) {
        let mut prompt = None;
        for stream in [false, true, false] {
            request["stream"] = stream.into();
            let before = self.work();
            let run = self.lab.admin().posts_run(asking(path, &request, "ask"));
            assert_eq!(run.output().contains("data: "), stream);
            let after = self.work();
            let [read, written] = [0, 1].map(|at| after[at] - before[at]);
            assert!(prompt.is_none_or(|prompt| read < prompt), "the cache was not used");
            assert_eq!(tokens_of(&run), [*prompt.get_or_insert(read), written, 0], "{request}");
            assert_eq!(written, 3);
        }
    }
}

fn asking(path: &str, request: &Value, script: &str) -> Order {
    using_it(&format!("ask() {{ curl -sN --compressed -d '{request}' $BASE/{path}; }}\n{script}"))
}

fn chat() -> Value {
    json!({"messages": [{"role": "user", "content": QUESTION}], "max_tokens": 3, "temperature": 0})
}

#[test]
#[ignore = "needs llama.cpp: tests/run agents"]
fn messages_are_counted_as_llama_counts_them() {
    Llama::start("usage = 'anthropic'").check("messages", chat());
}

#[test]
#[ignore = "needs llama.cpp: tests/run agents"]
fn chat_completions_are_counted_as_llama_counts_them() {
    Llama::start("usage = 'openai'").check("chat/completions", chat());
}

#[test]
#[ignore = "needs llama.cpp: tests/run agents"]
fn responses_are_counted_as_llama_counts_them() {
    let request = json!({"input": QUESTION, "max_output_tokens": 3, "temperature": 0});
    Llama::start("usage = 'openai'").check("responses", request);
}

#[test]
#[ignore = "needs llama.cpp: tests/run agents"]
fn a_chat_that_declines_its_usage_and_hangs_up_is_counted_up_to_its_cap() {
    let llama = Llama::start("usage = 'openai'\nmax_tokens = 10");
    let mut request = chat();
    request["stream"] = true.into();
    request["stream_options"] = json!({"include_usage": false});
    let script = "ask | head -c 1 >/dev/null; ask";
    let run = llama.lab.admin().posts_run(asking("chat/completions", &request, script));

    assert_eq!(run.wait_for_end(), End::Budget("max_tokens".into()));
    let error: Value = serde_json::from_str(&run.stdout()).unwrap();
    assert_eq!(error["error"]["code"], "max_tokens");
    let [read, written] = llama.work();
    assert_eq!(tokens_of(&run), [read, written, 0]);
}
