//! The name of the tag in which a node gives its verdict on a check-in. The tag is not symbolic, so it
//! names no check-in, and `fossil describe`, tarballs and Git mirrors do not see it.

/// What stands before the node's name.
pub(crate) const PREFIX: &str = "ocx-";

pub fn tag(node: &str) -> String {
    format!("{PREFIX}{node}")
}

/// The node and the verdict, if release 0.1.0 could have made this symbolic tag as a mark.
pub fn read_old(tag: &str) -> Option<(&str, &str)> {
    tag.rsplit_once('-').filter(|(_, verdict)| ["passed", "failed"].contains(verdict))
}
