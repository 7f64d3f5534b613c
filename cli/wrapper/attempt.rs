//! One attempt at a task: prepare the worktree, run the command, and tell the bus how it went.

use std::{process::Stdio, time::Duration};

use anyhow::{Context, Result};
use crewbus_protocol::{
    Code, Fence,
    delegation::{Claimed, Fail, Release, Renew, Show, Submit},
    lease,
    task::{BeforeAndAfter, Commit, Outcome, Task},
};
use tokio::process::Command;

use super::{
    Program,
    brief::{self, Inheritance},
    capture::Capture,
    keeper::Keeper,
    presence::{Presence, Stop},
    supervise::{Ended, Terms, supervise},
    trial::check_command,
    work::Bench,
};
use crate::{
    output::line,
    project::{
        git::REDIRECTS,
        worktree::{attempt_branch, side_ref},
    },
};

/// For the calls of a wrapper that is on its way out.
const HASTE: Duration = Duration::from_secs(2);

pub enum Attempted {
    Submitted,
    Failed,
    /// It was blocked, canceled or taken away.
    Ended,
    Stopped(Stop),
}

pub struct Attempt<'a> {
    task: Task,
    fence: Fence,
    head: Option<Commit>,
    bench: &'a Bench,
    presence: &'a mut Presence,
    keeper: Keeper,
}

pub fn shell(script: &str) -> Command {
    let mut command = Command::new("/bin/sh");
    command.args(["-c", script]).stdin(Stdio::null());
    command
}

fn report(status: std::process::ExitStatus, output: &str) -> String {
    if status.success() {
        format!("the check passed\n{output}")
    } else {
        format!("the check failed ({status})\n{output}")
    }
}

impl<'a> Attempt<'a> {
    pub fn new(Claimed { task, mut heads }: Claimed, bench: &'a Bench, presence: &'a mut Presence) -> Self {
        let fence = task.fence.expect("a claimed task has a fence");
        let keeper = Keeper::start(&presence.client, Renew { id: task.id.clone(), fence }, presence.pace);
        Self { task, fence, head: heads.remove(&bench.repository), bench, presence, keeper }
    }

    /// An error is the worker's own and no fault of the task, which is handed back with its attempts intact.
    pub async fn make(mut self, program: &Program) -> Result<Attempted> {
        self.presence.say(format!("{}: {} (attempt {})", self.task.id, self.task.title, self.task.attempts));
        let result = self.work(program).await;
        if let Err(error) = &result {
            self.hand_back(&format!("{error:#}"), None).await;
        }
        if !matches!(result, Ok(Attempted::Stopped(_)) | Err(_)) {
            self.release_leases().await;
        }
        result
    }

    async fn work(&mut self, program: &Program) -> Result<Attempted> {
        let (start, config) = self.bench.project.start(self.head.as_ref())?;
        let inheritance = self.prepare(&start)?;
        if let Some(setup) = &config.setup {
            match self.execute(shell(setup)).await? {
                (Ended::Exited(status), _) if status.success() => {}
                (Ended::Exited(status), output) => {
                    return self.fail(format!("the setup command failed ({status})\n{output}")).await;
                }
                (ended, output) => return self.conclude(ended, output, &start, None).await,
            }
        }
        let role = self.bench.role.as_ref();
        let check = check_command(&self.task, &config).ok().cloned();
        let check = check.filter(|_| role.is_some_and(|role| role.constraints.terms.before_and_after));
        let before = match &check {
            Some(check) => match self.execute(shell(check)).await? {
                (Ended::Exited(status), output) => Some(report(status, &output)),
                (ended, output) => return self.conclude(ended, output, &start, None).await,
            },
            None => None,
        };
        let mut command = program.command();
        command.stdin(brief::as_file(&brief::write(&self.task, role, &config, &inheritance))?);
        match (self.execute(command).await?, check.zip(before)) {
            ((Ended::Exited(status), output), Some((check, before))) if status.success() => {
                self.show_fix(&check, before, output, &start).await
            }
            ((ended, output), _) => self.conclude(ended, output, &start, None).await,
        }
    }

