//! The `delegation` service, which keeps the tasks: who adds them, who works on them, and who verifies them.

mod attempts;
mod control;
mod events;
mod merging;
mod planning;
mod queries;

pub use self::{attempts::*, control::*, events::*, merging::*, planning::*, queries::*};
use super::task::Task;
use crate::{
    Resource, Role, TaskId, limits,
    verb::{ANYONE, CHIEF_ONLY, MEMBERS},
};

verbs! {
    service: Delegation, schemas: "delegation";
    "add" Add -> TaskReply, Once, MEMBERS;
    "import" Import -> Imported, Once, CHIEF_ONLY, max_bytes: limits::IMPORT_BYTES;
    "update" Update -> TaskReply, Once, CHIEF_ONLY;
    "move" MoveDate -> Imported, Once, CHIEF_ONLY;
    "claim" Claim -> Claimed, Once, &[Role::Agent];
    "renew" Renew -> Renewed, Confirmed, MEMBERS;
    "progress" Progress -> TaskReply, Once, MEMBERS;
    "submit" Submit -> TaskReply, Once, MEMBERS;
    "fail" Fail -> TaskReply, Once, MEMBERS;
    "give_up" GiveUp -> TaskReply, Once, MEMBERS;
    "ask" Ask -> TaskReply, Once, MEMBERS;
    "reply" Respond -> TaskReply, Once, MEMBERS;
    "unprepared" Unprepared -> TaskReply, Once, MEMBERS;
    "hindered" Hindered -> TaskReply, Once, MEMBERS;
    "grow" Grow -> TaskReply, Once, MEMBERS;
    "take" Take -> TaskReply, Once, CHIEF_ONLY;
    "unbench" Unbench -> Unbenched, Once, CHIEF_ONLY;
    "release" Release -> TaskReply, Once, MEMBERS;
    "block" Block -> TaskReply, Once, MEMBERS;
    "unblock" Unblock -> TaskReply, Once, CHIEF_ONLY;
    "hold" Hold -> Held, Once, MEMBERS;
    "resume" Resume -> Held, Once, CHIEF_ONLY;
    "halt" Halt -> TaskReply, Once, CHIEF_ONLY;
    "beat" Beat -> Beaten, Once, CHIEF_ONLY;
    "examine" Examine -> TaskReply, Once, &[Role::Judge];
    "verify" Verify -> TaskReply, Once, MEMBERS;
    "refer" Refer -> TaskReply, Once, &[Role::Judge];
    "return" Return -> TaskReply, Once, &[Role::Judge];
    "triage" Triage -> TaskReply, Once, &[Role::Judge];
    "follow" Follow -> Shipment, Once, &[Role::Judge];
    "flaked" Flaked -> Flaky, Once, &[Role::Judge];
    "revert" Revert -> TaskReply, Once, CHIEF_ONLY;
    "cancel" Cancel -> TaskReply, Once, MEMBERS;
    "reopen" Reopen -> TaskReply, Once, MEMBERS;
    "ship" Ship -> Shipment, Once, CHIEF_ONLY;
    "shipped" Shipped -> Shipment, Once, &[Role::Judge];
    "show" Show -> TaskReply, AtOnce, ANYONE;
    "list" List -> Tasks, AtOnce, ANYONE;
    "why" Why -> Reasons, AtOnce, ANYONE;
    "impact" Impact -> Impacts, AtOnce, ANYONE;
    "progressed" Progressed -> Progressing, AtOnce, ANYONE;
    "board" Watch -> Board, AtOnce, ANYONE;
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
