//! `crewbus git-hook`, which the lines that `init` adds to git's hooks call. Only exit code 3 stops git.

use anyhow::Result;
use crewbus_hooks::{git_hooks::GitHook, guards::run_git_hook};

use super::print_warnings;
use crate::session::{Intent, Session};

#[derive(clap::Args)]
pub struct Args {
    /// The name of the hook that git is running, such as pre-commit
    hook: GitHook,
}

pub async fn run(args: Args, session: &Session) -> Result<()> {
    let mut warnings = Vec::new();
    let outcome = run_git_hook(args.hook, Box::pin(session.connect(Intent::Read)), &mut warnings).await;
    print_warnings(&warnings);
    outcome
}
