//! A matrix, and the jobs that it makes of one table.

use std::collections::BTreeSet;

use super::{field::Field, habits, job::Job, mistake::Mistake, values};
use crate::refusal::quoted;

/// The most jobs of a file, counting each combination.
pub const MAX_JOBS: usize = 256;
/// The most bytes of a job's name.
const MAX_NAME: usize = 255;
/// The variables that choose a job's image and its pool.
const IMAGE: &str = "image";
const POOL: &str = "pool";

/// Variables and their values, in the file's order. Without any it has one combination.
#[derive(Clone, Default)]
pub struct Matrix(Vec<(String, Vec<String>)>);

impl Matrix {
    pub fn read(field: &Field) -> Result<Self, Mistake> {
        const FORM: &str = "values, as in matrix.CC = [\"gcc\", \"clang\"]";
        let variables = field.members(FORM)?;
        field.require(!variables.is_empty(), || format!("is empty; write {FORM}"))?;
        field.require(variables.len() <= 16, || {
            format!("has {} variables; the most is 16", variables.len())
        })?;
        let read = |it: &Field| Ok((values::variable(it, it.name)?, values_of(it)?));
        variables.iter().map(read).collect::<Result<_, _>>().map(Self)
    }

    /// Whether it gives each of its jobs an image.
    pub fn has_images(&self) -> bool {
        self.0.iter().any(|(name, _)| name == IMAGE)
    }

    /// How many combinations it has.
    pub fn size(&self) -> usize {
        self.0.iter().fold(1, |size, (_, values)| size.saturating_mul(values.len()))
    }

    /// A copy of `job` for each combination. The last variable changes fastest.
    pub fn expand(&self, job: &Job) -> Result<Vec<Job>, Mistake> {
        let mut jobs = Vec::new();
        let mut names = BTreeSet::new();
        for index in 0..self.size() {
            let matrix = self.combination(index);
            let pairs =
                Vec::from_iter(matrix.iter().map(|(name, value)| format!("{name}={value}")));
            let name = match pairs.join(", ") {
                pairs if pairs.is_empty() => job.table.clone(),
                pairs => format!("{} ({pairs})", job.table),
            };
            if name.len() > MAX_NAME {
                let problem = format!("makes a job's name of over {MAX_NAME} bytes");
                return Err(job.mistake(
                    "matrix",
                    format!("{problem}, {}; shorten its values", quoted(&name)),
                ));
            }
            if !names.insert(name.clone()) {
                let problem = format!("makes two jobs named {}; change a value", quoted(&name));
                return Err(job.mistake("matrix", problem));
            }
            let mut job = Job { name, matrix, ..job.clone() };
            for (variable, value) in &job.matrix {
                job.env.remove(variable);
                if variable == IMAGE {
                    job.image = Some(value.clone());
                    job.lines.insert(IMAGE, job.line("matrix"));
                } else if variable == POOL {
                    job.pool = Some(value.trim().to_owned());
                    job.lines.insert(POOL, job.line("matrix"));
                }
            }
            jobs.push(job);
        }
        Ok(jobs)
    }

    fn combination(&self, index: usize) -> Vec<(String, String)> {
        let mut stride = self.size();
        let pairs = self.0.iter().map(|(name, values)| {
            stride /= values.len();
            (name.clone(), values[index / stride % values.len()].clone())
        });
        pairs.collect()
    }
}

fn values_of(variable: &Field) -> Result<Vec<String>, Mistake> {
    let mut values = Vec::new();
    for item in variable.items(MAX_JOBS)? {
        let value = item.label()?.to_owned();
        item.locate(habits::validate_value(variable.name, &value))?;
        if variable.name == IMAGE {
            values::image(&item)?
                .ok_or_else(|| item.mistyped("an image, such as \"debian:12\""))?;
        } else if variable.name == POOL {
            values::pool(&item)?.ok_or_else(|| item.mistyped("a pool, such as \"arm\""))?;
        }
        item.require(!values.contains(&value), || {
            format!("has {} twice; take one out", quoted(&value))
        })?;
        values.push(value);
    }
    variable.require(!values.is_empty(), || {
        "has no value, so the job would never run; give it one".into()
    })?;
    Ok(values)
}
