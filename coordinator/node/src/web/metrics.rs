//! `/metrics` and `/health`. Every label's value is a fixed word or a name from the configuration,
//! so that nothing posted or committed can add a series.

use std::rc::Rc;

use anyhow::Result;
use hyper::StatusCode;
use ocx_protocol::report::Tokens;
use ocx_protocol::state::State;
use prometheus_client::encoding::text::encode;
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::{ConstGauge, Gauge};
use prometheus_client::metrics::histogram::Histogram;
use prometheus_client::registry::Registry;

use super::health::Health;
use super::http::{HttpRequest, Response, plain, respond, unless_reading};
use crate::clock::{self};
use crate::control::Status;
use crate::status::Monitor;
use ocx_core::config::Config;
use ocx_core::run::queue::Hold;
use ocx_core::run::record::Record;
use strum::VariantArray;

const OPEN_METRICS: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";
const SECONDS: [f64; 11] = [1., 5., 15., 30., 60., 120., 300., 600., 1800., 3600., 14400.];
const VERDICTS: [State; 6] =
    [State::Passed, State::Failed, State::Skipped, State::Stopped, State::Waiting, State::Error];
/// The label `trigger` of jobs. That of posted runs is empty.
const JOBS: &str = "ocx.toml";

type Labels = Vec<(&'static str, String)>;

/// What is counted since the coordinator started. All else is measured at each scrape.
#[derive(Debug)]
pub struct Metrics {
    started: i64,
    ended: Family<Labels, Counter>,
    durations: Family<Labels, Histogram>,
    checks: Family<Labels, Counter>,
    tokens: Family<Labels, Counter>,
}

impl Default for Metrics {
    fn default() -> Self {
        let durations = Family::<_, _>::new_with_constructor(|| Histogram::new(SECONDS));
        Self {
            started: clock::date() / 1000,
            ended: Default::default(),
            durations,
            checks: Default::default(),
            tokens: Default::default(),
        }
    }
}

fn source(project: &str, trigger: &str) -> Labels {
    vec![("project", project.to_owned()), ("trigger", trigger.to_owned())]
}

fn and(mut labels: Labels, name: &'static str, value: &str) -> Labels {
    labels.push((name, value.to_owned()));
    labels
}

fn judged(project: &str, verdict: State) -> Labels {
    vec![("project", project.to_owned()), ("verdict", verdict.name().to_owned())]
}

fn of_user(project: &str, user: &str) -> Labels {
    vec![("project", project.to_owned()), ("user", escaped(user))]
}

/// The library writes a label's value as it is, and users and services may have any names.
fn escaped(name: &str) -> String {
    name.replace('\\', r"\\").replace('"', "\\\"").replace('\n', r"\n")
}

impl Metrics {
    /// Counts what a request to a service has cost.
    pub fn count_tokens(&self, project: &str, user: &str, service: &str, tokens: Tokens) {
        for (kind, count) in tokens.by_kind() {
            let labels = and(of_user(project, user), "service", &escaped(service));
            self.tokens.get_or_create(&and(labels, "kind", kind)).inc_by(count);
        }
    }

    /// Counts a check that has come to a verdict.
    pub fn count_check(&self, project: &str, verdict: State) {
        self.checks.get_or_create(&judged(project, verdict)).inc();
    }

    /// Counts a run whose phase has changed, if that was its end.
    pub fn count(&self, run: &Record) {
        let Some(ended) = run.ended else { return };
        let source = source(&run.project, if run.job.is_some() { JOBS } else { "" });
        if let Some(took) = run.took(ended) {
            self.durations.get_or_create(&source).observe(took.as_secs_f64());
        }
        self.ended.get_or_create(&and(source, "result", run.result().name())).inc();
    }

    /// Answers a request to `metrics.listen`.
    pub async fn answer(
        &self,
        config: &Config,
        monitor: &Rc<Monitor>,
        request: HttpRequest,
    ) -> Response {
        if let Some(refusal) = unless_reading(&request) {
            return refusal;
        }
        match request.uri().path() {
            "/metrics" => {
                let status = monitor.for_visitor().await;
                match self.scrape(config, &status) {
                    Ok(text) => respond(StatusCode::OK, OPEN_METRICS, text),
                    Err(error) => plain(StatusCode::INTERNAL_SERVER_ERROR, &error.to_string()),
                }
            }
            "/health" => {
                let health = Health::of(&monitor.for_visitor().await);
                let code =
                    if health.healthy { StatusCode::OK } else { StatusCode::SERVICE_UNAVAILABLE };
                respond(code, "application/json", format!("{}\n", serde_json::json!(health)))
            }
            _ => plain(StatusCode::NOT_FOUND, "This port serves /metrics and /health."),
        }
    }

    /// A series that first appears with a count of one shows no increase, so each starts at zero.
    fn start_at_zero(&self, config: &Config) {
        for (name, project) in &config.project {
            if project.ci.is_some() {
                for verdict in VERDICTS {
                    drop(self.checks.get_or_create(&judged(name, verdict)));
                }
            }
            for (user, granted) in &project.user {
                for service in granted.counted_services() {
                    self.count_tokens(name, user, service, Tokens::default());
                }
            }
            let jobs = project.ci.as_ref().map(|_| JOBS);
            for trigger in [""].into_iter().chain(jobs) {
                drop(self.durations.get_or_create(&source(name, trigger)));
                for result in State::RESULTS {
                    drop(self.ended.get_or_create(&and(
                        source(name, trigger),
                        "result",
                        result.name(),
                    )));
                }
            }
        }
    }

    fn scrape(&self, config: &Config, status: &Result<Status>) -> Result<String> {
        self.start_at_zero(config);
        let mut registry = Registry::with_prefix("ocx");
        let about =
            vec![("node", config.name.clone()), ("version", env!("CARGO_PKG_VERSION").into())];
        registry.register("build_info", "The node's name and release", gauges([(about, 1)]));
        let started = ConstGauge::new(self.started);
        registry.register("start_time_seconds", "When the coordinator started", started);
        let health = Health::of(status);
        let healthy = ConstGauge::new(i64::from(health.healthy));
        registry.register("healthy", "Whether /health answers 200", healthy);
        registry.register(
            "troubles",
            "Troubles in /health",
            ConstGauge::new(health.troubles.len()),
        );
        registry.register("runs_ended", "Runs that have ended", self.ended.clone());
        registry.register(
            "checks_ended",
            "Checks that have come to a verdict",
            self.checks.clone(),
        );
        registry.register("tokens", "Tokens that runs have used", self.tokens.clone());
        let help = "Time from the start of its first command to its end";
        registry.register("run_duration_seconds", help, self.durations.clone());
        if let Ok(status) = status {
            measure(&mut registry, config, status);
        }
        let mut text = String::new();
        encode(&mut text, &registry)?;
        Ok(text)
    }
}

fn measure(registry: &mut Registry, config: &Config, status: &Status) {
    for (name, help, value) in [
        ("ready", "Whether every project's history is marked", status.ready.into()),
        ("places", "How many runs may prepare or execute at once", status.slots.into()),
        ("places_taken", "Runs that are preparing or have a process", status.slots_taken.into()),
        ("unsent_posts", "Posts and tags that no server has yet", status.unsent.into()),
        ("free_disk_bytes", "Free space in the state directory", status.free_disk),
    ] {
        registry.register(name, help, ConstGauge::<u64>::new(value));
    }
    let held = |hold: &Hold| {
        (vec![("reason", <&str>::from(hold).into())], status.holds.contains(hold).into())
    };
    let holds = Hold::VARIANTS.iter().map(held);
    registry.register("held", "Whether new runs are held back", gauges(holds));
    let live = config.project.keys().flat_map(|project| {
        State::LIVE.iter().map(|state| {
            let phase = state.name();
            let runs = status.runs.iter().filter(|it| it.project == *project && it.phase == phase);
            (vec![("project", project.to_string()), ("phase", phase.into())], runs.count())
        })
    });
    registry.register("runs", "Live runs", gauges(live));
    let in_pools = status.pools.iter().flat_map(|pool| {
        [("queued", pool.queued), ("running", pool.running)].map(|(phase, count)| {
            (vec![("pool", pool.name.clone()), ("phase", phase.into())], count as usize)
        })
    });
    registry.register("pool_jobs", "Live jobs in pools", gauges(in_pools));
    let today = status
        .tokens_today
        .iter()
        .map(|it| (of_user(&it.project, &it.user), it.tokens.try_into().unwrap_or(usize::MAX)));
    registry.register("tokens_today", "Tokens used since 00:00 UTC", gauges(today));
}

fn gauges(values: impl IntoIterator<Item = (Labels, usize)>) -> Family<Labels, Gauge> {
    let family = Family::<Labels, Gauge>::default();
    for (labels, value) in values {
        family.get_or_create(&labels).set(value.try_into().unwrap_or(i64::MAX));
    }
    family
}
