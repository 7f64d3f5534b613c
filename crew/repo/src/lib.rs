//! Everything that crewbus does with git.
//!
//! - [`Project`] is the user's repository, and [`config`] holds its settings.
//! - A [`slot`] is a separate working tree in which an attempt or a check runs.
//! - A [`stack`] is the crew's unshipped work for one of the user's own branches, which this crate calls its base.
//! - [`screening`] looks for what must not be in a task's commit.
//! - [`ship`] puts approved work on the base branch.

mod base_branch;
mod by_hand;
pub mod check_scripts;
pub mod checks;
pub mod config;
pub mod config_values;
mod dependencies;
pub mod diff_summary;
pub mod git;
pub mod pre_commit;
mod project;
pub mod protected_paths;
pub mod refs;
pub mod sandbox_settings;
pub mod screening;
mod settings_file;
pub mod ship;
pub mod slot;
pub mod stack;
pub mod test_files;
pub mod unmerged;

pub use project::Project;

/// The branch that mirrors the stack of the branch that the crew was started on.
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
