//! Runs the agent in the prepared slot. If its role must prove a fix, the check runs before it and after it.

use anyhow::Result;
use crewbus_exec::Launch;
use crewbus_protocol::{
    review::NoteKind,
    task::{AttemptOutcome, BeforeAndAfter},
};
use crewbus_repo::sandbox_settings::Purpose;

use super::{Attempt, Step, changed_files::ChangedFilesReporter, work_so_far::WorkReporter};
use crate::{
    agent_environment::{set_identity, set_model},
    attempt::{AttemptResult, messages::take_missed_messages},
    executor::{Assignment, PreparedSlot, RunEnd, RunReport, SessionChoice},
};

/// The run of the check before the agent's fix.
struct CheckBeforeFix {
    command: String,
    result: String,
}

impl Attempt<'_> {
    pub(super) async fn run_agent_and_finish(&mut self, brief: String) -> Result<AttemptResult> {
        let mut check_before_fix = None;
        if let Some(command) = self.check_that_proves_fix() {
            let report = self.run_script("the check, before", &command, Purpose::Check).await?;
            let Some(result) = describe_check(&report) else { return self.finish_unsuccessful(report).await };
            check_before_fix = Some(CheckBeforeFix { command, result });
        }

        let mut changed_files = ChangedFilesReporter::new(self);
        let mut work_so_far = WorkReporter::new(self);
        let report = tokio::select! {
            report = self.run_agent(brief) => report?,
            never = changed_files.report_periodically() => match never {},
            never = work_so_far.store_periodically() => match never {},
        };
        // A worker that has to stop may have lost the bus, and must not wait for it.
        let has_missed_message =
            !matches!(report.end, RunEnd::Stopped(_)) && take_missed_messages(&self.link, self.fence).await;
        if matches!(report.end, RunEnd::Exited(status) if !status.success()) {
            work_so_far.store_files().await;
        }
        if let Step::Break(result) = self.handle_obstacle(&report).await? {
            return Ok(result);
        }

        match report.end {
            RunEnd::Exited(status) if status.success() && has_missed_message => self.release_for_missed_message().await,
            RunEnd::Exited(status) if status.success() => match check_before_fix {
                Some(before) => self.submit_if_fixed(before, report.output, &mut changed_files).await,
                None => self.submit(report.output, None, &mut changed_files).await,
            },
            RunEnd::Stopped(stop) => {
                let work = self.save_unfinished_work().await?;
                self.finish_stopped(stop, work).await
            }
            _ => self.finish_unsuccessful(report).await,
        }
    }

    /// The task's check, if the worker's role must show its result before and after the fix.
    fn check_that_proves_fix(&self) -> Option<String> {
        if self.profile.must_prove_fix() { self.check() } else { None }
    }

    async fn submit_if_fixed(
        &mut self,
        before: CheckBeforeFix,
        agent_output: String,
        changed_files: &mut ChangedFilesReporter<'_>,
    ) -> Result<AttemptResult> {
        let report = self.run_script("the check, after", &before.command, Purpose::Check).await?;
        let Some(after) = describe_check(&report) else { return self.finish_unsuccessful(report).await };
        if !report.end.is_success() {
            return self.fail(format!("after the fix, {after}"), None).await;
        }
        let evidence = BeforeAndAfter { before: before.result, after };
        self.submit(agent_output, Some(evidence), changed_files).await
    }

    /// If an earlier session should be continued and cannot be, the agent starts a new one.
    async fn run_agent(&mut self, brief: String) -> Result<RunReport> {
        if self.continues_last_attempt() {
            let report = self.run_executor(brief.clone(), SessionChoice::ResumeIfKept).await?;
            if !report.is_session_lost {
                return Ok(report);
            }
            self.link.sink.log_note("its earlier session could not be resumed, so it starts a new one");
        }
        self.run_executor(brief, SessionChoice::New).await
    }

    /// Whether the Chief has sent the last attempt's change back, or its agent has been sent a message and could not
    /// finish with it.
    fn continues_last_attempt(&self) -> bool {
        let Some(last) = self.task.history.last() else { return false };
        let is_sent_back = self.task.reworks.last().is_some_and(|rework| rework.fence == last.fence);
        let was_told =
            self.task.notes.iter().any(|note| note.kind == NoteKind::Message && note.fence == Some(last.fence));
        is_sent_back || (was_told && last.outcome == AttemptOutcome::Released)
    }

    async fn run_executor(&mut self, brief: String, session: SessionChoice) -> Result<RunReport> {
        let slot = PreparedSlot {
            launch: self.new_agent_launch().await?,
            check: self.check(),
            granted_permissions: self.granted_permissions(),
            session,
        };
        let assignment = Assignment { task: &self.task, brief, slot: Some(slot) };
        self.settings.program.executor(&self.profile).run(assignment, &mut self.link).await
    }

    /// Prepares to start the agent, which is the only process of an attempt that gets a token.
    async fn new_agent_launch(&self) -> Result<Launch> {
        let mut launch = self.new_launch(Purpose::Agent).await?;
        set_identity(&mut launch, self.link.session)?;
        set_model(&mut launch, self.settings.program.model(&self.profile.definition));
        launch.set_env("CREWBUS_FENCE", self.fence.to_string());
        launch.set_env("CREWBUS_FENCE_FOR", self.task.id.as_str());
        if let Some(trace) = &self.task.trace {
            launch.set_env("TRACEPARENT", trace);
        }
        Ok(launch)
    }
}

/// Describes a run of the check, or returns `None` if it did not run to its end.
fn describe_check(report: &RunReport) -> Option<String> {
    match report.end {
        RunEnd::Exited(status) if status.success() => Some(format!("the check passed\n{}", report.output)),
        RunEnd::Exited(status) => Some(format!("the check failed ({status})\n{}", report.output)),
        _ => None,
    }
}
