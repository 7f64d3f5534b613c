//! `crewbus judge`: gives verdicts, and keeps `crew/integration` at the head that the ledger names.
//!
//! The verdict's record is the commit point. A merge is stored under a ref before it, and the branch moves after it,
//! so a judge can die at any step and the next one finds either no verdict or a mirror to repair.

use std::{collections::BTreeSet, ffi::OsString};

use anyhow::Result;
use crewbus_protocol::{
    Code, Fence, Name, Refusal, Role, TaskId, Verb, count,
    delegation::{Board, Refer, Shipped, Show, Verify},
    escalation::EscalationToChiefAgentic,
    task::{Commit, Merge},
};
use serde::Serialize;

use super::{
    Pace, Program,
    idle::{Lookout, Until},
    presence::{Presence, Stop},
    review::Reviewer,
    trial::{Finding, Trial},
    work::Bench,
};
use crate::{
    commands::ship,
    project::{
        INTEGRATION,
        worktree::{side_ref, task_branches},
    },
    session::{Intent, Session},
};

/// A judge's default name, and the capability that it reports.
pub const JUDGE: &str = "judge";

#[derive(clap::Args)]
pub struct Args {
    /// The name to judge under; each judge needs its own [default: the token's, or judge]
    #[arg(long)]
    name: Option<Name>,
    #[command(flatten)]
    until: Until,
    #[command(flatten)]
    pace: Pace,
    /// A command to give its opinion once the checks have passed, in the role `judge`
    #[arg(last = true)]
    command: Vec<OsString>,
}

#[derive(Default, Serialize)]
struct Tally {
    passed: usize,
    rejected: usize,
    referred: usize,
}

struct Judge {
    bench: Bench,
    presence: Presence,
    reviewer: Option<Reviewer>,
    tally: Tally,
    /// The integration head, as the ledger last gave it.
    head: Option<Commit>,
    /// The submissions that were referred under the settings at this commit of the user's.
    referred: (Option<Commit>, BTreeSet<Fence>),
}

/// Why the judge stops judging.
enum Halt {
    Stop(Stop),
    Error(anyhow::Error),
}

impl<E: Into<anyhow::Error>> From<E> for Halt {
    fn from(error: E) -> Self {
        Self::Error(error.into())
    }
}

pub async fn run(args: Args, session: &Session) -> Result<()> {
    crate::session::endpoint()?;
    let own = Some(session.token(Intent::Change)?.name).filter(|name| !name.is_chief());
    let name = args.name.or(own).unwrap_or_else(|| JUDGE.parse().expect("it is a name"));
    let program = (!args.command.is_empty()).then(|| Program::find(args.command)).transpose()?;
    let bench = Bench::set_up(&name, program.is_some().then_some(JUDGE), session).await?;
    preside(&name, bench, program, args.until, args.pace, session).await
}

pub async fn preside(
    name: &Name,
    bench: Bench,
    program: Option<Program>,
    until: Until,
    pace: Pace,
    session: &Session,
) -> Result<()> {
    let presence = Presence::begin(session, name, Some(Role::Judge), &[JUDGE], pace).await?;
    presence.say(format!("waiting for submissions in {}", bench.project.git.directory.display()));
    let reviewer =
        bench.role.clone().filter(|role| role.constraints.terms.isolated).map(|role| Reviewer { program, role });
    let mut judge =
        Judge { bench, presence, reviewer, tally: Tally::default(), head: None, referred: Default::default() };
    let result = judge.sit(until).await;
    judge.presence.end().await;
    match result {
        Ok(()) => {}
        Err(Halt::Stop(stop)) => stop.into_result()?,
        Err(Halt::Error(error)) => return Err(error),
    }
    session.show(&judge.tally, |Tally { passed, rejected, referred }| {
        format!(
            "{name} merged {} into {INTEGRATION}, rejected {rejected} and left {referred} for a person.",
            count(*passed, "task")
        )
    })
}