    /// Runs the check again, so that the evidence for a fix is what happened and not what the command says.
    async fn show_fix(&mut self, check: &str, before: String, output: String, start: &Commit) -> Result<Attempted> {
        match self.execute(shell(check)).await? {
            (Ended::Exited(status), after) if status.success() => {
                let evidence = BeforeAndAfter { before, after: report(status, &after) };
                self.conclude(Ended::Exited(status), output, start, Some(evidence)).await
            }
            (Ended::Exited(status), after) => self.fail(format!("after the fix, {}", report(status, &after))).await,
            (ended, after) => self.conclude(ended, after, start, None).await,
        }
    }

    /// Checks out the integration head, with the commits of the task's earlier attempts merged in.
    fn prepare(&self, start: &Commit) -> Result<Inheritance> {
        let (Task { id, history, .. }, worktree) = (&self.task, &self.bench.worktree);
        worktree
            .reset(start, true)
            .context("the integration head cannot be checked out; workers and judges must share one repository")?;
        let mut inheritance = Inheritance::default();
        for earlier in history.iter().rev() {
            let leftovers = side_ref("leftovers", id, earlier.fence);
            if inheritance.leftovers.is_none() && worktree.git.commit(&leftovers)?.is_some() {
                inheritance.leftovers = Some(leftovers);
            }
            let revision = earlier.commit.as_ref().map_or_else(|| attempt_branch(id, earlier.fence), Commit::to_string);
            if let Some(commit) = worktree.git.commit(&revision)? {
                match worktree.merge(&commit, &format!("Take up the last attempt at {id}"))? {
                    Ok(()) => inheritance.merged = worktree.git.head()? != *start,
                    Err(_) => inheritance.conflicting = Some(commit),
                }
                break;
            }
        }
        worktree.start_branch(&attempt_branch(id, self.fence))?;
        Ok(inheritance)
    }

    async fn execute(&mut self, mut command: Command) -> Result<(Ended, String)> {
        let (task, directory) = (&self.task, &self.bench.worktree.git.directory);
        self.presence.equip(&mut command);
        REDIRECTS.iter().for_each(|name| _ = command.env_remove(name));
        command.current_dir(directory).env("PWD", directory).envs(self.bench.worktree.git.variables());
        command.env("CREWBUS_TASK_ID", task.id.as_str()).env("CREWBUS_TASK_TITLE", task.title.replace('\0', ""));
        command.env("CREWBUS_FENCE", self.fence.to_string()).env("CREWBUS_FENCE_FOR", task.id.as_str());
        command
            .env("CREWBUS_ATTEMPT", task.attempts.to_string())
            .envs(task.trace.iter().map(|trace| ("TRACEPARENT", trace)));
        let capture = Capture::attach(&mut command, true)?;
        let ended =
            supervise(command, self.presence, Terms { keeper: Some(&mut self.keeper), ..Terms::default() }).await?;
        Ok((ended, capture.finish(&self.presence.token.reveal())))
    }

    async fn conclude(
        &mut self,
        ended: Ended,
        output: String,
        start: &Commit,
        evidence: Option<BeforeAndAfter>,
    ) -> Result<Attempted> {
        match ended {
            Ended::Exited(status) if status.success() => match self.commit() {
                Ok(commit) if commit != *start => self.submit(Some(commit), None, evidence).await,
                // With no change, what it printed is the result.
                Ok(_) => self.submit(None, Some(output).filter(|text| !text.is_empty()), evidence).await,
                Err(error) => self.fail(format!("its changes could not be committed: {error:#}")).await,
            },
            Ended::Exited(status) => self.fail(format!("the command failed ({status})\n{output}")).await,
            Ended::Lost(refusal) => self.wind_up(&refusal.message).await,
            Ended::Stopped(stop) => {
                self.set_aside();
                self.hand_back("its worker was stopped", None).await;
                Ok(Attempted::Stopped(stop))
            }
            Ended::Aborted(why) => self.fail(format!("the command {why}\n{output}")).await,
        }
    }

    /// Commits everything to the attempt's branch, wherever the command has left HEAD.
    fn commit(&self) -> Result<Commit> {
        let (Task { id, title, .. }, worktree) = (&self.task, &self.bench.worktree);
        let branch = attempt_branch(id, self.fence);
        worktree.start_branch(&branch)?;
        worktree.commit_all(&format!("{}\n\nTask: {id}", line(title)))
    }

