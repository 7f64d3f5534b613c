//! Notifies the Chief, by webhook or command, that questions are waiting.
//!
//! The ledger records which questions have been sent, so a restart loses no notice and at worst repeats one. A
//! webhook's address is a secret. It stays in the home of the process that runs the `escalation` service, and appears
//! in no message.

mod channel;
mod job;
mod settings;

pub(crate) use self::job::send_notices;
pub use self::{channel::Channel, settings::NotifySettings};
