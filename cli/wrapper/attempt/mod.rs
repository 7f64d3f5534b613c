//! One attempt at a task: prepare the worktree, run the command, and tell the bus how it went.

mod harness;

use std::{collections::BTreeSet, time::Duration};

use anyhow::{Context, Result};
use crewbus_harness::{Harness, Obstacle, Usage};
use crewbus_protocol::{
    Code, Fence, Timestamp, Verb,
    delegation::{Claimed, Fail, Release, Renew, Show, Submit, Unprepared},
    lease,
    registry::ShowDefinition,
    task::{BeforeAndAfter, Commit, Outcome, Task},
};
use tokio::process::Command;

use super::{
    brief,
    capture::{Capture, Outlet, Secrets},
    growth::Growth,
    keeper::Keeper,
    presence::{Presence, Stop},
    shell,
    supervise::{Ended, Terms, supervise},
    work::{Bench, Hands},
};
use crate::{
    output::line,
    project::{
        config::Config,
        refs::{self, LEFTOVERS, attempt_branch},
        worktree::Worktree,
    },
};

/// For the calls of a wrapper that is on its way out.
const HASTE: Duration = Duration::from_secs(2);

pub enum Attempted {
    Submitted,
    Failed,
    Unprepared,
    /// The worker is to wait until then, if its provider said when.
    RateLimited(Option<Timestamp>),
    /// It was blocked, canceled or taken away.
    Ended,
    /// The worktree is a person's now.
    HandedOver,
    Stopped(Stop),
}

pub struct Attempt<'a> {
    task: Task,
    fence: Fence,
    head: Option<Commit>,
    bench: &'a Bench,
    worktree: &'a Worktree,
    presence: &'a mut Presence,
    keeper: Keeper,
    outlet: Outlet,
    /// What the worker's harness has used so far.
    usage: &'a mut Usage,
    obstacle: Option<Obstacle>,
}

enum Setup {
    Ready,
    Failed(String),
    Interrupted(Ended),
}

fn report(status: std::process::ExitStatus, output: &str) -> String {
    if status.success() {
        format!("the check passed\n{output}")
    } else {
        format!("the check failed ({status})\n{output}")
    }
}

impl<'a> Attempt<'a> {
    pub fn new(
        Claimed { task, mut heads }: Claimed,
        bench: &'a Bench,
        worktree: &'a Worktree,
        presence: &'a mut Presence,
        usage: &'a mut Usage,
    ) -> Self {
        let fence = task.fence.expect("a claimed task has a fence");
        let keeper = Keeper::start(&presence.client, Renew { id: task.id.clone(), fence }, presence.pace);
        let log = bench.project.logs(&task.id).join(fence.to_string());
        // An earlier ledger may have had a task and a fence like these.
        _ = std::fs::remove_file(&log);
        let outlet = Outlet { secrets: Secrets::new(&presence.token.reveal()), echo: bench.echo, log: Some(log) };
        Self {
            task,
            fence,
            head: heads.remove(&bench.repository),
            bench,
            worktree,
            presence,
            keeper,
            outlet,
            usage,
            obstacle: None,
        }
    }

    /// An error is the worker's own and no fault of the task, which is handed back with its attempts intact.
    pub async fn make(mut self, hands: &Hands) -> Result<Attempted> {
        self.presence.say(format!("{}: {} (attempt {})", self.task.id, self.task.title, self.task.attempts));
        let result = self.work(hands).await;
        match &result {
            Err(error) => self.hand_back(&format!("{error:#}"), None).await,
            Ok(Attempted::Stopped(_)) => {}
            Ok(_) => self.release_leases().await,
        }
        result
    }

