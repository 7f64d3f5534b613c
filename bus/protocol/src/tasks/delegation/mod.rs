//! The `delegation` service, which keeps the tasks: who adds them, who works on them, and who verifies them.

mod attempts;
mod control;
mod events;
mod merging;
mod planning;
mod queries;
mod shipping;
mod stacks;

pub use self::{attempts::*, control::*, events::*, merging::*, planning::*, queries::*, shipping::*, stacks::*};
use super::task::Task;
use crate::{
    Resource, Role, TaskId, limits,
    verb::{ANYONE, CHIEF_ONLY, MEMBERS},
};

verbs! {
    service: Delegation, schemas: "delegation";
    "add" Add -> TaskReply, Deduplicated, MEMBERS;
    "import" Import -> Imported, Deduplicated, CHIEF_ONLY, max_bytes: limits::MAX_IMPORT_BYTES;
    "update" Update -> TaskReply, Deduplicated, CHIEF_ONLY;
    "move" MoveDate -> Imported, Deduplicated, CHIEF_ONLY;
    "claim" Claim -> Claimed, Deduplicated, &[Role::Agent];
    "renew" Renew -> Renewed, LeaderConfirmed, MEMBERS;
    "profile" RecordProfile -> TaskReply, Deduplicated, MEMBERS;
    "progress" Progress -> TaskReply, Deduplicated, MEMBERS;
    "submit" Submit -> TaskReply, Deduplicated, MEMBERS;
    "fail" Fail -> TaskReply, Deduplicated, MEMBERS;
    "give_up" GiveUp -> TaskReply, Deduplicated, MEMBERS;
    "ask" AskDelegator -> TaskReply, Deduplicated, MEMBERS;
    "reply" AnswerQuestion -> TaskReply, Deduplicated, MEMBERS;
    "unprepared" SetupFailed -> TaskReply, Deduplicated, MEMBERS;
    "hindered" HarnessBlocked -> TaskReply, Deduplicated, MEMBERS;
    "grow" AddFiles -> TaskReply, Deduplicated, MEMBERS;
    "take" TakeOver -> TaskReply, Deduplicated, CHIEF_ONLY;
    "unbench" ResetCircuitBreaker -> ResumedWorkers, Deduplicated, CHIEF_ONLY;
    "prompt_rolled_back" ReportPromptRollback -> ResumedWorkers, Deduplicated, CHIEF_ONLY;
    "release" Release -> TaskReply, Deduplicated, MEMBERS;
    "block" Block -> TaskReply, Deduplicated, MEMBERS;
    "unblock" Unblock -> TaskReply, Deduplicated, CHIEF_ONLY;
    "hold" Hold -> HeldTasks, Deduplicated, MEMBERS;
    "resume" Resume -> HeldTasks, Deduplicated, CHIEF_ONLY;
    "halt" Halt -> TaskReply, Deduplicated, CHIEF_ONLY;
    "beat" ScheduledRun -> ScheduledRunReply, Deduplicated, CHIEF_ONLY;
    "examine" BeginReview -> TaskReply, Deduplicated, &[Role::Judge];
    "verify" Verify -> TaskReply, Deduplicated, MEMBERS;
    "refer" RequestReview -> TaskReply, Deduplicated, &[Role::Judge];
    "return" ReturnToAuthor -> TaskReply, Deduplicated, &[Role::Judge];
    "triage" Triage -> TaskReply, Deduplicated, &[Role::Judge];
    "flaked" ReportFlakyCheck -> FlakyCheck, Deduplicated, &[Role::Judge];
    "new_tests" ReportNewTests -> TaskReply, Deduplicated, &[Role::Judge];
    "missing_checks" ReportMissingChecks -> MissingChecks, Deduplicated, &[Role::Judge];
    "revert" Revert -> TaskReply, Deduplicated, CHIEF_ONLY;
    "rework" Rework -> TaskReply, Deduplicated, CHIEF_ONLY;
    "tell" Tell -> TaskReply, Deduplicated, CHIEF_ONLY;
    "stop" Stop -> TaskReply, Deduplicated, CHIEF_ONLY;
    "cancel" Cancel -> TaskReply, Deduplicated, MEMBERS;
    "reopen" Reopen -> TaskReply, Deduplicated, MEMBERS;
    "open_stack" OpenStack -> StackReply, Deduplicated, &[Role::Judge];
    "convert" ConvertBranch -> StackReply, Deduplicated, &[Role::Judge], max_bytes: limits::MAX_STACK_REQUEST_BYTES;
    "landed" ReportLanded -> StackReply, Deduplicated, &[Role::Judge], max_bytes: limits::MAX_STACK_REQUEST_BYTES;
    "replayed" ReportReplay -> StackReply, Deduplicated, &[Role::Judge], max_bytes: limits::MAX_STACK_REQUEST_BYTES;
    "stack_problem" ReportStackProblem -> StackReply, Deduplicated, MEMBERS;
    "stray" ReportStrayCommit -> StackReply, Deduplicated, &[Role::Judge];
    "settle" SettleStack -> StackReply, Deduplicated, CHIEF_ONLY;
    "offer" MakeOffer -> StackReply, Deduplicated, MEMBERS, max_bytes: limits::MAX_STACK_REQUEST_BYTES;
    "approve" ApproveTasks -> StackReply, Deduplicated, CHIEF_ONLY, max_bytes: limits::MAX_STACK_REQUEST_BYTES;
    "ship" Ship -> Shipment, Deduplicated, CHIEF_ONLY;
    "shipped" ReportShipped -> Shipment, Deduplicated, &[Role::Judge], max_bytes: limits::MAX_STACK_REQUEST_BYTES;
    "stack" ShowStack -> StackPage, Immediate, ANYONE;
    "show" Show -> TaskReply, Immediate, ANYONE;
    "list" List -> Tasks, Immediate, ANYONE;
    "why" Why -> Reasons, Immediate, ANYONE;
    "impact" Impact -> Impacts, Immediate, ANYONE;
    "progressed" HasProgressed -> HasProgressedReply, Immediate, ANYONE;
    "board" WatchBoard -> Board, Immediate, ANYONE;
}

data! {
    /// One task, as the request left it.
    #[schemars(rename = "TaskReply")]
    pub struct TaskReply<T = Task> {
        pub task: T,
        /// In replies to `add` and `show`: some of the unfinished tasks that name the same files, and so cannot run at
        /// the same time as this one.
        #[serde(default, skip_serializing_if = "Vec::is_empty")]
        pub overlaps: Vec<Overlap>,
    }

    /// Another task, and a file that both tasks name.
    pub struct Overlap {
        pub task_id: TaskId,
        pub resource: Resource,
    }
}
