//! Pools without Nomad: a stand-in engine, real or played workers, and a network that can be cut.
//!
//! ```text
//!  Node ── HTTP ──> Engine ── starts ──> ocx-node worker ──> its host's Jailer
//!   ^                  └───── hands a Spec to ──> Played        │
//!   └──────────── Relay <─────────────── TLS ───────┴───────────┘
//! ```

mod engine;
mod played;
mod pooled;
mod relay;
mod spec;

pub use engine::{Engine, Mood, Worker};
pub use played::Played;
pub use pooled::Pooled;
pub use relay::Relay;
pub use spec::Spec;