    async fn work(&mut self, hands: &Hands) -> Result<Attempted> {
        let (project, worktree) = (&self.bench.project, self.worktree);
        let base = project.base()?;
        let (start, config) = (project.start(self.head.as_ref(), &base)?, project.config_at(&base)?);
        let copies = project.to_copy(&config)?;
        self.outlet.secrets = self.outlet.secrets.clone().with_files(project.own_tree(), &copies);
        worktree
            .reset(&start, true)
            .context("the integration head cannot be checked out; workers and judges must share one repository")?;
        // Setup has its turn before the task's own commits come in. If those break it, the command must get to mend them.
        match if self.task.is_repair() { Setup::Ready } else { self.set_up(&config, &copies).await? } {
            Setup::Ready => {}
            Setup::Failed(reason) => {
                let unprepared = Unprepared { id: self.task.id.clone(), fence: self.fence, reason: reason.clone() };
                return self.give_up(&unprepared, &reason, Attempted::Unprepared).await;
            }
            Setup::Interrupted(ended) => return self.conclude(ended, String::new(), None, None).await,
        }
        let inheritance = worktree.take_up(&self.task, &start, &config)?;
        let has_moved = inheritance.merged || self.task.is_repair();
        let setup = match if has_moved { self.set_up(&config, &copies).await? } else { Setup::Ready } {
            Setup::Ready => None,
            Setup::Failed(reason) => Some(reason),
            Setup::Interrupted(ended) => return self.conclude(ended, String::new(), None, None).await,
        };
        let (own_check, role) = (config.check_of(&self.task).ok().cloned(), self.bench.role.as_ref());
        let (mut command, harness) =
            (hands.command(own_check.as_ref(), &self.worktree.git.directory)?, hands.harness());
        let show = ShowDefinition { name: self.presence.name().clone(), revision: None };
        let defined = self.presence.client.clone().with_patience(HASTE).call(&show).await;
        let defined = defined.inspect_err(|why| self.presence.say(format!("its brief has no skills this time: {why}")));
        let brief = brief::write(&self.task, role, &config, &inheritance, setup.as_deref())
            + &defined.map(|own| brief::persona(&own)).unwrap_or_default();
        command.stdin(brief::as_file(&(brief + &brief::ending(&self.task, harness.is_some())))?);
        let mut growth = Growth {
            client: self.presence.client.clone().with_patience(HASTE),
            git: worktree.git.clone(),
            repository: &self.bench.repository,
            config: &config,
            task: self.task.clone(),
            start,
            seen: BTreeSet::from_iter(worktree.left_by_setup()),
        };
        let shows_fix = role.is_some_and(|role| role.constraints.terms.before_and_after);
        let check = own_check.clone().filter(|_| shows_fix);
        let every = self.presence.pace.heartbeat.max(Duration::from_secs(1));
        let (ended, output, evidence) = tokio::select! {
            ran = self.run(command, harness, check) => ran?,
            never = growth.watch(every) => match never {},
        };
        let attempted = match (self.meet_obstacle(&output, own_check, &growth.start).await?, evidence.transpose()) {
            (Some(attempted), _) => Ok(attempted),
            (None, Ok(evidence)) => self.conclude(ended, output, Some(&mut growth), evidence).await,
            (None, Err(still_broken)) => self.fail(still_broken).await,
        };
        worktree.doubt_setup(&config);
        attempted
    }

    async fn set_up(&mut self, config: &Config, copies: &[String]) -> Result<Setup> {
        let Some(inputs) = self.worktree.begin_setup(&self.bench.project, config, copies)? else {
            return Ok(Setup::Ready);
        };
        let failed = |how: String| Ok(Setup::Failed(format!("the setup command {how}")));
        if let Some(setup) = &config.setup {
            match self.execute("setup", shell(setup)).await? {
                (Ended::Exited(status), _) if status.success() => {}
                (Ended::Exited(status), output) => return failed(format!("failed ({status})\n{output}")),
                (Ended::Aborted(why), output) => return failed(format!("{why}\n{output}")),
                (ended, _) => return Ok(Setup::Interrupted(ended)),
            }
        }
        self.worktree.set_up(inputs)?.map_or_else(failed, |()| Ok(Setup::Ready))
    }

    /// With a check, runs that before and after, so that the evidence for a fix is what happened and not what is said.
    async fn run(
        &mut self,
        command: Command,
        harness: Option<Harness>,
        check: Option<String>,
    ) -> Result<(Ended, String, Option<Result<BeforeAndAfter, String>>)> {
        let before = match &check {
            Some(check) => match self.execute("the check, before", shell(check)).await? {
                (Ended::Exited(status), output) => Some(report(status, &output)),
                (ended, output) => return Ok((ended, output, None)),
            },
            None => None,
        };
        let (ended, output) = match harness {
            Some(harness) => self.execute_harness(harness, command).await?,
            None => self.execute("the command", command).await?,
        };
        let has_succeeded = matches!(ended, Ended::Exited(status) if status.success());
        let Some((check, before)) = check.zip(before).filter(|_| has_succeeded) else {
            return Ok((ended, output, None));
        };
        Ok(match self.execute("the check, after", shell(&check)).await? {
            (Ended::Exited(status), after) if status.success() => {
                (ended, output, Some(Ok(BeforeAndAfter { before, after: report(status, &after) })))
            }
            (Ended::Exited(status), after) => {
                (ended, output, Some(Err(format!("after the fix, {}", report(status, &after)))))
            }
            (ended, after) => (ended, after, None),
        })
    }

