//! Everything that crewbus does with git.
//!
//! - [`Project`] is the user's repository, and [`config`] holds its settings.
//! - A [`slot`] is a separate working tree in which an attempt or a check runs.
//! - [`ship`] merges approved work into the user's own branch, which this crate calls the base branch.

pub mod checks;
pub mod config;
pub mod config_values;
pub mod git;
mod integration_branch;
mod project;
pub mod protected_paths;
pub mod refs;
pub mod sandbox_settings;
mod settings_file;
pub mod ship;
pub mod slot;
pub mod unmerged;

pub use project::Project;

/// The branch into which the judge merges work that has passed its checks.
pub const INTEGRATION_BRANCH: &str = "crew/integration";

/// Runs asynchronous work, such as a call to git, from synchronous code.
///
/// The work gets a thread and a runtime of its own, so this is safe to call from inside another runtime.
pub fn block_on<T: Send>(work: impl AsyncFnOnce() -> T + Send) -> T {
    let run_on_new_runtime = || {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
        runtime.expect("the system has file descriptors for another runtime").block_on(work())
    };
    match std::thread::scope(|scope| scope.spawn(run_on_new_runtime).join()) {
        Ok(value) => value,
        Err(panic) => std::panic::resume_unwind(panic),
    }
}
