//! The run of an agent that calls over HTTP. The gateway sends heartbeats and renewals in the agent's place.

use std::time::Duration;

use crewbus_nats::{Client, Run};
use crewbus_protocol::{Code, Refusal, status};
use serde_json::json;

/// The heartbeat interval that the bus is told to expect. It is far longer than the real one, so that an idle client
/// loses nothing when the gateway restarts.
const DECLARED_HEARTBEAT_INTERVAL: Duration = Duration::from_secs(240);
/// Marks the runs that a gateway began, which any other gateway may continue.
const GATEWAY_CAPABILITY: &str = "mcp-over-http";

pub struct AgentRun {
    run: Run,
    /// If false, another process such as a worker began the run. That process sends its heartbeats and ends it.
    is_gateway_run: bool,
}

impl AgentRun {
    /// Joins the agent's current run, or begins one. A caller that may only read, such as an observer, gets `None`.
    pub async fn join_if_allowed(client: &Client) -> Result<Option<Self>, Refusal> {
        match Self::join_or_begin(client).await {
            Ok(run) => Ok(Some(run)),
            Err(refusal) if refusal.code == Code::Forbidden => Ok(None),
            Err(refusal) => Err(refusal),
        }
    }

    async fn join_or_begin(client: &Client) -> Result<Self, Refusal> {
        let agent = match client.call(&status::Show { agent_id: client.me().to_string() }).await {
            Ok(reply) => Some(reply.agent),
            Err(refusal) if refusal.code == Code::UnknownAgent => None,
            Err(refusal) => return Err(refusal),
        };
        if let Some(agent) = agent
            && agent.is_present()
            && !agent.is_inferred()
        {
            let is_gateway_run = agent.capabilities.iter().any(|capability| capability == GATEWAY_CAPABILITY);
            return Ok(Self { run: Run::resume(client.clone(), agent.run), is_gateway_run });
        }

        let run = Run::new(client.clone());
        run.begin(DECLARED_HEARTBEAT_INTERVAL, &[GATEWAY_CAPABILITY]).await?;
        Ok(Self { run, is_gateway_run: true })
    }

    /// Renews what the agent holds, and sends a heartbeat if the run is a gateway's. Returns the run to use next.
    pub async fn renew(self, client: &Client) -> Option<Self> {
        if let Err(refusal) = self.run.renew_all().await {
            tracing::debug!("the claims and leases of {} were not renewed: {refusal}", client.me());
        }

        // Another process's run may have ended since the last renewal, and so may a run whose heartbeat is refused.
        let may_have_ended = !self.is_gateway_run || self.send_heartbeat().await.is_err_and(is_permanent);
        if !may_have_ended {
            return Some(self);
        }
        match Self::join_if_allowed(client).await {
            Ok(current) => current,
            Err(refusal) => {
                tracing::debug!("the current run of {} could not be joined: {refusal}", client.me());
                Some(self)
            }
        }
    }

    async fn send_heartbeat(&self) -> Result<(), Refusal> {
        self.run.heartbeat(json!({ "lifecycle": "online" })).await
    }

    /// Ends the run if it is a gateway's, which frees all that it holds.
    pub async fn leave(&self) {
        if self.is_gateway_run
            && let Err(refusal) = self.run.end().await
        {
            tracing::debug!("the run of {} is left to time out: {refusal}", self.run.client.me());
        }
    }
}

fn is_permanent(refusal: Refusal) -> bool {
    !refusal.code.is_transient()
}
