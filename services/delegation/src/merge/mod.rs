//! What happens to submitted work: its verdict, its merge into the integration branch, and shipping that branch.
//!
//! The bus runs no git. A judge makes and checks each merge, and then reports it here. The ledger's record of that
//! verdict is what commits the merge.

pub(crate) mod isolation;
mod maintenance;
mod return_to_author;
mod shipping;
mod verdicts;

use crewbus_protocol::{
    Code, Fence, Refusal, Repository, Role, TaskId,
    delegation::Shipment,
    task::{Commit, Merge, Submission},
};
use crewbus_replica::Reply;

use crate::{
    Context, Decided,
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

    /// Refuses a merge that does not come from a judge, or that was not made on the current integration head.
    fn require_merge_on_head(&self, merge: &Merge, cx: &Context) -> Result<(), Refusal> {
        if !cx.caller_has_role(Role::Judge) {
            return Err(Code::Forbidden.because("only a judge merges; pass it without `merge`, and a judge will"));
        }
        if let Some(head) = self.heads.get(&merge.repository)
            && *head != merge.base
        {
            let message = format!("the integration head has moved to {}; merge and check again", head.short());
            return Err(Code::StaleFence.because(message).with_detail("head", head));
        }
        Ok(())
    }
}

fn shipment_reply(repository: &Repository, commit: &Commit) -> Decided {
    Reply::success(&Shipment { repository: repository.clone(), commit: commit.clone() }).into()
}
