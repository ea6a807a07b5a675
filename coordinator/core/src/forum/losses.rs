//! Noticing, from the pulls that a node makes anyway, that a server may have lost something.
//!
//! Each pull offers the artifacts that are in no cluster. One leaves that list when a new cluster names
//! it. If it leaves in any other way, the server has been restored or the artifact removed.

use std::collections::HashSet;

use ocx_fossil::artifact::Artifact;
use ocx_fossil::cards::Reply;

/// What a server is known to have had. A round is a pull, and those that fetch what it offered.
#[derive(Debug, Default)]
pub struct Recall {
    /// What the next round must offer, or find in a cluster.
    expected: HashSet<String>,
    /// What has been pushed since this round began.
    pushed: Vec<String>,
    /// What this round has not accounted for yet.
    missing: HashSet<String>,
    /// What this round's clusters name.
    clustered: HashSet<String>,
    is_first_reply: bool,
    shunned: Option<Vec<String>>,
    shuns_differ: bool,
}

impl Recall {
    /// Notes that the server has taken these artifacts.
    pub fn pushed(&mut self, hashes: impl Iterator<Item = String>) {
        self.pushed.extend(hashes);
    }

    /// Begins a round, whether or not the last one was finished.
    pub fn begin(&mut self) {
        self.expected.extend(self.pushed.drain(..));
        self.is_first_reply = true;
    }

    /// Takes in one of the round's replies.
    pub fn take_in(&mut self, reply: &Reply) {
        if std::mem::take(&mut self.is_first_reply) {
            let offered = reply.offered.lines().map(str::to_owned).collect();
            self.missing.extend(std::mem::replace(&mut self.expected, offered));
        }
        for (hash, artifact) in &reply.arrived {
            // A reply does not offer what it holds.
            self.expected.insert(hash.clone());
            if let Artifact::Cluster(members) = artifact {
                self.clustered.extend(members.iter().cloned());
            }
        }
        self.missing.retain(|it| !self.expected.contains(it) && !self.clustered.contains(it));
        self.expected.retain(|it| !self.clustered.contains(it));
        if self.shunned.as_ref() != Some(&reply.shunned) {
            self.shunned = Some(reply.shunned.clone());
            self.shuns_differ = true;
        }
    }

    /// Whether the round so far leaves something unexplained.
    pub fn may_have_lost(&self) -> bool {
        self.shuns_differ || !self.missing.is_empty()
    }

    /// Ends the round, and returns whether the server may have lost something. After the very first
    /// round it may, since nothing is known of the time before.
    pub fn finish(&mut self) -> bool {
        let may_have_lost = self.may_have_lost();
        self.missing = HashSet::new();
        self.clustered = HashSet::new();
        self.shuns_differ = false;
        may_have_lost
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn offering(hashes: &str) -> Reply {
        Reply { offered: hashes.replace(' ', "\n"), ..Reply::default() }
    }

    fn may_have_lost(recall: &mut Recall, replies: &[Reply]) -> bool {
        recall.begin();
        replies.iter().for_each(|reply| recall.take_in(reply));
        recall.finish()
    }

    #[test]
    fn only_a_new_cluster_explains_what_is_offered_no_more() {
        let recall = &mut Recall::default();
        assert!(may_have_lost(recall, &[offering("a")]));
        assert!(!may_have_lost(recall, &[offering("a b")]));
        let cluster = Artifact::Cluster(["a", "b", "c"].map(String::from).into());
        let bringing =
            |hash: &str, it| Reply { arrived: vec![(hash.into(), it)], ..Reply::default() };
        let round = [offering("k"), bringing("k", cluster), bringing("c", Artifact::Other)];
        assert!(!may_have_lost(recall, &round));
        assert!(!may_have_lost(recall, &[offering("k")]));
        assert!(may_have_lost(recall, &[offering("a b")]));
        assert!(!may_have_lost(recall, &[offering("a b")]));
    }

    #[test]
    fn a_push_that_is_gone_and_a_change_of_shuns_may_be_losses_and_a_push_during_a_pull_is_none() {
        let recall = &mut Recall::default();
        may_have_lost(recall, &[offering("a")]);
        recall.begin();
        recall.pushed(["p".to_owned()].into_iter());
        recall.take_in(&offering("a"));
        assert!(!recall.finish());
        assert!(may_have_lost(recall, &[offering("a")]));
        assert!(may_have_lost(recall, &[Reply { shunned: vec!["old".into()], ..offering("a") }]));
        assert!(may_have_lost(recall, &[offering("a")]));
    }
}
