//! Has the judge's reviewer look at a submission that has passed its check.
//!
//! A reviewer gets the change and the criteria, and a command also gets a copy of the merged files. It gets no history,
//! no token and none of the author's words. Whatever it writes is thrown away.

use std::{ffi::OsString, time::Duration};

use anyhow::Result;
use chrono::Utc;
use crewbus_exec::{Capture, Exit, OutputSink};
use crewbus_protocol::{
    Code, Name,
    delegation::BeginReview,
    escalation::{Action, Choice, EscalationToChiefAgentic, EscalationType, Situation},
    limits::KIB,
    pluralize,
    role::AgentTask,
    shorten,
    task::{Commit, Task},
    truncate_to_json_bytes,
    usage::Sample,
};
use crewbus_queue::Finding;
use crewbus_repo::sandbox_settings::Purpose;
use uuid::Uuid;

use super::MergeCandidate;
use crate::{
    agent_environment::set_model,
    brief::{self, ReviewMaterial},
    executor::meter::{Account, UsageMeter, reader_for},
    judge::reviewer::{Reviewer, Verdict, ask_model},
    log::first_line,
    profile::{Profile, PromptChoice},
    program::sandbox_access,
    reviewer_kind::ReviewerKind,
};

const MAX_DIFF_BYTES: usize = 256 * KIB;
/// The limits for a role that sets none of its own. An iteration is one try at getting a verdict.
const DEFAULT_MAX_ITERATIONS: u32 = 3;
const DEFAULT_TIMEOUT: Duration = Duration::from_secs(2 * 3_600);

/// The result of one iteration.
struct Review {
    verdict: Option<Verdict>,
    answer: String,
    /// What a command wrote to its standard error.
    stderr: String,
}

/// How a reviewer's command has ended.
enum ReviewerRun {
    Ended(Review),
    /// It was killed, because this budget is spent.
    OverBudget(String),
}

