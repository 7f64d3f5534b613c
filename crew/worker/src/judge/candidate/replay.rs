//! Replays a stack on the tip of the owner's branch, and checks the result.

use std::{
    collections::{BTreeMap, BTreeSet},
    slice,
};

use anyhow::Result;
use crewbus_protocol::{
    TaskId,
    delegation::{Reordering, ReportReplay},
    pluralize,
    review::ReworkRequest,
    task::Task,
};
use crewbus_queue::{BrokenBase, CandidateEvent, Finding};
use crewbus_repo::stack::{Rebuild, Rebuilt, Split, TaskCommit};

use super::{
    MergeCandidate,
    replay_blame::Blame,
    replay_checks::{CheckScope, ReplayCheck},
};
use crate::{
    judge::jobs::{Job, JobOutcome},
    stack::{Stack, convert_old_branch, record_landings},
};

/// The order in which a round replays the tasks.
struct Plan {
    tasks: Vec<TaskCommit>,
    /// The last task that is approved to ship.
    approved_top: Option<TaskId>,
    reordered: Option<Reordering>,
    /// The tasks that ship, and have so far been on top of one that does not.
    moved_down: BTreeSet<TaskId>,
}

/// One try at a replay.
struct Round<'a> {
    rebuild: Rebuild<'a>,
    /// The commits that have to pass the check, each as the number of kept tasks that it holds. They are the head, and
    /// the end of an approved offer that does not reach the head.
    checkpoints: Vec<usize>,
    /// A generator's failure at the last checkpoint. The round then has no tasks above that.
    generator_failure: Option<JobOutcome>,
    is_head_known_to_pass: bool,
}