    /// Unfinished edits are kept, but the next attempt does not start from them.
    fn set_aside(&self) {
        if let Err(error) = self.bench.worktree.set_aside(&side_ref("leftovers", &self.task.id, self.fence)) {
            let kept =
                self.bench.worktree.preserve().map(|path| format!(", so its files are kept in {}", path.display()));
            self.presence.say(format!(
                "{}: git cannot store its changes{}: {error:#}",
                self.task.id,
                kept.unwrap_or_default()
            ));
        }
    }

    async fn submit(
        &mut self,
        commit: Option<Commit>,
        summary: Option<String>,
        evidence: Option<BeforeAndAfter>,
    ) -> Result<Attempted> {
        let id = self.task.id.clone();
        match self
            .presence
            .call(&Submit { id: id.clone(), fence: self.fence, commit: commit.clone(), summary, evidence })
            .await
        {
            Err(stop) => Ok(Attempted::Stopped(stop)),
            Ok(Ok(_)) => {
                let what = commit
                    .map_or("with no changes, for a person to verify".to_owned(), |commit| commit.short().to_owned());
                self.presence.say(format!("{id}: submitted {what}"));
                Ok(Attempted::Submitted)
            }
            Ok(Err(refusal)) if refusal.code == Code::Invalid => self.fail(refusal.message).await,
            Ok(Err(refusal)) if refusal.code == Code::TaskBlocked => {
                self.hand_back("it waits for its children", commit).await;
                Ok(Attempted::Ended)
            }
            Ok(Err(refusal)) if refusal.code == Code::StaleFence => self.wind_up(&refusal.message).await,
            Ok(Err(refusal)) => Err(refusal.into()),
        }
    }

    async fn fail(&mut self, reason: String) -> Result<Attempted> {
        self.set_aside();
        let id = self.task.id.clone();
        match self
            .presence
            .call(&Fail { id: id.clone(), fence: self.fence, reason: reason.clone(), commit: None })
            .await
        {
            Err(stop) => Ok(Attempted::Stopped(stop)),
            Ok(Ok(_)) => {
                self.presence.say(format!("{id}: {}", reason.lines().next().unwrap_or_default()));
                Ok(Attempted::Failed)
            }
            Ok(Err(refusal)) if refusal.code == Code::StaleFence => self.wind_up(&refusal.message).await,
            Ok(Err(refusal)) => Err(refusal.into()),
        }
    }

    /// The attempt ended without us. If it only has to wait, its work so far is where the next one starts.
    async fn wind_up(&mut self, refusal: &str) -> Result<Attempted> {
        let id = self.task.id.clone();
        let task = match self.presence.call(&Show { id: id.clone() }).await {
            Ok(reply) => reply?.task,
            Err(stop) => return Ok(Attempted::Stopped(stop)),
        };
        let ending = task.history.iter().find(|attempt| attempt.fence == self.fence);
        if !(ending.is_some_and(|attempt| attempt.outcome == Outcome::Blocked) && self.commit().is_ok()) {
            self.set_aside();
        }
        self.presence.say(match ending {
            Some(attempt) => format!(
                "{id}: the attempt is over ({}): {}",
                attempt.outcome,
                attempt.output.lines().next().unwrap_or_default()
            ),
            None => format!("{id}: {refusal}"),
        });
        Ok(Attempted::Ended)
    }

    async fn hand_back(&self, reason: &str, commit: Option<Commit>) {
        let reason = Some(crewbus_protocol::shorten(reason, 2_000));
        let release = Release { id: self.task.id.clone(), fence: self.fence, reason, commit };
        if self.presence.client.clone().with_patience(HASTE).call(&release).await.is_ok() {
            self.presence.say(format!("{}: handed back, using no attempt", self.task.id));
        }
    }

    /// What the command leased for itself ends with the attempt. If lease is away, the countdowns see to it.
    async fn release_leases(&self) {
        let client = self.presence.client.clone().with_patience(Duration::ZERO);
        for held in client.call(&lease::Keep {}).await.map(|reply| reply.leases).unwrap_or_default() {
            _ = client.call(&lease::Release { resources: held.resources, fence: held.fence }).await;
        }
    }
}
