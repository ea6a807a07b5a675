//! Carrying one run out: check, prepare, execute, finish, and later sweep.

mod blame;
mod caches;
pub mod check;
mod credentials;
pub mod execute;
pub mod finish;
pub mod floor;
mod image;
mod interrupts;
pub mod janitor;
mod job;
mod kept;
mod line;
mod masks;
mod needs;
pub mod preflight;
pub mod prepare;
mod preparing;
mod publish;
mod runner;
pub mod space;
mod unlinked;

pub use self::interrupts::Interrupts;
pub use self::runner::Runner;
