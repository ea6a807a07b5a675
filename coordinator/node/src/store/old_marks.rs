//! The symbolic marks of release 0.1.0. Each is dealt with once, and is then remembered as a tag that
//! has been handled.

use anyhow::Result;
use ocx_core::checks::mark::{self, MAX_REPLACED, OldMark};
use ocx_core::ids::ProjectName;
use ocx_fossil::Leaf;

use super::transaction::Tx;
use super::watch::TAGS;

/// The name of the first look that has sorted old marks from people's tags.
const SORTED: &str = "/old marks";

impl Tx<'_> {
    /// Whether only release 0.1.0 has looked at the project's tags.
    pub fn awaits_old_marks(&self, project: &ProjectName) -> Result<bool> {
        Ok(self.looked(project, TAGS)?.is_some() && self.looked(project, SORTED)?.is_none())
    }

    /// Those of `tags` that no look has handled.
    pub fn new_tags(&self, project: &ProjectName, mut tags: Vec<Leaf>) -> Result<Vec<Leaf>> {
        if !tags.is_empty() {
            let known = self.memory(project, TAGS)?.handled;
            tags.retain(|tag| !known.contains(tag));
        }
        Ok(tags)
    }

    /// Takes the new tags that are named like old marks: those `of_nodes`, each with its login, and
    /// those `of_people`.
    pub fn take_old_marks(
        &mut self,
        project: &ProjectName,
        of_nodes: &[(Leaf, String)],
        of_people: &[Leaf],
    ) -> Result<()> {
        if self.config.ci(project).is_none() {
            return Ok(());
        }
        let mut handled: Vec<&Leaf> = of_nodes.iter().map(|(tag, _)| tag).collect();
        if self.looked(project, SORTED)?.is_none() {
            // That release did not see people's tags with such names, so those are history.
            handled.extend(of_people);
            let row = (project.as_str(), SORTED, self.now.date);
            self.execute("INSERT INTO watch_look VALUES(?, ?, ?)", row)?;
        }
        if handled.is_empty() {
            return Ok(());
        }
        let before = self.memory(project, TAGS)?;
        let mut now = before.clone();
        now.handled.extend(handled.into_iter().cloned());
        self.remember(project, TAGS, &before, &now)?;

        let login = self.login(project)?;
        let own = of_nodes.iter().filter(|(_, author)| author == login.as_str());
        let own = OldMark::among(own.map(|(tag, _)| tag), &self.config.name);
        own.chunks(MAX_REPLACED).try_for_each(|some| self.replace_marks(project, some.to_vec()))
    }

    fn replace_marks(&mut self, project: &ProjectName, mut old: Vec<OldMark>) -> Result<()> {
        let mut date = self.server_date(project);
        for mark in &mut old {
            // The store is ahead of the mirror, and nobody can forge what it says.
            if let Some(check) = self.check(project, &mark.checkin)? {
                mark.verdict = check.marked;
                date = date.max(check.last_date + 1);
            }
        }
        for mark in &old {
            let sql = "UPDATE checks SET record = json_set(record, '$.last_date', ?)
                       WHERE project = ? AND checkin = ?";
            self.execute(sql, (date, project.as_str(), mark.checkin.as_str()))?;
        }
        let bytes = mark::replace(&old, &self.config.name, &self.login(project)?, date);
        self.send_own(project, &bytes).map(drop)
    }
}
