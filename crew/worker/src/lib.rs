//! What runs beside an agent: the worker, the judge, and the supervisor that keeps them running.
//!
//! They heartbeat, renew and release, so that nothing rests on a model remembering to. They report through `tracing`.

mod answer;
mod attempt;
mod board;
mod brief;
mod context;
mod executor;
pub mod judge;
mod renewer;
pub mod run;
mod session;
pub mod ship;
pub mod supervisor;
pub mod watchdog;
pub mod work;

use crewbus_protocol::{Name, Refusal, line};

pub use self::{
    answer::require_provider,
    board::IdleOptions,
    context::WorkerContext,
    executor::{ExecutorOptions, find_program},
    session::{Connection, HeartbeatOptions},
};

/// The text may be an agent's, so it is kept to one line with no control characters.
fn log(name: &Name, text: impl std::fmt::Display) {
    tracing::info!("[{name}] {}", line(text));
}

/// Repeats a call for as long as the bus is away. It is for requests that do no harm twice.
async fn retry_transient<T>(call: impl AsyncFn() -> Result<T, Refusal>) -> Result<T, Refusal> {
    loop {
        match call().await {
            Err(refusal) if refusal.code.is_transient() => {}
            answer => return answer,
        }
    }
}

fn first_line(text: &str) -> &str {
    text.lines().next().unwrap_or_default()
}
