//! The steps before the agent runs: check out the files, run `setup`, restore earlier work and write the brief.

use anyhow::Result;
use crewbus_repo::{
    sandbox_settings::Purpose,
    slot::{PreviousWork, SetupOutcome, SetupUse},
};

use super::{Attempt, Step};
use crate::{
    brief,
    executor::{RunEnd, RunReport},
};

enum SetupResult {
    Ready,
    /// It holds the reason.
    Failed(String),
    /// The claim was lost, or the worker has to stop.
    Interrupted(RunEnd),
}

impl Attempt<'_> {
    /// Makes the slot ready for the agent, and returns the brief.
    pub(super) async fn prepare(&mut self) -> Result<Step<String>> {
        if let Step::Break(result) = self.prepare_start_commit().await? {
            return Ok(Step::Break(result));
        }

        let restoring = self.slot.resume(&self.task, &self.start, &self.config);
        let previous = match self.link.unless_stopped(restoring).await {
            Ok(previous) => previous?,
            Err(end) => return self.interrupt(end).await,
        };

        // If the task's own commits break `setup`, the agent runs all the same, so that it can fix them.
        let mut setup_failure = None;
        if previous.is_merged || self.task.is_base_repair() {
            match self.run_setup().await? {
                SetupResult::Ready => {}
                SetupResult::Failed(reason) => setup_failure = Some(reason),
                SetupResult::Interrupted(end) => return self.interrupt(end).await,
            }
        }

        let brief = self.write_brief(&previous, setup_failure.as_deref()).await?;
        Ok(Step::Continue(brief))
    }

    /// Checks out the commit that the task builds on, and runs `setup` there. None of the task's own commits is in the
    /// slot yet, so a failure is not the task's fault.
    async fn prepare_start_commit(&mut self) -> Result<Step> {
        // A repair task skips `setup`, because a failing `setup` may be what it has to repair.
        let needs_setup = !self.task.is_base_repair() && self.slot.needs_setup(&self.config, &self.copied_files);
        let checking_out = async {
            self.slot.reset(&self.start, &self.config).await?;
            if needs_setup {
                self.slot.prepare_agent_git(&self.config).await?;
            }
            anyhow::Ok(())
        };
        match self.link.unless_stopped(checking_out).await {
            Ok(checked_out) => checked_out?,
            Err(end) => return self.interrupt(end).await,
        }

        if !needs_setup {
            return Ok(Step::Continue(()));
        }
        match self.run_setup().await? {
            SetupResult::Ready => Ok(Step::Continue(())),
            SetupResult::Failed(reason) => Ok(Step::Break(self.report_setup_failure(reason).await?)),
            SetupResult::Interrupted(end) => self.interrupt(end).await,
        }
    }

    /// Ends the attempt before the agent has run.
    async fn interrupt<T>(&mut self, end: RunEnd) -> Result<Step<T>> {
        let result = self.finish_unsuccessful(RunReport::without_output(end)).await?;
        Ok(Step::Break(result))
    }

    /// Runs `setup`, unless the slot has its results already.
    async fn run_setup(&mut self) -> Result<SetupResult> {
        let Some(inputs) = self.slot.begin_setup(&self.config, &self.copied_files, SetupUse::Agent).await? else {
            return Ok(SetupResult::Ready);
        };
        let failed = |how: String| SetupResult::Failed(format!("the setup command {how}"));

        if let Some(script) = self.config.setup.clone() {
            let RunReport { end, output, .. } = self.run_script("setup", &script, Purpose::Setup).await?;
            match end {
                RunEnd::Exited(status) if status.success() => {}
                RunEnd::Exited(status) => return Ok(failed(format!("failed ({status})\n{output}"))),
                RunEnd::TimedOut(reason) => return Ok(failed(format!("{reason}\n{output}"))),
                RunEnd::ClaimLost(_) | RunEnd::Stopped(_) => return Ok(SetupResult::Interrupted(end)),
            }
        }

        match self.slot.finish_setup(inputs, &self.config).await? {
            SetupOutcome::Saved => Ok(SetupResult::Ready),
            SetupOutcome::Unusable(how) => Ok(failed(how)),
        }
    }

    async fn write_brief(&self, previous: &PreviousWork, setup_failure: Option<&str>) -> Result<String> {
        let mut text = brief::for_task(&self.task, self.profile.role.as_ref(), &self.config, previous, setup_failure);
        text += &brief::predecessors_section(&self.predecessors);
        text += &if self.task.read_only { brief::report_section() } else { brief::tests_section(&self.task) };
        text += &brief::definition_sections(&self.profile);
        text += &brief::instructions_section(&self.profile);
        if self.context.project.sandbox(&self.config).await?.is_enabled() {
            text += &brief::sandbox_section();
        }
        Ok(text)
    }
}
