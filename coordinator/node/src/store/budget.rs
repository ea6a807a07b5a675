//! Counting requests and tokens against their caps.

use anyhow::Result;
use ocx_core::budget::{self, Asked, Cap, Caps, Day, Decision, Used};
use ocx_core::ids::{ProjectName, RunId};
use ocx_core::run::machine::{Event, Say};
use ocx_core::run::record::Record;
use ocx_protocol::report::Tokens;

use super::transaction::{AfterCommit, Tx};

/// The stored estimate of a request that is under way.
#[derive(Clone, Copy, Debug)]
pub struct Claim(i64);

impl Tx<'_> {
    /// Decides on a run's request to a service. It counts one that is to be sent, and ends the run for
    /// one that is past a cap.
    pub fn ask_for_request(&mut self, id: &RunId, service: &str, caps: Caps) -> Result<Decision> {
        let run = self.known(id)?;
        let sql = "SELECT tokens FROM tokens_claimed WHERE run = ? AND service = ?";
        let claims = self.column::<i64>(sql, [id.as_str(), service])?;
        let asked = Asked {
            requests: run.requests.get(service).copied().unwrap_or(0),
            under_way: claims.len().try_into()?,
            tokens: Used {
                spent: run.tokens.get(service).map_or(0, |tokens| tokens.total()),
                claimed: claims.iter().sum::<i64>().try_into()?,
            },
        };
        let decision = caps.decide(asked, self.used_today(&run.project, &run.user)?);
        match decision {
            Decision::Send if caps.requests.is_some() => {
                self.amend(id, |run| run.requests.insert(service.to_owned(), asked.requests + 1))?;
            }
            Decision::Over(cap) => self.end_over(&run, service, cap)?,
            Decision::Send | Decision::Wait => {}
        }
        Ok(decision)
    }

    fn end_over(&mut self, run: &Record, service: &str, cap: Cap) -> Result<()> {
        if run.state.ending.is_none() {
            self.say_for(&run.id, Say::Note(format!("it {}", cap.words(service))))?;
        }
        self.apply(&run.id, Event::Capped(cap.name().into()))
    }

    /// Stores the estimate of a request that is about to be sent. It counts for today, whenever it ends.
    pub fn claim(&mut self, id: &RunId, service: &str, estimate: u64) -> Result<Claim> {
        let run = self.known(id)?;
        let (code, day) = self.today(&run.project)?;
        self.execute(
            "INSERT INTO tokens_claimed VALUES(NULL, ?, ?, ?, ?, ?, ?)",
            (id.as_str(), service, code, run.user, day, i64::try_from(estimate)?),
        )?;
        Ok(Claim(self.db.last_insert_rowid()))
    }

    /// Replaces a claim by what its request has cost.
    pub fn settle_claim(&mut self, Claim(claim): Claim, tokens: Tokens) -> Result<()> {
        self.execute(
            "INSERT INTO tokens_spent SELECT code, user, day, ? FROM tokens_claimed WHERE id = ?
             ON CONFLICT DO UPDATE SET tokens = tokens + excluded.tokens",
            [i64::try_from(tokens.total())?, claim],
        )?;
        let sql = "DELETE FROM tokens_claimed WHERE id = ? RETURNING run, service";
        for (id, service) in self.rows::<(String, String)>(sql, [claim])? {
            let (project, user) = self.amend(&id.into(), |run| {
                run.charge(&service, tokens);
                (run.project.clone(), run.user.clone())
            })?;
            self.after.push(AfterCommit::Charged { project, user, service, tokens });
        }
        Ok(())
    }

    /// Charges a run the estimates of requests whose replies nobody reads any more.
    pub(super) fn forfeit_claims(&mut self, id: &RunId) -> Result<()> {
        let sql = "SELECT id, tokens FROM tokens_claimed WHERE run = ?";
        for (claim, tokens) in self.rows::<(i64, i64)>(sql, [id.as_str()])? {
            self.settle_claim(Claim(claim), Tokens::estimate(tokens.try_into()?))?;
        }
        Ok(())
    }

    /// What counts against a user's `max_tokens_per_day` now.
    pub fn used_today(&self, project: &ProjectName, user: &str) -> Result<Used> {
        let (code, day) = self.today(project)?;
        let sum = |table: &str| {
            let sql =
                format!("SELECT sum(tokens) FROM {table} WHERE (code, user, day) = (?, ?, ?)");
            let sum = self.value::<Option<i64>>(&sql, (&code, user, day))?;
            anyhow::Ok(sum.flatten().unwrap_or(0).try_into()?)
        };
        Ok(Used { spent: sum("tokens_spent")?, claimed: sum("tokens_claimed")? })
    }

    fn today(&self, project: &ProjectName) -> Result<(String, Day)> {
        let code = self.mark(project)?.map(|mark| mark.code).unwrap_or_default();
        Ok((code, budget::day(self.now.date)))
    }
}
