//! External agents, which take part in conversations over HTTP, and the delivery of envelopes to them.

use serde_json::Value;

use super::floor::ConversationId;
use crate::{Name, address::Address, limits};

requests! {
    /// Connects a registered name to an external agent at an Open Floor `serviceUrl`. The floor manager calls only
    /// addresses that were added this way.
    #[schemars(rename = "Outsider")]
    pub struct ExternalAgent {
        pub name: Name,
        pub address: Address,
        /// The only `sender` that the agent may claim, in its replies or in requests with its tokens.
        #[schemars(length(min = 1, max = 500))]
        pub speaker_uri: String,
        /// This and the next two fields come from the agent's manifest.
        #[serde(default)]
        pub organization: String,
        #[serde(default)]
        pub conversational_name: String,
        #[serde(default)]
        pub synopsis: String,
        /// How long it may take over one envelope.
        #[schemars(range(min = limits::MIN_TTL_MS, max = 600_000))]
        pub timeout_ms: u64,
    }

    /// Forgets an external agent, and removes it from its conversations. Its name stays registered.
    pub struct Remove {
        pub name: Name,
    }

    /// Lists the external agents.
    #[schemars(rename = "ListOutsiders")]
    pub struct ListExternalAgents {}

    /// Lists the external agents that have an envelope waiting for them. With `wait_ms` it waits until `version` is out
    /// of date.
    #[schemars(rename = "ShowDue")]
    pub struct ListPendingDeliveries {
        pub version: Option<u64>,
    }

    /// Returns the next envelope to deliver to an external agent in one conversation.
    #[derive(Eq, PartialOrd, Ord)]
    #[schemars(rename = "ShowParcel")]
    pub struct ShowDelivery {
        pub id: ConversationId,
        pub name: Name,
    }

    /// Reports an external agent's reply to an envelope, or why there is none. Each line is answered only once.
    #[schemars(rename = "Delivered")]
    pub struct ReportDelivery {
        pub id: ConversationId,
        pub name: Name,
        pub line: u64,
        pub reply: Option<Value>,
        #[schemars(length(max = limits::MAX_SHORT_TEXT_CHARS))]
        pub problem: Option<String>,
    }
}

data! {
    /// All the external agents.
    #[schemars(rename = "Outsiders")]
    pub struct ExternalAgents {
        #[serde(rename = "outsiders")]
        pub agents: Vec<ExternalAgent>,
    }

    /// The deliveries that are waiting.
    #[schemars(rename = "Due")]
    pub struct PendingDeliveries {
        pub version: u64,
        /// For each one, the conversation and the agent.
        #[serde(rename = "parcels")]
        pub deliveries: Vec<ShowDelivery>,
    }

    /// An envelope, and the external agent to deliver it to.
    #[schemars(rename = "Parcel")]
    pub struct Delivery {
        /// The number of the line that the envelope carries.
        pub line: u64,
        pub envelope: Value,
        #[serde(rename = "outsider")]
        pub recipient: ExternalAgent,
        /// The W3C `traceparent` to send with it.
        pub trace: Option<String>,
    }
}
