//! `crewbus git-hook`: what the hooks that `init` gives git call. Only exit code 3 stops git.

use std::{collections::BTreeSet, process::Command};

use anyhow::Result;
use crewbus_exec::shell::file_name;
use crewbus_local::{connection, environment::variable, home::Home};
use crewbus_nats::Client;
use crewbus_protocol::{Code, Resource, lease, limits, sanitize_line};
use crewbus_repo::{Project, block_on, config_values::file_resource};

use crate::{
    commands::harness::{
        guards::rules,
        init::{git_hooks, script::GitHook},
        process::Process,
        seat::Badge,
    },
    output::warn,
    session::{self, Intent, Session},
};

const LISTED: usize = 10;

#[derive(clap::Args)]
pub struct Args {
    hook: GitHook,
}

fn is_agent() -> bool {
    session::is_agent()
        || connection::token_from_environment().ok().flatten().is_some_and(|token| !token.name.is_chief())
}

/// With git's own variables, since `git commit -a` stages into an index of its own.
fn staged_against(revision: &str) -> Result<Option<BTreeSet<String>>> {
    let output =
        Command::new("git").args(["diff", "--cached", "--name-only", "--no-renames", "-z", revision, "--"]).output()?;
    let text = String::from_utf8_lossy(&output.stdout);
    Ok(output.status.success().then(|| text.split_terminator('\0').map(str::to_owned).collect()))
}

async fn trespasses(project: &Project, client: &Client) -> Result<Vec<String>> {
    let mut paths = staged_against("HEAD")?.unwrap_or_default();
    let repository = project.repository().await?;
    let place = project.worktree_location();
    // What a merge brings in unchanged is not this commit's doing.
    staged_against("MERGE_HEAD")?.into_iter().for_each(|own| paths.retain(|path| own.contains(path)));
    let config = project.draft_config().unwrap_or_default();
    let files: Vec<Resource> = paths
        .iter()
        .filter(|path| !config.is_generated(path))
        .filter_map(|path| file_resource(&repository, path))
        .collect();
    let mut found = Vec::new();
    for files in files.chunks(limits::MAX_RESOURCES / 2) {
        for lease in client.list_all(|cursor| lease::List { resources: files.to_vec(), holder: None, cursor }).await? {
            // A person commits what their session has edited in this worktree.
            if lease.holder == *client.me() || (!is_agent() && lease.place.as_ref() == Some(&place)) {
                continue;
            }
            let held = files.iter().filter(|file| lease.resources.iter().any(|held| held.covers(file)));
            let task = lease.task_id.as_ref().map(|id| format!(" for task {id}")).unwrap_or_default();
            found.extend(held.map(|file| format!("\n  {} is leased to {}{task}", sanitize_line(file), lease.holder)));
        }
    }
    Ok(found)
}

async fn guard_commit(project: &Project, session: &Session) -> Result<()> {
    // A local bus that nobody has started has no sessions, and a commit is no reason to start it.
    let is_strict = project.draft_config().is_ok_and(|config| config.hooks.strict);
    if !is_strict && !is_agent() && variable("CREWBUS_URL").is_none() && !Home::find()?.is_up() {
        return Ok(());
    }
    let found = async { trespasses(project, &session.connect(Intent::Read).await?).await };
    let problem = match found.await {
        Ok(found) if found.is_empty() => return Ok(()),
        Ok(found) => {
            let more =
                if found.len() > LISTED { format!("\n  and {} more", found.len() - LISTED) } else { String::new() };
            format!(
                "this commit touches files that someone else holds:{}{more}",
                found[..found.len().min(LISTED)].concat()
            )
        }
        Err(why) if is_strict => format!("the leases cannot be checked, and [hooks] strict is set: {why:#}"),
        Err(why) => {
            warn(format!("crewbus could not check this commit against the leases: {why:#}"));
            return Ok(());
        }
    };
    let cure = match is_agent() {
        true => "Commit without those files (`git restore --staged FILE`), or write to their holder.",
        false => "To commit all the same: git commit --no-verify\nTo end a lease: crewbus lease release FILE --force",
    };
    Err(Code::LeaseHeld.because(format!("{problem}\n{cure}")).into())
}

/// Git gives a line for each ref: `OLD NEW REF` for a transaction, and `REF NEW REMOTE-REF OLD` for a push.
async fn guard_branches(hook: GitHook, project: &Project, session: &Session) -> Result<()> {
    let is_git = |process: &Process| process.words.first().is_some_and(|program| file_name(program).starts_with("git"));
    let gits: Vec<_> = Process::ancestors().skip_while(|process| !is_git(process)).take_while(is_git).collect();
    // Packing refs deletes and rewrites them, and moves none.
    if gits.first().is_some_and(|git| git.words.get(1).is_some_and(|verb| verb == "pack-refs")) {
        return Ok(());
    }
    let guarded = project.guarded_branches().await;
    let is_moved = |line: String| {
        let [_, new, name] = *line.split(' ').collect::<Vec<_>>().first_chunk()?;
        let branch = guarded.iter().find(|branch| name.strip_prefix("refs/heads/") == Some(branch))?;
        (hook == GitHook::PrePush
            || block_on(async || project.git.resolve_commit(name).await).ok()?.is_none_or(|now| now.as_str() != new))
        .then_some(branch)
    };
    let Some(branch) = std::io::stdin().lines().map_while(Result::ok).find_map(is_moved) else { return Ok(()) };
    let words = gits.last().map(|git| git.words.clone()).unwrap_or_default();
    // One command may make several transactions, and its approval is spent by the first.
    let passed = project.common_dir.join("crewbus/approved");
    let mark = format!("{:?} {words:?}", gits.last().map(|git| git.pid));
    if std::fs::read_to_string(&passed).is_ok_and(|last| last == mark) {
        return Ok(());
    }
    session.seek_approval(&words, &rules::moving(branch)).await.inspect_err(|_| {
        if hook == GitHook::ReferenceTransaction {
            warn("git may already have changed the files here; look with `git status`, and put them back");
        }
    })?;
    Ok(std::fs::write(passed, mark)?)
}

pub async fn run(Args { hook }: Args, session: &Session) -> Result<()> {
    let Some(project) = Project::current().await?.filter(|project| project.init_record_path().exists()) else {
        return Ok(());
    };
    match hook {
        GitHook::PreCommit => guard_commit(&project, session).await,
        GitHook::PostIndexChange => git_hooks::restore(&project).map(drop),
        _ if !is_agent() || Badge::own().is_some_and(|badge| badge.is_approved) => Ok(()),
        _ => guard_branches(hook, &project, session).await,
    }
}
