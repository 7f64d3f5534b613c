//! The *guards*, which stop an agent from doing certain things without the Chief's approval.
//!
//! They catch accidents. An agent that runs as the Chief's own user and means harm can get round them.
//!
//! There are two layers. The session's daemon reads each shell command before it runs (`shell_script.rs`). That cannot
//! see inside a script file, and some agents have no hooks. So git's own hooks ([`run_git_hook`]) and the test of
//! `--chief` ([`require_approval_of_chief_flag`]) also guard each action when it happens.

pub(crate) mod approval;
mod branch_moves;
mod checkout;
mod git_command;
mod leased_files;
pub(crate) mod shell_script;

use anyhow::Result;
use crewbus_nats::Client;
use crewbus_repo::Project;
use futures_util::future::LocalBoxFuture;

use self::approval::GuardedAction;
use crate::{
    discovery::{SessionInfo, agent_token},
    git_hooks::{self, GitHook},
    identity,
};

/// A connection to the bus that is made only if a guard awaits it. Most of the time none has to.
pub type LazyClient<'a> = LocalBoxFuture<'a, Result<Client>>;

/// The work of `crewbus git-hook`. It returns a refusal if git has to stop.
pub fn run_git_hook<'a>(
    hook: GitHook,
    client: LazyClient<'a>,
    warnings: &'a mut Vec<String>,
) -> LocalBoxFuture<'a, Result<()>> {
    Box::pin(async move {
        let Some(project) = Project::current().await? else { return Ok(()) };
        if !project.init_record_path().exists() {
            return Ok(());
        }

        match hook {
            GitHook::PreCommit => leased_files::check_commit(&project, client, warnings).await,
            GitHook::PrePush | GitHook::ReferenceTransaction => {
                if !is_git_run_by_agent() || SessionInfo::is_current_command_approved() {
                    return Ok(());
                }
                branch_moves::check_ref_updates(hook, &project, client, warnings).await
            }
            GitHook::PostIndexChange => {
                git_hooks::restore(&project)?;
                Ok(())
            }
        }
    })
}

/// Succeeds if the Chief has approved this process's command line, in which an agent has used `--chief`. Otherwise it
/// asks the Chief, and fails.
pub fn require_approval_of_chief_flag(client: LazyClient<'_>) -> LocalBoxFuture<'_, Result<()>> {
    Box::pin(async {
        if SessionInfo::is_current_command_approved() {
            return Ok(());
        }
        let words: Vec<_> = std::env::args_os().map(|word| word.to_string_lossy().into_owned()).collect();
        approval::require_for_words(client.await, &words, GuardedAction::UsesChiefFlag).await
    })
}

/// For git's hooks, anyone who has a token other than the Chief's is an agent too.
fn is_git_run_by_agent() -> bool {
    identity::is_agent() || agent_token().is_some()
}
