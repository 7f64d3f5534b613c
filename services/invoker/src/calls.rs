//! The steps of one call: `tools` approves it, the tool runs, and `tools` records the result.

use chrono::{TimeDelta, Utc};
use crewbus_http::outgoing::OutgoingClient;
use crewbus_nats::Client;
use crewbus_protocol::{
    Code, Refusal,
    invoker::{Finish, Invoke, Invoked},
    tools::{Begin, BeginReply, Call, End, Failure, Pattern, ShowOpenCall, Tool, redact_for_ledger},
};
use serde_json::Value;

use crate::{
    http::call_api,
    validate::{validate_input, validate_output},
};

/// A repeat that comes this soon after the call ended gets no reply. The first copy's reply is probably on its way, and
/// only that has the whole output.
const FIRST_REPLY_WINDOW: TimeDelta = TimeDelta::seconds(1);

/// Calls an API tool, or hands any other tool back to the caller. Returns `None` for a repeated request whose first copy
/// will be answered.
pub async fn invoke(
    call_id: String,
    request: Invoke,
    bus: &Client,
    http: &OutgoingClient,
) -> Result<Option<Invoked>, Refusal> {
    let Invoke { tool: wanted, input, client } = request;
    let begin = Begin { call_id: call_id.clone(), tool: wanted, input: redact_for_ledger(&input), client };
    let BeginReply { call, tool, is_repeat, warning } = bus.call(&begin).await?;

    // A repeat must not call an API again. It may hand a tool back again, as long as that call has not ended.
    let has_ended = call.latency_ms.is_some();
    if is_repeat && (tool.pattern == Pattern::Api || has_ended) {
        return reply_from_record(call);
    }

    let result = match validate_input(&tool, &input) {
        Err(failure) => Err(failure),
        Ok(()) if tool.pattern == Pattern::Api => call_api(http, &tool, input).await,
        Ok(()) => {
            let invoked = to_reply(call, Value::Null)?;
            return Ok(Some(Invoked { run: Some(tool), warning, ..invoked }));
        }
    };
    let invoked = record_result(call_id, &tool, result, bus).await?;
    Ok(Some(Invoked { warning, ..invoked }))
}

/// Records the result of a tool that the caller has run itself.
pub async fn finish(request: Finish, bus: &Client) -> Result<Invoked, Refusal> {
    let Finish { call_id, output, error } = request;
    let tool = bus.call(&ShowOpenCall { call_id: call_id.clone() }).await?.tool;
    if tool.pattern == Pattern::Api {
        return Err(Code::Forbidden.because("the bus makes this call itself, and records how it ends"));
    }

    let result = match error {
        Some(reported) => Err(match_error_contract(&tool, reported)),
        None => Ok(output),
    };
    record_result(call_id, &tool, result, bus).await
}

/// The tool's error contract, and not the caller, decides which codes there are and which of them are retryable.
fn match_error_contract(tool: &Tool, reported: Failure) -> Failure {
    let Failure { code, message, .. } = reported;
    match tool.error_contract.iter().find(|declared| declared.code.as_str().eq_ignore_ascii_case(&code)) {
        Some(declared) => Failure { retryable: declared.retryable, ..Failure::new(declared.code.as_str(), message) },
        None => Failure::new("undeclared", format!("{code}: {message}")),
    }
}

/// Checks the output, has `tools` record a redacted copy of the result, and makes the reply from the full one.
async fn record_result(
    call_id: String,
    tool: &Tool,
    result: Result<Value, Failure>,
    bus: &Client,
) -> Result<Invoked, Refusal> {
    let result = result.and_then(|output| {
        validate_output(tool, &output)?;
        Ok(output)
    });
    let end = match &result {
        Ok(output) => End { call_id, output: Some(redact_for_ledger(output)), error: None },
        Err(failure) => End { call_id, output: None, error: Some(failure.clone()) },
    };

    let recorded = bus.call(&end).await?.call;
    to_reply(recorded, result.unwrap_or_default())
}

/// Answers a repeated request from the ledger's copy of the call, unless the first copy may still be answered.
fn reply_from_record(call: Call) -> Result<Option<Invoked>, Refusal> {
    let Some(latency_ms) = call.latency_ms else { return Ok(None) };
    let ended_at = call.began_at + TimeDelta::milliseconds(latency_ms as i64);
    if (Utc::now() - ended_at).abs() < FIRST_REPLY_WINDOW {
        return Ok(None);
    }

    let output = call.output.clone().unwrap_or_default();
    let invoked = to_reply(call, output)?;
    Ok(Some(Invoked { from_record: true, ..invoked }))
}

/// The reply for a call, which is a refusal if the call has failed.
fn to_reply(call: Call, output: Value) -> Result<Invoked, Refusal> {
    let tool = format!("{}@{}", call.tool_id, call.version);
    let Some(failure) = call.error else {
        return Ok(Invoked { call_id: call.call_id, tool, output, run: None, from_record: false, warning: None });
    };

    let code = if failure.code == Failure::INVALID_INPUT { Code::Invalid } else { Code::ToolFailed };
    let refusal = code
        .because(format!("{tool} failed with {}: {}", failure.code, failure.message))
        .with_detail("error_code", failure.code)
        .with_detail("retryable", failure.retryable)
        .with_detail("call_id", call.call_id);
    Err(refusal)
}
