//! Carrying one run out: check, prepare, execute, finish, and later sweep.

mod caches;
pub mod check;
mod credentials;
pub mod execute;
pub mod finish;
mod interrupts;
pub mod janitor;
mod job;
mod kept;
mod line;
mod masks;
pub mod preflight;
pub mod prepare;
mod publish;
mod runner;

pub use self::interrupts::Interrupts;
pub use self::runner::Runner;
