//! All that crewbus does with git: the owner's repository, its settings, the slots that agents work in, and shipping.

pub mod checks;
pub mod config;
pub mod git;
mod project;
pub mod protection;
pub mod refs;
pub mod sandbox_settings;
pub mod settings;
pub mod ship;
pub mod slot;
pub mod unmerged;

pub use project::Project;

/// The branch on which checked work collects.
pub const INTEGRATION: &str = "crew/integration";

/// Waits for calls to git from code that is not asynchronous, whether or not a runtime is running above it.
pub fn blocking<T: Send>(work: impl AsyncFnOnce() -> T + Send) -> T {
    let on_own_runtime = || {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
        runtime.expect("the system can give a runtime its files").block_on(work())
    };
    let outcome = std::thread::scope(|scope| scope.spawn(on_own_runtime).join());
    outcome.unwrap_or_else(|panic| std::panic::resume_unwind(panic))
}