impl Judge {
    async fn sit(&mut self, until: Until) -> Result<(), Halt> {
        let member = self.call(&crewbus_protocol::access::Whoami {}).await??.member;
        if !member.roles.contains(&Role::Judge) {
            let name = member.name;
            return Err(Code::Forbidden
                .because(format!(
                    "{name} is no judge; the Chief makes it one with `crewbus token issue {name} --role judge`"
                ))
                .into());
        }
        let mut lookout = Lookout::new(&self.presence.client, &self.bench.repository, until);
        loop {
            let board = self.presence.unless_stopped(lookout.next()).await.map_err(Halt::Stop)??;
            self.head.clone_from(&board.head);
            self.mirror()?;
            if board.to_ship.is_some() || !board.is_shipped && board.is_idle() {
                self.ship().await?;
            }
            let docket = self.docket(&board)?;
            if docket.is_empty() && lookout.is_over(&board) {
                return Ok(());
            }
            self.presence.set_busy(!docket.is_empty());
            for id in docket {
                self.hear(&id).await?;
            }
        }
    }

    /// If the bus is away, the next board brings it up again.
    async fn ship(&mut self) -> Result<(), Halt> {
        let client = self.presence.client.clone();
        match self.presence.unless_stopped(ship::carry_out(&client, &self.bench.project)).await.map_err(Halt::Stop)? {
            Ok(Some(Shipped { commit, problem: None, .. })) => {
                self.presence.say(format!("your branch has {}", commit.short()))
            }
            Ok(Some(Shipped { problem: Some(problem), .. })) => self.presence.say(format!("not shipped: {problem}")),
            Err(error) if !error.downcast_ref::<Refusal>().is_some_and(|refusal| refusal.code.is_passing()) => {
                return Err(error.into());
            }
            _ => {}
        }
        Ok(())
    }

    /// What was referred is looked at again when the user commits, since that may have given it a check.
    fn docket(&mut self, board: &Board) -> Result<Vec<TaskId>> {
        if !board.to_review.is_empty() {
            let base = Some(self.bench.project.base()?);
            if self.referred.0 != base {
                self.referred = (base, BTreeSet::new());
            }
        }
        let unseen =
            board.to_review.iter().filter(|card| card.fence.is_some_and(|fence| self.referred.1.insert(fence)));
        Ok(board.to_judge.iter().chain(unseen).map(|card| card.id.clone()).collect())
    }

    async fn call<V: Verb>(&mut self, request: &V) -> Result<Result<V::Reply, Refusal>, Halt> {
        self.presence.call(request).await.map_err(Halt::Stop)
    }

