//! Delivers one envelope to an external agent, and reports its reply to the `ofp` service.

use std::time::Duration;

use crewbus_http::outgoing::OutgoingClient;
use crewbus_nats::Client;
use crewbus_protocol::{
    Refusal, format_duration,
    ofp::{Delivery, ReportDelivery, ShowDelivery},
};
use serde_json::Value;
use tokio::time::timeout;

use crate::{agent_client, envelope};

/// Delivers the oldest envelope that waits for one agent in one conversation.
///
/// It returns an error only if a call to the bus fails. A failure of the agent is reported to the service.
pub async fn deliver_next(target: &ShowDelivery, client: &Client, http: &OutgoingClient) -> Result<(), Refusal> {
    let delivery = client.call(target).await?;

    let mut report = ReportDelivery {
        id: target.id.clone(),
        name: target.name.clone(),
        line: delivery.line,
        reply: None,
        problem: None,
    };
    match call_agent(&delivery, http).await {
        Ok(reply) => report.reply = reply,
        Err(problem) => report.problem = Some(problem),
    }
    send_report(report, client).await
}

/// Returns the agent's reply, if it has one. An error is the `reason` with which the agent is to be uninvited.
async fn call_agent(delivery: &Delivery, http: &OutgoingClient) -> Result<Option<Value>, String> {
    let agent = &delivery.recipient;
    let time_limit = Duration::from_millis(agent.timeout_ms);
    let call = agent_client::post_envelope(http, &agent.address, &delivery.envelope, delivery.trace.as_deref());
    // A reason in Open Floor begins with a token, such as `@error`.
    match timeout(time_limit, call).await {
        Ok(result) => result.map_err(|error| format!("@error it {error}")),
        Err(_elapsed) => Err(format!("@timedOut it took over {}", format_duration(time_limit))),
    }
}

/// If the bus will never accept the agent's reply, that is reported as the agent's failure. Otherwise the same envelope
/// would be delivered for ever.
async fn send_report(report: ReportDelivery, client: &Client) -> Result<(), Refusal> {
    let Err(refusal) = client.call(&report).await else { return Ok(()) };
    if refusal.code.is_transient() || report.reply.is_none() {
        return Err(refusal);
    }

    let problem = envelope::invalid_reply_reason(&refusal);
    client.call(&ReportDelivery { reply: None, problem: Some(problem), ..report }).await?;
    Ok(())
}
