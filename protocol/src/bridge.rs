//! What a node tells `ocx2 bridge` inside a jail. It is for OCX's own programs, and no interface.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};

/// The variable that holds the [`Endpoint`]s as JSON. Arguments would show them to the whole host.
pub const ENDPOINTS: &str = "OCX_BRIDGE";
/// A command that cannot be started gives this on standard error, then why, and exits with [`FAILED`].
pub const COMPLAINT: &str = "ocx2 bridge: ";
/// See [`COMPLAINT`].
pub const FAILED: u8 = 127;

/// One port and its socket.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Endpoint {
    /// Where connections go.
    pub socket: PathBuf,
    /// The port, or 0 for any.
    pub port: u16,
    /// The variables that get its address.
    pub variables: Vec<String>,
    /// What follows the port in that address.
    pub path: String,
}
