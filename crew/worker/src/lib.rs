//! The processes that run beside an agent: the worker, the judge, and the supervisor that keeps both running.
//!
//! They send heartbeats, renew leases and release them, so that nothing depends on a model remembering to do so.
//! They print nothing themselves, and report through `tracing`.
//!
//! Where things go:
//!
//! - A new way to run an attempt implements `Executor`. See `executor/mod.rs`.
//! - A new rule on submissions implements `Gate`. See `judge/gates/mod.rs`.
//! - The rules of the merge queue are a state machine without I/O. They are in the crate `crewbus-queue`.

mod agent_environment;
mod agent_program;
mod artifacts;
mod attempt;
mod board;
mod brief;
mod context;
pub mod eval_replay;
mod executor;
mod heartbeat;
pub mod judge;
mod log;
mod profile;
mod program;
mod renewer;
mod reviewer_kind;
pub mod run;
mod session;
mod settings;
pub mod ship;
pub mod stack;
pub mod supervisor;
pub mod watchdog;
pub mod work;

pub use self::{
    board::IdleOptions,
    context::{CommandOutput, WorkerContext},
    heartbeat::HeartbeatOptions,
    program::find_program,
    session::ConnectOptions,
    settings::ExecutorOptions,
};
