//! What happens to submitted work: its verdict, and the repair of a base that fails its check.
//!
//! The bus runs no git. A judge makes and checks each task's commit, and then reports it here. The ledger's record of
//! that verdict is what puts the commit on its stack.

mod checks;
pub(crate) mod isolation;
mod maintenance;
mod return_to_author;
mod rework;
mod verdicts;

use crewbus_protocol::{Code, Fence, Refusal, Role, TaskId, task::Submission};

use crate::{
    Context,
    state::{Entry, Tasks},
};

impl Tasks {
    /// The task and its submission with this fence, if the caller may judge it.
    fn require_submission(&self, id: &TaskId, fence: Fence, cx: &Context) -> Result<(&Entry, &Submission), Refusal> {
        let entry = self.require_unfinished(id, &cx.archive, Code::StaleFence)?;
        let task = &entry.task;
        let delegator = &task.delegator;

        let may_judge =
            delegator == cx.caller_name() || cx.caller_has_role(Role::Judge) || cx.caller_has_role(Role::Chief);
        if !may_judge {
            let message = format!("{id} is for a judge, the Chief or its delegator, {delegator}, to verify");
            return Err(Code::Forbidden.because(message));
        }

        if let Some(submission) = &task.submission
            && task.fence == Some(fence)
        {
            return Ok((entry, submission));
        }
        let state = task.state;
        let message =
            format!("{id} is {state}, and that attempt is not waiting for a verdict; see `crewbus task show {id}`");
        Err(Code::StaleFence.because(message).with_detail("state", state))
    }
}
