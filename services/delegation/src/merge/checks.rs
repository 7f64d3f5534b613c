//! What judges report about a project's checks: that one is flaky, or that one does not exist.

use crewbus_protocol::delegation::{Event, MissingChecks, ReportFlakyCheck, ReportMissingChecks};
use crewbus_replica::Reply;

use crate::{Context, Decided, common::text::truncate_task_text, state::Tasks};

impl Tasks {
    pub(crate) fn report_flaky_check(&self, request: &ReportFlakyCheck, cx: &mut Context) -> Decided {
        cx.record(Event::CheckFlaked {
            repository: request.repository.clone(),
            check: request.check.clone(),
            commit: request.commit.clone(),
            output: truncate_task_text(&request.output),
            tests: request.tests.clone(),
        });
        Reply::from_state(|tasks: &Tasks, _| {
            let reported = tasks.flaky_checks.last().expect("the check has just been added");
            Ok(reported.clone())
        })
        .into()
    }

    pub(crate) fn report_missing_checks(&self, request: &ReportMissingChecks, cx: &mut Context) -> Decided {
        let ReportMissingChecks { repository, checks } = request;
        if self.missing_checks.get(repository) != Some(checks) {
            cx.record(Event::MissingChecksChanged { repository: repository.clone(), checks: checks.clone() });
        }
        Reply::success(&MissingChecks { checks: checks.clone() }).into()
    }
}
