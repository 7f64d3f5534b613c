//! The `a2a` service, which keeps the state of the adapter for the Agent2Agent protocol (A2A).
//!
//! An inbound task is one that an A2A caller has given to the crew. JSON calls it a `hire`. An outbound task is one of
//! the crew's that a remote A2A agent is doing. JSON calls it an `errand`.

mod inbound;
mod outbound;

pub use self::{inbound::*, outbound::*};
use crate::{
    Name, TaskId,
    verb::{ADAPTERS, ANYONE, CHIEF_ONLY, MEMBERS_AND_GUESTS},
};

verbs! {
    service: A2a, schemas: "a2a";
    "add" RemoteAgent -> Directory, Deduplicated, CHIEF_ONLY;
    "remove" Remove -> Directory, Deduplicated, CHIEF_ONLY;
    "expose" Expose -> Directory, Deduplicated, CHIEF_ONLY;
    "directory" ShowDirectory -> Directory, Immediate, ANYONE;
    "send" Send -> InboundTaskReply, Deduplicated, MEMBERS_AND_GUESTS;
    "cancel" Cancel -> InboundTaskReply, Deduplicated, MEMBERS_AND_GUESTS;
    "push" SetPush -> InboundTaskReply, Deduplicated, MEMBERS_AND_GUESTS;
    "show" Show -> InboundTaskReply, Immediate, MEMBERS_AND_GUESTS;
    "list" List -> InboundTasks, Immediate, MEMBERS_AND_GUESTS;
    "agenda" ShowPendingWork -> PendingWork, Immediate, ADAPTERS;
    "note" UpdateStatus -> Acknowledged, Deduplicated, ADAPTERS;
    "pushed" MarkPushed -> Acknowledged, Deduplicated, ADAPTERS;
    "errand" ShowOutboundTask -> OutboundTaskReply, LeaderConfirmed, ADAPTERS;
    "track" UpdateOutboundTask -> OutboundTaskReply, Deduplicated, ADAPTERS;
}

requests! {
    /// Gives an agent an A2A card of its own, and adds its capabilities to the crew's card. With `exposed` false, it
    /// undoes that.
    pub struct Expose {
        pub name: Name,
        pub exposed: bool,
    }

    /// Lists the remote agents and the exposed agents.
    pub struct ShowDirectory {}

    /// Lists the work that is pending for the adapter. With `wait_ms` it waits until `version` is out of date.
    #[schemars(rename = "ShowAgenda")]
    pub struct ShowPendingWork {
        pub version: Option<u64>,
    }
}

data! {
    /// The remote agents that the crew can use, and the crew's agents that callers can address.
    pub struct Directory {
        pub remotes: Vec<RemoteAgent>,
        pub exposed: Vec<Name>,
    }

    /// The work that is pending for the adapter.
    #[schemars(rename = "Agenda")]
    pub struct PendingWork {
        pub version: u64,
        pub remotes: Vec<RemoteAgent>,
        /// The inbound tasks that have not ended.
        pub open: Vec<TaskId>,
        /// The inbound tasks that have changes to push.
        pub to_push: Vec<TaskId>,
        /// The tasks that remote agents are doing.
        #[serde(rename = "errands")]
        pub outbound_tasks: Vec<TaskId>,
    }

    /// An event of the `a2a` service.
    #[serde(tag = "kind", rename_all = "snake_case")]
    pub enum Event {
        RemoteAdded { remote: Box<RemoteAgent> },
        RemoteRemoved { name: Name },
        AgentExposed { name: Name, exposed: bool },
        /// A caller's request waits for the `delegation` service to answer.
        #[serde(rename = "hire_pending")]
        InboundRequestPending {
            #[serde(rename = "ticket")]
            request_key: String,
            #[serde(rename = "asking")]
            request: PendingRequest,
        },
        /// That request has been answered. With `task_id`, its message and push configuration now belong to that
        /// inbound task, which may be new.
        #[serde(rename = "hire_settled")]
        InboundRequestSettled {
            #[serde(rename = "ticket")]
            request_key: String,
            task_id: Option<TaskId>,
            #[serde(rename = "standing")]
            status: Option<InboundStatus>,
        },
        /// An inbound task's status has changed.
        #[serde(rename = "hire_moved")]
        InboundStatusChanged {
            task_id: TaskId,
            #[serde(rename = "standing")]
            status: InboundStatus,
        },
        /// A push configuration was set or, with no `sealed`, removed.
        #[serde(rename = "hire_push_set")]
        PushConfigSet { task_id: TaskId, id: String, sealed: Option<String> },
        /// An inbound task's changes up to `revision` have been pushed, or given up on.
        #[serde(rename = "hire_pushed")]
        InboundChangesPushed { task_id: TaskId, revision: u64 },
        /// An outbound task has changed or, with no `errand`, ended.
        #[serde(rename = "errand_tracked")]
        OutboundTaskUpdated {
            task_id: TaskId,
            #[serde(rename = "errand")]
            outbound_task: Option<OutboundTask>,
        },
    }
}