    async fn execute(&mut self, what: &str, mut command: Command) -> Result<(Ended, String)> {
        self.outlet.announce(&format!("{} runs {what}", self.presence.name()));
        let capture = Capture::attach(&mut command, &self.outlet)?;
        Ok((self.supervise(command).await?, capture.finish()))
    }

    async fn supervise(&mut self, mut command: Command) -> Result<Ended> {
        let task = &self.task;
        self.presence.equip(&mut command);
        self.worktree.host(&mut command);
        command.envs(self.worktree.git.variables());
        command.env("CREWBUS_TASK_ID", task.id.as_str()).env("CREWBUS_TASK_TITLE", task.title.replace('\0', ""));
        command.env("CREWBUS_FENCE", self.fence.to_string()).env("CREWBUS_FENCE_FOR", task.id.as_str());
        command
            .env("CREWBUS_ATTEMPT", task.attempts.to_string())
            .envs(task.trace.iter().map(|trace| ("TRACEPARENT", trace)));
        supervise(command, self.presence, Terms { keeper: Some(&mut self.keeper), ..Terms::default() }).await
    }

    /// There is no `growth` before the command has had its turn.
    async fn conclude(
        &mut self,
        ended: Ended,
        output: String,
        growth: Option<&mut Growth<'_>>,
        evidence: Option<BeforeAndAfter>,
    ) -> Result<Attempted> {
        match ended {
            Ended::Exited(status) if status.success() => match (self.commit(), growth) {
                (Ok(commit), Some(growth)) if commit != growth.start && !self.task.read_only => {
                    growth.report(self.worktree.git.changed(&growth.start, &commit)?).await;
                    self.submit(Some(commit), None, evidence).await
                }
                // With no change, what it printed is the result.
                (Ok(_), _) => self.submit(None, Some(output).filter(|text| !text.is_empty()), evidence).await,
                (Err(error), _) => self.fail(format!("its changes could not be committed: {error:#}")).await,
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
        let (Task { id, title, .. }, worktree) = (&self.task, &self.worktree);
        let branch = attempt_branch(id, self.fence);
        worktree.start_branch(&branch)?;
        worktree.commit_all(&format!("{}\n\nTask: {id}", line(title)))
    }

    /// Unfinished edits are kept, but the next attempt does not start from them.
    fn set_aside(&self) {
        if let Err(error) = self.worktree.set_aside(&refs::of_attempt(LEFTOVERS, &self.task.id, self.fence)) {
            let kept = self.worktree.preserve().map(|path| format!(", so its files are kept in {}", path.display()));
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
            Ok(Err(refusal)) if matches!(refusal.code, Code::Invalid | Code::Forbidden) => {
                self.fail(refusal.message).await
            }
            Ok(Err(refusal)) if refusal.code == Code::TaskBlocked => {
                self.hand_back("it waits for its children", commit).await;
                Ok(Attempted::Ended)
            }
            Ok(Err(refusal))
                if matches!(refusal.code, Code::StaleFence | Code::AgentQuarantined | Code::AgentDisabled) =>
            {
                self.wind_up(&refusal.message).await
            }
            Ok(Err(refusal)) => Err(refusal.into()),
        }
    }

    async fn fail(&mut self, reason: String) -> Result<Attempted> {
        self.set_aside();
        let fail = Fail { id: self.task.id.clone(), fence: self.fence, reason: reason.clone(), commit: None };
        self.give_up(&fail, &reason, Attempted::Failed).await
    }

    async fn give_up(&mut self, request: &impl Verb, reason: &str, attempted: Attempted) -> Result<Attempted> {
        match self.presence.call(request).await {
            Err(stop) => Ok(Attempted::Stopped(stop)),
            Ok(Ok(_)) => {
                self.presence.say(format!("{}: {}", self.task.id, reason.lines().next().unwrap_or_default()));
                Ok(attempted)
            }
            Ok(Err(refusal))
                if matches!(refusal.code, Code::StaleFence | Code::AgentQuarantined | Code::AgentDisabled) =>
            {
                self.wind_up(&refusal.message).await
            }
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
        let (outcome, git) = (ending.map(|attempt| attempt.outcome), &self.worktree.git);
        // Until the earlier attempts are merged in, this worktree has nothing of the task to hand over or to commit.
        let has_begun = self.bench.project.git.commit(&attempt_branch(&id, self.fence))?.is_some();
        if has_begun && outcome == Some(Outcome::Taken) && self.bench.project.hand_over(&id, &git.directory)? {
            self.presence.say(format!("{id}: the Chief has taken it over, with this worktree"));
            return Ok(Attempted::HandedOver);
        }
        if has_begun && !(outcome == Some(Outcome::Blocked) && self.commit().is_ok()) {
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
