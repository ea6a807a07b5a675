//! `ocx.toml`: a mistake is one short line, and a job holds nothing that a node could not use.
#![no_main]

use std::collections::BTreeSet;

use ocx_protocol::pipeline::{FILE, MAX_JOBS, MAX_STEPS, Pipeline};
use ocx_protocol::run::is_plain_name;

libfuzzer_sys::fuzz_target!(init: ocx_fuzz::seed(seeds()), |file: &[u8]| check(file));

fn seeds() -> Vec<String> {
    let rest = "[job.a]\nrun = 'x'\nschedule = '*/5 1-3 L * MON#2'\nalso.b = { project = 'c', of = 'd' }\n\
                memory = '1GiB'\ncpus = 1.5\nsecrets = 'KEY'\nbranches = '{a,b}[0-9]'\nkeep = './a/**'";
    [ocx_fuzz::examples("pipelines", "toml"), vec![rest.into()]].concat()
}

fn check(file: &[u8]) {
    let jobs = match Pipeline::from_bytes(file) {
        Ok(pipeline) => pipeline.jobs,
        Err(mistake) => {
            assert!((1..=file.split(|&byte| byte == b'\n').count()).contains(&mistake.line));
            let said = mistake.to_string();
            return assert!(said.len() < 8192 && !said.contains(char::is_control));
        }
    };
    assert!((1..=MAX_JOBS).contains(&jobs.len()));
    assert_eq!(BTreeSet::from_iter(jobs.iter().map(|job| &job.name)).len(), jobs.len());
    for job in &jobs {
        assert!(is_plain_name(&job.table) && !job.name.contains(char::is_control));
        assert!(!job.run.is_empty() && job.fetch.len() + job.run.len() <= MAX_STEPS);
        assert!(
            job.needs.iter().all(|it| *it != job.table && jobs.iter().any(|job| job.table == *it))
        );
        assert!(job.env.keys().all(|name| !name.starts_with("OCX_")));
        for path in job.cache.iter().chain(&job.keep).chain(&job.publish) {
            assert!(path.split('/').all(|name| !matches!(name, "" | "." | "..")), "{path}");
        }
    }
    assert!(jobs[0].matters(&[FILE.into()]));
}