impl MergeCandidate<'_> {
    pub(super) async fn replay(&self, triage: Option<&Task>) -> Result<Finding> {
        let client = &self.context.client;
        let tip = &self.owners_tip;
        let stack = Stack::read(client, &self.stack).await?;
        if stack.summary.head.is_none() {
            self.project.forget_heads(&self.stack.base).await?;
        }
        let stack = convert_old_branch(client, &self.project, stack, tip).await?;
        let stack = record_landings(client, &self.project, stack, tip, &self.config).await?;
        if stack.summary.is_in_doubt {
            return Ok(Finding::WaitsForChief);
        }

        if let Some(head) = stack.summary.head.as_ref().filter(|_| !stack.tasks.is_empty()) {
            self.project.require_head(head).await?;
        }
        let tasks = TaskCommit::read_all(&self.project.git, &stack.tasks).await?;
        let mut split = split_for_approved_offer(&stack, &tasks);
        // The tasks that are proved not to pass, each with the evidence.
        let mut failing = BTreeMap::new();
        loop {
            let plan = self.plan_round(&stack, &tasks, split.as_mut()).await?;
            let mut round = self.build_round(&plan.tasks, &failing, plan.approved_top.as_ref()).await?;
            round.is_head_known_to_pass = plan.reordered.is_some() && self.has_checked_files(&stack, &round).await?;
            match self.check_round(&round, &plan.moved_down, triage).await? {
                Ok(evidence) => {
                    self.keep_report(&stack, &round, plan.reordered, evidence.clone(), false).await?;
                    return Ok(Finding::Passed { evidence });
                }
                Err(Blame::Task { id, evidence }) => match split.as_mut().filter(|_| plan.moved_down.contains(&id)) {
                    Some(split) => split.keep_back(&id, "pass"),
                    None => _ = failing.insert(id, evidence),
                },
                Err(Blame::Base { evidence, check_of }) => {
                    // This is reported only if the Chief has chosen to live with the red base.
                    let whole = self.build_without_generators(&plan.tasks, &failing).await?;
                    self.keep_report(&stack, &whole, plan.reordered, evidence.clone(), true).await?;
                    return Ok(Finding::BrokenBase(BrokenBase { evidence, check_of, submission_failure: None }));
                }
            }
        }
    }

    async fn plan_round(&self, stack: &Stack, tasks: &[TaskCommit], split: Option<&mut Split<'_>>) -> Result<Plan> {
        let approved = stack.summary.approved_offer();
        let Some((offer, split)) = approved.zip(split) else {
            let approved_top = approved.and(stack.offered_part().last()).map(|entry| entry.id.clone());
            return Ok(Plan { tasks: tasks.to_vec(), approved_top, reordered: None, moved_down: BTreeSet::new() });
        };
        self.slot().reset(&self.owners_tip, &self.config).await?;
        split.keep_back_dependents(self.slot().git(), &self.config, &self.owners_tip).await?;
        Ok(Plan {
            tasks: split.reordered(),
            approved_top: tasks.iter().rfind(|task| split.ships(task)).map(|task| task.entry.id.clone()),
            reordered: Some(Reordering { offer: offer.number, staying: split.staying.clone() }),
            moved_down: tasks.iter().map(|task| &task.entry.id).filter(|id| split.moves_down(id)).cloned().collect(),
        })
    }

    /// Whether the round ends with the very files of the stack's present head, and that has passed its check.
    async fn has_checked_files(&self, stack: &Stack, round: &Round<'_>) -> Result<bool> {
        let Some(top) = stack.tasks.last().filter(|top| top.is_checked && !stack.summary.is_stale) else {
            return Ok(false);
        };
        Ok(self.slot().git().file_changes(top.commit.as_str(), round.rebuild.head.as_str()).await?.is_empty())
    }

    async fn build_round<'t>(
        &'t self,
        tasks: &'t [TaskCommit],
        failing: &BTreeMap<TaskId, String>,
        approved_top: Option<&TaskId>,
    ) -> Result<Round<'t>> {
        let mut round = self.begin_round(tasks).await?;
        for (index, task) in tasks.iter().enumerate() {
            add_task(&mut round.rebuild, task, failing).await?;
            let is_checkpoint = Some(&task.entry.id) == approved_top || index + 1 == tasks.len();
            let kept_count = round.rebuild.kept.len();
            if is_checkpoint && kept_count > 0 && round.checkpoints.last() != Some(&kept_count) {
                round.checkpoints.push(kept_count);
                round.generator_failure = self.rebuild_generated(&mut round.rebuild).await?;
                if round.generator_failure.is_some() {
                    break;
                }
            }
        }
        if !round.rebuild.kept.is_empty() {
            self.slot().pin(&round.rebuild.head).await?;
        }
        Ok(round)
    }

    async fn build_without_generators<'t>(
        &'t self,
        tasks: &'t [TaskCommit],
        failing: &BTreeMap<TaskId, String>,
    ) -> Result<Round<'t>> {
        let mut round = self.begin_round(tasks).await?;
        for task in tasks {
            add_task(&mut round.rebuild, task, failing).await?;
        }
        round.checkpoints = Vec::from_iter(1..=round.rebuild.kept.len());
        Ok(round)
    }

    async fn begin_round(&self, tasks: &[TaskCommit]) -> Result<Round<'_>> {
        // Git takes the rules for merging from the files that are checked out.
        if !tasks.is_empty() {
            self.slot().reset(&self.owners_tip, &self.config).await?;
            self.checker.runner.note_clean_checkout(&self.owners_tip);
        }
        let rebuild = Rebuild::new(self.slot().git(), &self.config, &self.owners_tip);
        Ok(Round { rebuild, checkpoints: Vec::new(), generator_failure: None, is_head_known_to_pass: false })
    }

    /// Rebuilds the generated files in the top task's commit, unless that is as it was when it passed.
    async fn rebuild_generated(&self, rebuild: &mut Rebuild<'_>) -> Result<Option<JobOutcome>> {
        if self.config.generated.is_empty() || rebuild.kept.last().is_none_or(|top| top.is_checked()) {
            return Ok(None);
        }
        if let Some(failure) = self.checker.lasting_failure(&rebuild.head, Job::Generate).await? {
            return Ok(Some(failure));
        }
        rebuild.replace_top(self.slot().amend_generated(&self.config).await?);
        Ok(None)
    }

    /// Returns the evidence if every checkpoint passes, and otherwise what is at fault.
    async fn check_round(
        &self,
        round: &Round<'_>,
        moved_down: &BTreeSet<TaskId>,
        triage: Option<&Task>,
    ) -> Result<Result<String, Blame>> {
        let kept = &round.rebuild.kept;
        if let Some(failure) = &round.generator_failure {
            return Ok(Err(self.find_culprit(kept, None, failure.evidence.clone()).await?));
        }
        if self.merge.set(round.rebuild.head.clone()).is_ok() {
            self.position().send(CandidateEvent::MergeBuilt(round.rebuild.head.clone()));
        }

        let mut evidence = match kept.len() {
            0 => "it has no unshipped work".to_owned(),
            count => format!("{} replayed, with no check to run", pluralize(count, "task")),
        };
        // A red base has to show that it passes again, even with nothing on it.
        let checkpoints = if kept.is_empty() && triage.is_some() { &[0][..] } else { &round.checkpoints };
        for &count in checkpoints.iter().rev() {
            let part = &kept[..count];
            let is_known_head = count == kept.len() && round.is_head_known_to_pass;
            if triage.is_none() && (is_known_head || part.last().is_some_and(|top| top.is_checked())) {
                continue;
            }
            for check in self.checks_for_replay(part, triage).await? {
                let outcome = self.run_replay_check(part, &check).await?;
                if outcome.has_passed {
                    evidence = format!("{} replayed, and {}", pluralize(kept.len(), "task"), outcome.evidence);
                    continue;
                }
                match self.find_culprit(&part[..check.task_count], Some(&check), outcome.evidence).await? {
                    Blame::Base { .. } if check.scope == CheckScope::Borrowed => {}
                    blame => return Ok(Err(blame)),
                }
            }
        }
        Ok(self.find_moved_task_that_fails(kept, moved_down).await?.map_or(Ok(evidence), Err))
    }

    /// Runs the moved tasks' own checks. A failure that none of those tasks causes has nothing to do with the new order.
    async fn find_moved_task_that_fails(
        &self,
        kept: &[Rebuilt<'_>],
        moved: &BTreeSet<TaskId>,
    ) -> Result<Option<Blame>> {
        for check in self.checks_of_moved_tasks(kept, moved).await? {
            let outcome = self.run_replay_check(kept, &check).await?;
            if outcome.has_passed {
                continue;
            }
            let blame = self.find_culprit(&kept[..check.task_count], Some(&check), outcome.evidence).await?;
            if matches!(&blame, Blame::Task { id, .. } if moved.contains(id)) {
                return Ok(Some(blame));
            }
        }
        Ok(None)
    }

    /// Runs a check, with retries, on as many of the tasks in `part` as it is for.
    async fn run_replay_check(&self, part: &[Rebuilt<'_>], check: &ReplayCheck) -> Result<JobOutcome> {
        let mut commit = part[..check.task_count].last().map_or(&self.owners_tip, |top| &top.commit).clone();
        if check.task_count < part.len() {
            commit = match self.with_generated_files(&commit).await? {
                Ok(commit) => commit,
                Err(failure) => return Ok(failure),
            };
        }

        let job = Job::Check(&check.command);
        let first_run = self.checker.run(&commit, job).await?;
        if first_run.has_passed {
            return Ok(first_run);
        }
        self.position().run_alone().await;
        if let Some(failure) = self.checker.lasting_failure(&commit, job).await? {
            return Ok(failure);
        }
        self.position().run_with_others();
        self.checker.report_flaky_check(&commit, slice::from_ref(&first_run)).await?;
        Ok(JobOutcome { has_passed: true, evidence: "the check passed on a retry".to_owned(), ..first_run })
    }

    async fn keep_report(
        &self,
        stack: &Stack,
        round: &Round<'_>,
        reordered: Option<Reordering>,
        evidence: String,
        is_red: bool,
    ) -> Result<()> {
        let mut tasks = round.rebuild.describe().await?;
        for count in &round.checkpoints {
            tasks[count - 1].is_checked = true;
        }
        self.replayed.get_or_init(|| ReportReplay {
            stack: self.stack.clone(),
            revision: stack.summary.revision,
            old_head: stack.summary.head.clone(),
            base_commit: self.owners_tip.clone(),
            tasks,
            returned: round.rebuild.returned.clone(),
            evidence,
            is_red,
            reordered,
        });
        Ok(())
    }
}

/// There is none unless an approved offer leaves out a task that lies beneath one of its own.
fn split_for_approved_offer<'t>(stack: &Stack, tasks: &'t [TaskCommit]) -> Option<Split<'t>> {
    stack.summary.approved_offer()?;
    let left_out = stack.tasks.iter().filter(|entry| entry.is_unshipped() && !entry.is_offered);
    Some(Split::new(tasks, left_out.map(|entry| entry.id.clone()).collect())).filter(Split::changes_order)
}

async fn add_task<'t>(
    rebuild: &mut Rebuild<'t>,
    task: &'t TaskCommit,
    failing: &BTreeMap<TaskId, String>,
) -> Result<()> {
    if task.entry.is_taken_out {
        rebuild.leave_out(task);
    } else if task.entry.awaits_rework {
        rebuild.send_back(task, ReworkRequest::REASON.to_owned());
    } else if let Some(evidence) = failing.get(&task.entry.id) {
        rebuild.send_back(task, evidence.clone());
    } else {
        rebuild.push(task).await?;
    }
    Ok(())
}
