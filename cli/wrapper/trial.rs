//! Tries one submission: merges it with the integration head in a clean checkout, and runs its check.

use anyhow::Result;
use crewbus_protocol::{
    Resource,
    escalation::EscalationToChiefAgentic,
    lease, limits, shorten,
    task::{Commit, Submission, Task},
};

use super::{
    attempt::shell,
    capture::Capture,
    persist,
    presence::{Presence, Stop, VARIABLES},
    supervise::{Ended, Terms, supervise},
    work::Bench,
};
use crate::{
    output::line,
    project::{
        config::{self, Config},
        git::REDIRECTS,
    },
};

pub enum Finding {
    Passed {
        merge: Commit,
        evidence: String,
    },
    Rejected(String),
    /// A judge cannot pass it alone, for this reason.
    Referred(String),
    /// The criteria are at fault, and not the work.
    Escalated(Box<EscalationToChiefAgentic>),
    Stopped(Stop),
}

/// The task's check, or why it has none.
pub fn check_command<'a>(task: &'a Task, config: &'a Config) -> Result<&'a String, String> {
    let name = task.check.as_deref().unwrap_or("default");
    task.check_command.as_ref().or(config.check(name)).ok_or_else(|| match &task.check {
        Some(name) => format!("its check, {name}, is not under [checks] in the committed {}", config::PATH),
        None => format!("it has no check, and the committed {} has no `default` under [checks]", config::PATH),
    })
}

pub struct Trial<'a> {
    pub task: &'a Task,
    pub submission: &'a Submission,
    /// What to merge it into.
    pub base: &'a Commit,
    pub config: &'a Config,
    pub bench: &'a Bench,
    /// Whether a command will give its opinion afterwards, so that it can do without a check.
    pub is_reviewed: bool,
}

impl Trial<'_> {
    pub async fn hold(&self, presence: &mut Presence) -> Result<Finding> {
        let Self { task, submission: Submission { commit, approved_by, .. }, base, config, bench, is_reviewed } = *self;
        let (check, worktree) = (check_command(task, config), &bench.worktree);
        let Some(commit) = commit else {
            return Ok(Finding::Referred("it has no commit for a judge to check".to_owned()));
        };
        if let (Err(why), None, false) = (&check, approved_by, is_reviewed) {
            return Ok(Finding::Referred(why.clone()));
        }
        worktree.reset(base, false)?;
        if let Err(said) = worktree.merge(commit, &format!("Merge {}: {}", task.id, line(&task.title)))? {
            return Ok(match worktree.git.commit(commit.as_str())? {
                Some(_) => Finding::Rejected(format!(
                    "it conflicts with work that was merged meanwhile\n{}",
                    shorten(&said, 4_000)
                )),
                None => Finding::Referred(format!("its commit {} is not in the judge's repository", commit.short())),
            });
        }
        let merge = worktree.git.head()?;
        let changed =
            worktree.git.run(&["diff", "--name-only", "--no-renames", "-z", base.as_str(), merge.as_str()])?;
        if changed.is_empty() && approved_by.is_none() {
            return Ok(Finding::Referred("it changes nothing".to_owned()));
        }
        if let Some(trespass) = self.trespass(&changed, presence).await? {
            return Ok(trespass);
        }
        let Ok(check) = check else {
            let approved = approved_by.as_ref().map(|name| format!("approved by {name}; ")).unwrap_or_default();
            let evidence = format!("{approved}it has no check, and merges cleanly");
            return Ok(Finding::Passed { merge, evidence });
        };
        let mut evidence = String::new();
        for (what, script) in config.setup.iter().map(|setup| ("setup", setup)).chain([("check", check)]) {
            let named = format!("the {what} `{}`", shorten(script, 300));
            let (ended, output) = self.execute(script, presence).await?;
            evidence = match ended {
                Ended::Exited(status) if status.success() => format!("{named} passed\n{output}"),
                Ended::Exited(status) => return Ok(Finding::Rejected(format!("{named} failed ({status})\n{output}"))),
                Ended::Aborted(why) => return Ok(Finding::Rejected(format!("{named} {why}\n{output}"))),
                Ended::Stopped(stop) => return Ok(Finding::Stopped(stop)),
                Ended::Lost(_) => unreachable!("a check holds no right"),
            };
        }
        Ok(Finding::Passed { merge, evidence })
    }

    /// A command can write any file in its worktree, so the diff is compared with what others hold.
    async fn trespass(&self, changed: &str, presence: &mut Presence) -> Result<Option<Finding>> {
        let files = changed
            .split_terminator('\0')
            .filter_map(|path| Resource::file(&self.bench.repository, &path.replace(['*', '{'], "?")).ok());
        let outside: Vec<_> = files.filter(|file| !self.task.files.iter().any(|own| own.covers(file))).collect();
        let client = presence.client.clone();
        for resources in outside.chunks(limits::RESOURCES / 2) {
            let list =
                async || client.all(|cursor| lease::List { resources: resources.to_vec(), holder: None, cursor }).await;
            let leases = match presence.unless_stopped(persist(list)).await {
                Ok(leases) => leases?,
                Err(stop) => return Ok(Some(Finding::Stopped(stop))),
            };
            let is_own = |lease: &lease::Lease| {
                lease
                    .task_id
                    .as_ref()
                    .map_or(Some(&lease.holder) == self.task.holder.as_ref(), |id| *id == self.task.id)
            };
            if let Some(lease) = leases.iter().find(|lease| !is_own(lease))
                && let Some(file) = resources.iter().find(|file| lease.resources.iter().any(|held| held.overlaps(file)))
            {
                return Ok(Some(Finding::Rejected(format!(
                    "it changes {file}, which is leased to {}; leave that file as it is",
                    lease.holder
                ))));
            }
        }
        Ok(None)
    }

    /// Runs code that an agent wrote, so it gets no token.
    async fn execute(&self, script: &str, presence: &mut Presence) -> Result<(Ended, String)> {
        let (mut command, directory) = (shell(script), &self.bench.worktree.git.directory);
        VARIABLES.iter().chain(&REDIRECTS).for_each(|name| _ = command.env_remove(name));
        command.current_dir(directory).env("PWD", directory).env("CREWBUS_TASK_ID", self.task.id.as_str());
        let capture = Capture::attach(&mut command, false)?;
        let ended =
            supervise(command, presence, Terms { time_limit: Some(self.config.check_timeout()), ..Terms::default() })
                .await?;
        Ok((ended, capture.finish(&presence.token.reveal())))
    }
}
