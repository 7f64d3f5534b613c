//! The tools for leases, mail and the Chief.

use std::time::Duration;

use crewbus_nats::Client;
use crewbus_protocol::{
    Code, Name, Priority, TaskId,
    escalation::{AwaitDecision, Choice, EscalationState, EscalationToChiefAgentic, EscalationType, Situation},
    lease,
    mail::{EngSystemMessage, MessageType, Payload},
    resource::summarize_resources,
};
use serde_json::json;
use uuid::Uuid;

use super::{Answer, arguments, wait};
use crate::{Caller, letters::Letters};

arguments! {
    /// Your name, tasks, leases, mail and questions.
    pub struct Brief {}

    /// Reserve paths, globs or e.g. port:8080, all or none.
    pub struct Acquire {
        resources: Vec<String>,
        wait_seconds: Option<u64>,
    }

    /// End your leases.
    pub struct Release {
        resources: Vec<String>,
    }

    /// Message an agent, or `crew` for everyone.
    pub struct Send {
        #[schemars(with = "String")]
        to: Name,
        text: String,
        #[serde(default)]
        urgent: bool,
    }

    /// Read unread mail.
    pub struct Inbox {
        wait_seconds: Option<u64>,
    }

    /// Ask the Chief (the user) what only a person can decide. The answer comes as mail, or from `decision`.
    pub struct Escalate {
        summary: String,
        impact: String,
        /// Two or more
        options: Vec<Offered>,
        recommendation: Option<String>,
        /// Your task that must wait; stop work on it
        #[schemars(with = "Option<String>")]
        task_id: Option<TaskId>,
        #[serde(rename = "type")]
        kind: Option<EscalationType>,
        wait_seconds: Option<u64>,
    }

    pub struct Offered {
        label: String,
        description: String,
        #[serde(default)]
        tradeoff: String,
    }

    /// Wait up to 45 s for the Chief's answer. "not decided" is never a yes.
    pub struct Decision {
        id: String,
        wait_seconds: Option<u64>,
    }
}

impl Brief {
    pub async fn run(self, Caller { client, .. }: &Caller) -> Answer {
        Ok(json!({ "text": crate::brief(client).await? }))
    }
}

impl Acquire {
    pub async fn run(self, Caller { client, checkout, ttl }: &Caller) -> Answer {
        let (resources, ttl_ms) = (checkout.resources(&self.resources)?, Some(ttl.as_millis() as u64));
        let lease =
            client.wait(&lease::Acquire { resources, ttl_ms, shared: false }, wait(self.wait_seconds)).await?.lease;
        Ok(json!({ "leased": summarize_resources(&lease.resources), "fence": lease.fence }))
    }
}

impl Release {
    pub async fn run(self, Caller { client, checkout, .. }: &Caller) -> Answer {
        let (named, holder, mut released) =
            (checkout.resources(&self.resources)?, Some(client.me().clone()), Vec::new());
        let own =
            client.list_all(|cursor| lease::List { resources: named.clone(), holder: holder.clone(), cursor }).await?;
        for lease::Lease { mut resources, fence, place, .. } in own {
            resources.retain(|held| named.iter().any(|name| name.covers(held)));
            match place {
                _ if resources.is_empty() => continue,
                Some(_) => client.call(&lease::LeaveUnmerged { fence }).await?,
                None => client.call(&lease::Release { resources: resources.clone(), fence }).await?,
            };
            released.extend(resources);
        }
        if released.is_empty() {
            return Err(Code::StaleFence.because("you have no lease on just these; `brief` lists yours"));
        }
        Ok(json!({ "released": summarize_resources(&released) }))
    }
}

impl Send {
    pub async fn run(self, Caller { client, .. }: &Caller) -> Answer {
        let (id, now, payload) = (Uuid::new_v4(), chrono::Utc::now(), Payload::with_summary(self.text, json!({})));
        let message = EngSystemMessage::new(id, now, client.me().clone(), self.to, MessageType::StatusUpdate, payload);
        client.call(&EngSystemMessage { priority: self.urgent.then_some(Priority::High), ..message }).await?;
        Ok(json!({ "message_id": id }))
    }
}

impl Inbox {
    pub async fn run(self, Caller { client, .. }: &Caller) -> Answer {
        let unread = client.wait(&Letters::inbox(client).await?, wait(self.wait_seconds)).await?.messages;
        let Some(letters) = Letters::of(unread) else { return Ok(json!({ "text": "No unread messages." })) };
        // If this fails they are shown again, which is better than not at all.
        _ = letters.acknowledge(&client.clone().with_timeout(Duration::from_secs(2))).await;
        Ok(json!({ "text": letters.text }))
    }
}

async fn await_decision(id: String, seconds: Option<u64>, client: &Client) -> Answer {
    match client.wait(&AwaitDecision { id: id.clone() }, wait(seconds)).await {
        Ok(reply) => Ok(json!({ "id": id, "state": "decided", "decision": reply.escalation.decision })),
        Err(refusal) if refusal.code == Code::Undecided && refusal.details["state"] == json!(EscalationState::Open) => {
            let next = "This is not a yes. Do other work, or call `decision` with this id.";
            Ok(json!({ "id": id, "state": "not decided", "next": next }))
        }
        Err(refusal) => Err(refusal.with_detail("id", id)),
    }
}

impl Escalate {
    pub async fn run(self, Caller { client, .. }: &Caller) -> Answer {
        let Self { summary, impact, recommendation, task_id, .. } = self;
        let options =
            self.options.into_iter().map(|option| Choice::new(&option.label, option.description, &option.tradeoff));
        let (id, kind) = (Uuid::new_v4(), self.kind.unwrap_or(EscalationType::ScopeChange));
        let situation = Situation { summary, impact, ..Situation::default() };
        let question = EscalationToChiefAgentic::new(
            id,
            chrono::Utc::now(),
            client.me().clone(),
            kind,
            situation,
            options.collect(),
        );
        client.call(&EscalationToChiefAgentic { recommendation, task_id, ..question }).await?;
        await_decision(id.to_string(), self.wait_seconds, client).await
    }
}

impl Decision {
    pub async fn run(self, Caller { client, .. }: &Caller) -> Answer {
        await_decision(self.id, self.wait_seconds.or(Some(u64::MAX)), client).await
    }
}
