//! A file in a check-in may ask, and only `node.toml` grants. A job that asks for more is told the very
//! lines that the operator would have to add.

use ocx_protocol::pipeline::{Job, LOCAL, Mistake};

use crate::config::{CiConfig, Config};
use crate::ids::ProjectName;

/// Checks that the node grants all that `job` asks for.
pub fn check(
    config: &Config,
    project: &ProjectName,
    ci: &CiConfig,
    job: &Job,
) -> Result<(), Mistake> {
    let node = &config.name;
    let lacks = |key: &'static str, found: String, table: &str, lines: String| {
        let remedy =
            format!("Its operator would have to add this to node.toml:\n\n[{table}]\n{lines}");
        Err(job.mistake(key, format!("{found}. {remedy}")))
    };
    let of_project = format!("project.{}", key(project));
    let of_ci = format!("{of_project}.ci");
    let of_user = format!("{of_project}.user.{}", key(&ci.user));
    let user = config.project.get(project).and_then(|it| it.user.get(&ci.user));
    let user = user.cloned().unwrap_or_default();

    let missing = job.secrets.iter().filter(|name| !user.secrets.contains_key(*name));
    let missing: Vec<&str> = missing.map(String::as_str).collect();
    if !missing.is_empty() {
        let lines =
            missing.iter().map(|name| format!("secrets.{name} = \"/etc/ocx/{name}.secret\""));
        let found = format!("{node} has no secret {} for jobs", missing.join(" or "));
        return lacks("secrets", found, &of_user, lines.collect::<Vec<_>>().join("\n"));
    }
    if let Some(image) = job.image.as_ref().filter(|image| !user.allows_image(image)) {
        let all = Vec::from_iter(user.images.iter().map(|glob| &glob.text).chain([image]));
        let found = format!("{node} does not allow the image {image:?}");
        return lacks("image", found, &of_user, format!("images = {all:?}"));
    }
    let allows = |pool: &str| config.project.get(project).is_some_and(|it| it.allows_pool(pool));
    if let Some(pool) = job.pool.as_ref().filter(|pool| !allows(pool)) {
        if pool != LOCAL && !config.pool.contains_key(pool) {
            let others = user.pools.iter().map(String::as_str).filter(|it| *it != LOCAL);
            let all = Vec::from_iter(allows(LOCAL).then_some(LOCAL).into_iter().chain(others));
            let problem = format!("{node} has no pool {pool:?}; its jobs may name one of {all:?}");
            return Err(job.mistake("pool", problem));
        }
        let all = Vec::from_iter(user.pools.iter().chain([pool]));
        let found = format!("{node} does not let jobs run in the pool {pool:?}");
        return lacks("pool", found, &of_user, format!("pools = {all:?}"));
    }
    let online = [
        ("network", job.network),
        ("fetch", !job.fetch.is_empty()),
        ("packages", !job.packages.is_empty()),
    ];
    if let Some((key, _)) = online.into_iter().find(|it| it.1 && !user.has_network()) {
        let lines = "allow_hosts = [\"HOST:443\"]    # each host that the job needs".into();
        let found = format!("{node} gives jobs no network");
        return lacks(key, found, &of_user, lines);
    }
    if !job.publish.is_empty() && ci.publish.is_none() {
        let found = format!("{node} lets no job publish");
        return lacks("publish", found, &of_ci, "publish = \"releases/\"".into());
    }
    for (name, also) in &job.also {
        if *project == *name {
            return Err(
                job.mistake("also", format!("../{name} is the job's own tree; use another name"))
            );
        }
        if !ci.also.iter().any(|granted| *granted == also.project) {
            let all: Vec<&str> =
                ci.also.iter().map(|it| it.as_str()).chain([&*also.project]).collect();
            let found = format!("{node} does not let jobs read the project {:?}", also.project);
            return lacks("also", found, &of_ci, format!("also = {all:?}"));
        }
    }
    let max = config.limits.max;
    let wall = config.limits.max_wall();
    let too_much = |key, max: &dyn std::fmt::Display, line| {
        lacks(key, format!("{node} allows at most {max}"), "limits.max", line)
    };
    if let Some(timeout) = job.timeout.filter(|timeout| *timeout > wall) {
        return too_much("timeout", &wall, format!("wall = \"{timeout}\""));
    }
    if let Some((memory, max)) = job.memory.zip(max.memory).filter(|(it, max)| it > max) {
        return too_much("memory", &max, format!("memory = \"{memory}\""));
    }
    if let Some((cpus, max)) = job.cpus.zip(max.cpus).filter(|(it, max)| it > max) {
        return too_much("cpus", &max, format!("cpus = {cpus:?}"));
    }
    Ok(())
}

/// A name as a key of TOML.
fn key(name: &str) -> String {
    let is_bare = name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_".contains(&byte));
    if is_bare { name.to_owned() } else { format!("{name:?}") }
}
