//! The adapter for the Agent2Agent protocol: outsiders hire the crew, and the crew delegates to remote agents.
//!
//! [`Bridge`] is its state in the ledger. [`routes`] serves callers with their own tokens, and [`attend`] does all that
//! needs the network, in the process that leads. It decides nothing about a task: delegation does, on public verbs.

mod attending;
pub mod card;
mod dialect;
mod inbound;
mod outbound;
mod push;
mod rules;

pub use attending::{Setting, attend};
pub use inbound::routes;
pub use push::Seal;
pub use rules::Bridge;

/// The service in the form that a host runs. This is where its replica is compiled.
pub fn service() -> crewbus_replica::StatefulService {
    crewbus_replica::StatefulService::of::<Bridge>()
}
