//! What every check needs.

use super::report::Report;
use super::secrets::Secrets;
use crate::cli::account::Account;
use ocx_core::config::Config;

/// Each file of checks adds its methods to this.
pub struct Doctor<'a> {
    pub config: &'a Config,
    pub account: &'a Account,
    pub secrets: &'a Secrets,
    pub report: &'a Report,
}