    async fn hear(&mut self, id: &TaskId) -> Result<(), Halt> {
        let task = self.call(&Show { id: id.clone() }).await??.task;
        let Some((submission, fence)) = task.submission.as_ref().zip(task.fence) else { return Ok(()) };
        let (base, config) = self.bench.project.start(self.head.as_ref())?;
        let reviewer = self.reviewer.as_ref().filter(|_| submission.approved_by.is_none());
        let is_reviewed = reviewer.is_some_and(|reviewer| reviewer.program.is_some());
        let trial = Trial { task: &task, submission, base: &base, config: &config, bench: &self.bench, is_reviewed };
        let finding = match (trial.hold(&mut self.presence).await?, reviewer) {
            (Finding::Passed { merge, evidence }, Some(reviewer)) => {
                reviewer.review(&trial, fence, merge, evidence, &mut self.presence).await?
            }
            (finding, _) => finding,
        };
        let (merge, evidence) = match finding {
            Finding::Escalated(question) => return self.escalate(id, &question).await,
            Finding::Passed { merge, evidence } => (Some(merge), evidence),
            Finding::Rejected(evidence) => (None, evidence),
            Finding::Referred(reason) if submission.needs_review.as_ref() == Some(&reason) => return Ok(()),
            Finding::Referred(reason) => return self.refer(id, fence, reason).await,
            Finding::Stopped(stop) => return Err(Halt::Stop(stop)),
        };
        let kept = side_ref("merges", id, fence);
        if let Some(merge) = &merge {
            self.bench.project.git.run(&["update-ref", &format!("{kept}-{}", merge.short()), merge.as_str()])?;
        }
        let headline = evidence.lines().next().unwrap_or_default().to_owned();
        // The ledger knows the head that this grew from, and not the user's commits between.
        let base = self.head.clone().unwrap_or(base);
        let checked = merge.clone().map(|commit| Merge { repository: self.bench.repository.clone(), base, commit });
        match (
            self.call(&Verify { id: id.clone(), fence, passed: merge.is_some(), evidence, merge: checked }).await?,
            merge,
        ) {
            (Ok(_), Some(merge)) => {
                self.presence.say(format!("{id}: merged as {}; {headline}", merge.short()));
                (self.head, self.tally.passed) = (Some(merge), self.tally.passed + 1);
                self.mirror()?;
                self.tidy(id, &kept)?;
            }
            (Ok(_), None) => {
                self.presence.say(format!("{id}: rejected; {headline}"));
                self.tally.rejected += 1;
            }
            (Err(refusal), _) if refusal.code == Code::SelfVerification => {
                self.refer(id, fence, refusal.message).await?
            }
            // Another judge was first, with this task or with another. The next board shows which.
            (Err(refusal), _) if refusal.code == Code::StaleFence => {
                self.head =
                    refusal.details.get("head").and_then(|head| head.as_str()?.parse().ok()).or(self.head.take());
            }
            (Err(refusal), _) => return Err(refusal.into()),
        }
        Ok(())
    }

    async fn escalate(&mut self, id: &TaskId, question: &EscalationToChiefAgentic) -> Result<(), Halt> {
        self.presence.say(format!("{id}: its criteria seem to be at fault, so the Chief is asked"));
        self.tally.referred += 1;
        match self.call(question).await? {
            Err(refusal) if refusal.code != Code::TaskFinished => Err(refusal.into()),
            _ => Ok(()),
        }
    }

    async fn refer(&mut self, id: &TaskId, fence: Fence, reason: String) -> Result<(), Halt> {
        self.presence.say(format!("{id}: left for a person, because {reason}"));
        self.tally.referred += 1;
        match self.call(&Refer { id: id.clone(), fence, reason }).await? {
            Err(refusal) if refusal.code != Code::StaleFence => Err(refusal.into()),
            _ => Ok(()),
        }
    }

    /// `git branch` will not move a branch that is checked out, which keeps the user's tree as it is.
    fn mirror(&mut self) -> Result<()> {
        let (Some(head), git) = (&self.head, &self.bench.project.git) else { return Ok(()) };
        match git.commit(&format!("refs/heads/{INTEGRATION}"))? {
            Some(tip) if tip == *head => return Ok(()),
            Some(tip) if !git.is_ancestor(&tip, head)? => git.keep_displaced(&tip)?,
            _ => {}
        }
        if let Err(error) = git.run(&["branch", "--force", "--no-track", INTEGRATION, head.as_str()]) {
            self.presence
                .say(format!("{INTEGRATION} should be at {}, and will be moved when it can be: {error}", head.short()));
        }
        Ok(())
    }

    /// Deletes the task's refs whose commits the integration branch now holds.
    fn tidy(&self, id: &TaskId, kept: &str) -> Result<()> {
        let (git, merged) = (&self.bench.project.git, format!("--merged=refs/heads/{INTEGRATION}"));
        let refs =
            git.output(&["for-each-ref", "--format=%(refname)", &merged, &task_branches(id), &format!("{kept}-*")])?;
        String::from_utf8_lossy(&refs.stdout)
            .lines()
            .try_for_each(|name| git.output(&["update-ref", "-d", name]).map(drop))
    }
}
