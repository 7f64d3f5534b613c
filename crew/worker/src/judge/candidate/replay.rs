//! Replays a stack on the tip of the owner's branch, and checks the result.

use std::{collections::BTreeMap, slice};

use anyhow::Result;
use crewbus_protocol::{TaskId, delegation::ReportReplay, pluralize, task::Task};
use crewbus_queue::{BrokenBase, CandidateEvent, Finding};
use crewbus_repo::stack::{Rebuild, Rebuilt, TaskCommit};

use super::{
    MergeCandidate,
    replay_blame::Blame,
    replay_checks::{CheckScope, ReplayCheck},
};
use crate::{
    judge::jobs::{Job, JobOutcome},
    stack::{Stack, convert_old_branch, record_landings},
};

/// One try at a replay.
struct Round<'a> {
    rebuild: Rebuild<'a>,
    /// The commits that have to pass the check, each as the number of kept tasks that it holds. They are the head, and
    /// the end of an approved offer that does not reach the head.
    checkpoints: Vec<usize>,
    /// A generator's failure at the last checkpoint. The round then has no tasks above that.
    generator_failure: Option<JobOutcome>,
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
        let approved_top = stack.offered_part().last().filter(|_| stack.summary.approved_offer().is_some());
        // The tasks that are proved not to pass, each with the evidence.
        let mut failing = BTreeMap::new();
        loop {
            let round = self.build_round(&tasks, &failing, approved_top.map(|task| &task.id)).await?;
            match self.check_round(&round, triage).await? {
                Ok(evidence) => {
                    self.keep_report(&stack, &round, evidence.clone(), false).await?;
                    return Ok(Finding::Passed { evidence });
                }
                Err(Blame::Task { id, evidence }) => {
                    failing.insert(id, evidence);
                }
                Err(Blame::Base { evidence, check_of }) => {
                    // This is reported only if the Chief has chosen to live with the red base.
                    let whole = self.build_without_generators(&tasks, &failing).await?;
                    self.keep_report(&stack, &whole, evidence.clone(), true).await?;
                    return Ok(Finding::BrokenBase(BrokenBase { evidence, check_of, submission_failure: None }));
                }
            }
        }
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
        Ok(Round { rebuild, checkpoints: Vec::new(), generator_failure: None })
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
    async fn check_round(&self, round: &Round<'_>, triage: Option<&Task>) -> Result<Result<String, Blame>> {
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
            if triage.is_none() && part.last().is_some_and(|top| top.is_checked()) {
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
        Ok(Ok(evidence))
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

    async fn keep_report(&self, stack: &Stack, round: &Round<'_>, evidence: String, is_red: bool) -> Result<()> {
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
        });
        Ok(())
    }
}

async fn add_task<'t>(
    rebuild: &mut Rebuild<'t>,
    task: &'t TaskCommit,
    failing: &BTreeMap<TaskId, String>,
) -> Result<()> {
    if task.entry.is_taken_out {
        rebuild.leave_out(task);
    } else if let Some(evidence) = failing.get(&task.entry.id) {
        rebuild.send_back(task, evidence.clone());
    } else {
        rebuild.push(task).await?;
    }
    Ok(())
}
