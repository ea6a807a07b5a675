//! When a scheduled job is due.

use serde::Deserialize;

/// A cron expression, in the host's time zone.
#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(try_from = "String")]
pub struct Schedule(Box<croner::Cron>);

impl Schedule {
    /// The first time after `date`; both in Unix milliseconds.
    pub fn next_after(&self, date: i64) -> Option<i64> {
        let second = jiff::Timestamp::from_second(date.div_euclid(1000)).ok()?;
        let next = self
            .0
            .find_next_occurrence(&second.to_zoned_datetime(jiff::tz::TimeZone::system()), false);
        Some(next.ok()?.timestamp().as_millisecond())
    }
}

impl TryFrom<String> for Schedule {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        match text.parse() {
            Ok(cron) => Ok(Self(Box::new(cron))),
            Err(why) => Err(format!("{text:?} is not a schedule like \"0 3 * * *\": {why}")),
        }
    }
}
