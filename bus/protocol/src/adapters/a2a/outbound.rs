//! Remote A2A agents, and the outbound tasks that they do for the crew.

use super::inbound::MAX_ID_CHARS;
use crate::{Fence, Name, TaskId, Timestamp, address::Address, limits};

string_enum! {
    /// The binding and the version of A2A that a remote agent speaks.
    Dialect {
        JsonRpc = "jsonrpc-1.0",
        Rest = "rest-1.0",
        OldJsonRpc = "jsonrpc-0.3",
        OldRest = "rest-0.3",
    }
}

impl Dialect {
    /// Whether it is A2A 0.3.
    pub fn is_old(self) -> bool {
        matches!(self, Self::OldJsonRpc | Self::OldRest)
    }

    pub fn is_rest(self) -> bool {
        matches!(self, Self::Rest | Self::OldRest)
    }

    pub fn version(self) -> &'static str {
        if self.is_old() { "0.3" } else { "1.0" }
    }
}

requests! {
    /// Connects a registered name to a remote A2A agent. The adapter then passes that name's tasks to the agent.
    #[schemars(rename = "Remote")]
    pub struct RemoteAgent {
        pub name: Name,
        pub address: Address,
        pub dialect: Dialect,
        #[schemars(length(max = MAX_ID_CHARS))]
        pub tenant: Option<String>,
        /// Whether the agent can stream its updates.
        pub streams: bool,
        /// The `name` on its agent card.
        #[schemars(length(max = 100))]
        pub title: String,
        /// The `version` on its agent card.
        #[schemars(length(max = 40))]
        pub version: String,
        #[schemars(length(max = 100), inner(length(min = 1, max = 100)))]
        pub skills: Vec<String>,
        /// How long it may take over one message.
        #[schemars(range(min = limits::MIN_TTL_MS, max = limits::MAX_TTL_MS))]
        pub timeout_ms: u64,
    }

    /// Stops using a remote agent. Its name stays registered.
    pub struct Remove {
        pub name: Name,
    }

    /// Shows the state of a task at the remote agent that is doing it, if there is one.
    #[schemars(rename = "ShowErrand")]
    pub struct ShowOutboundTask {
        pub task_id: TaskId,
    }

    /// Changes the state of an outbound task from `from` to `to`, if it is still `from`. With no `to`, it ends the
    /// outbound task.
    #[schemars(rename = "Track")]
    pub struct UpdateOutboundTask {
        pub task_id: TaskId,
        pub from: Option<OutboundTask>,
        pub to: Option<OutboundTask>,
    }
}

data! {
    /// A task of the crew's that a remote agent is doing.
    pub struct OutboundTask {
        pub remote: Name,
        /// The fence of the attempt that last worked on it.
        pub fence: Fence,
        /// A message that was sent, and that may or may not have arrived.
        pub sending: Option<String>,
        pub remote_task_id: Option<String>,
        pub context_id: Option<String>,
        /// A digest of the remote agent's status when it last asked a question.
        pub asked: Option<String>,
        /// Whether that question has been answered.
        pub is_answered: bool,
        /// When the last message was sent.
        pub sent_at: Timestamp,
    }

    /// The outbound task, if there is one.
    #[schemars(rename = "Tracked")]
    pub struct OutboundTaskReply {
        #[serde(rename = "errand")]
        pub task: Option<OutboundTask>,
    }
}