impl MergeCandidate<'_> {
    /// `check_evidence` is the result of the check that the merge has passed.
    pub(super) async fn review(
        &self,
        reviewer: &Reviewer,
        task: &Task,
        merge: &Commit,
        check_evidence: String,
    ) -> Result<Finding> {
        // A review costs an iteration, and perhaps money. So it waits until the merge can no longer be discarded.
        self.position().wait_until_at_front().await;

        let diff = self.project.git.diff(self.base().as_str(), merge.as_str(), "--patch", MAX_DIFF_BYTES).await?;
        let material = match reviewer.kind {
            Some(ReviewerKind::Model(_)) if diff.is_cut => {
                return Ok(Finding::referred("the change is too large for a model to read whole"));
            }
            Some(ReviewerKind::Command(_)) => ReviewMaterial::DiffAndFiles,
            Some(ReviewerKind::Model(_)) | None => ReviewMaterial::Diff,
        };
        let shown_diff = if diff.is_cut { format!("{}\n…", diff.text) } else { diff.text };
        let check_summary = first_line(&check_evidence);

        // Nobody marks a review, so a candidate version would gain nothing from it.
        let judge = self.context.name();
        let profile = Profile::read(&self.context.client, judge, judge, PromptChoice::Live { tested: None }).await?;
        let role = profile.role.as_ref().unwrap_or(&reviewer.role);
        let brief = brief::for_reviewer(
            task,
            role,
            &profile,
            check_summary,
            &truncate_to_json_bytes(&shown_diff, MAX_DIFF_BYTES),
            material,
        );

        let max_iterations = role.constraints.limits.max_iterations.unwrap_or(DEFAULT_MAX_ITERATIONS);
        let mut last_stderr = String::new();
        for _ in 0..max_iterations {
            if !self.begin_iteration(task, &check_evidence).await? {
                break;
            }
            let review = match &reviewer.kind {
                None => return Ok(Finding::Passed { evidence: check_evidence }),
                Some(ReviewerKind::Command(command)) => {
                    match self.run_reviewer(role, &profile, command, task, merge, &brief).await? {
                        ReviewerRun::Ended(review) => review,
                        ReviewerRun::OverBudget(reason) => {
                            return Ok(Finding::referred(format!("a spent budget has stopped the review: {reason}")));
                        }
                    }
                }
                Some(ReviewerKind::Model(provider)) => {
                    match ask_model(provider, &task.id, &brief, &self.context.client).await {
                        Ok(answer) => Review { verdict: Verdict::parse(&answer), answer, stderr: String::new() },
                        Err(refusal) => return Ok(Finding::referred(refusal.message)),
                    }
                }
            };
            if let Some(verdict) = review.verdict {
                return Ok(self.finding_for_verdict(verdict, &review.answer, task, check_summary));
            }
            self.context.log(format!("{}: the command gave no verdict", task.id));
            last_stderr = review.stderr;
        }

        let mut reason =
            format!("the judge's command gave no verdict in {}", pluralize(max_iterations as usize, "iteration"));
        if let Some(last_line) = last_stderr.lines().next_back() {
            reason += &format!(": {}", shorten(last_line, 500));
        }
        Ok(Finding::referred(reason))
    }

    /// Asks the bus to count one more iteration. Returns false if there are none left, or if the submission is gone.
    async fn begin_iteration(&self, task: &Task, check_evidence: &str) -> Result<bool> {
        let fence = task.fence.expect("a submission has a fence");
        match self.context.call(&BeginReview { id: task.id.clone(), fence, checks: check_evidence.to_owned() }).await {
            Ok(_) => Ok(true),
            Err(refusal) if matches!(refusal.code, Code::BudgetExceeded | Code::StaleFence) => Ok(false),
            Err(refusal) => Err(refusal.into()),
        }
    }

    fn finding_for_verdict(&self, verdict: Verdict, answer: &str, task: &Task, check_summary: &str) -> Finding {
        let judge = self.context.name();
        match verdict {
            Verdict::Pass => Finding::Passed { evidence: format!("{judge} passed it, and {check_summary}\n{answer}") },
            Verdict::Fail => Finding::rejected(format!("{judge} rejected it, and {check_summary}\n{answer}")),
            Verdict::FaultyCriteria => Finding::Escalated(Box::new(faulty_criteria_escalation(task, answer, judge))),
        }
    }

    /// Runs a reviewer's command in the candidate's slot, on a fresh checkout with no git directory.
    async fn run_reviewer(
        &self,
        role: &AgentTask,
        profile: &Profile,
        command: &[OsString],
        task: &Task,
        merge: &Commit,
        brief: &str,
    ) -> Result<ReviewerRun> {
        self.slot().reset(merge, &self.config).await?;
        let mut launch = self.slot().launch(Purpose::Agent, &self.config).await?;
        launch.confinement.access.extend(sandbox_access(command));
        launch.command = command.to_vec();
        launch.stdin = brief.to_owned();
        launch.set_env("CREWBUS_HOME", self.slot().paths.crewbus_home());
        launch.set_env("CREWBUS_TASK_ID", task.id.as_str());
        set_model(&mut launch, profile.definition.model.clone());
        let timeout = match role.constraints.limits.timeout_seconds {
            Some(seconds) => Duration::from_secs(seconds.into()),
            None => DEFAULT_TIMEOUT,
        };

        let sink = OutputSink { echo_to_stderr: self.context.worker.echo_output, ..self.sink().clone() };
        sink.log_note(&format!("{} runs its command", self.context.name()));
        let stdout_capture = Capture::new(&sink)?;
        let stderr_capture = Capture::new(&sink)?;
        let labels = Sample {
            kind: "review".parse().ok(),
            task_id: Some(task.id.clone()),
            fence: task.fence,
            ..Sample::default()
        };
        let account = Account { client: self.context.client.clone(), labels, status: None };
        let mut meter = UsageMeter::start(reader_for(&launch), &launch, account);
        let mut process = launch.spawn(stdout_capture.writer()?, stderr_capture.writer()?).await?;
        let exit_or_spent_budget = tokio::select! {
            exit = process.wait_with_timeout(timeout) => Ok(exit?),
            reason = meter.budget_spent() => Err(reason),
        };
        if exit_or_spent_budget.is_err() {
            process.kill().await?;
        }

        meter.read_files().await;
        let stderr = process.collect_output(stderr_capture).await?;
        let answer = stdout_capture.finish().await;
        for line in meter.finish().await.describe() {
            sink.log_note(&line);
        }
        let exit = match exit_or_spent_budget {
            Ok(exit) => exit,
            Err(reason) => return Ok(ReviewerRun::OverBudget(reason)),
        };

        // A command that was killed has no verdict, and one that has failed cannot pass a submission.
        let verdict = match Verdict::parse(&answer) {
            _ if matches!(exit, Exit::Killed(_)) => None,
            Some(Verdict::Pass) if !exit.is_success() => None,
            verdict => verdict,
        };
        Ok(ReviewerRun::Ended(Review { verdict, answer, stderr }))
    }
}

fn faulty_criteria_escalation(task: &Task, answer: &str, judge: &Name) -> EscalationToChiefAgentic {
    let title = shorten(&task.title, 80);
    let criteria = truncate_to_json_bytes(task.criteria.as_deref().unwrap_or("no criteria"), 2_000);
    let situation = Situation {
        summary: format!("The criteria of {} ({title}) seem to be at fault, and not the work.", task.id),
        impact: format!("It cannot be judged against: {criteria}"),
        root_cause: Some(answer.to_owned()),
        ..Situation::default()
    };
    let options = vec![
        Choice::new(
            "clarify",
            "Say in a note what you meant; the author and the judge both get it",
            "The work so far is kept",
        ),
        Choice::new("cancel", "Do without it", "What waits for it goes too")
            .with_actions([Action::Cancel { task_id: task.id.clone() }]),
    ];

    let kind = EscalationType::ScopeChange;
    let escalation = EscalationToChiefAgentic::new(Uuid::new_v4(), Utc::now(), judge.clone(), kind, situation, options);
    EscalationToChiefAgentic { task_id: Some(task.id.clone()), ..escalation }
}
