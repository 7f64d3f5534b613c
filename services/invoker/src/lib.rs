//! Makes agents' tool calls. It holds the credentials and checks the schemas; the tools service says what may be called.
//!
//! It is apart from that service because a leader's requests and replies are stored, and these may hold secrets.

mod http;

use std::path::PathBuf;

use anyhow::Result;
use chrono::{TimeDelta, Utc};
use crewbus_nats::{Client, ServiceConnections, serve_stateless};
use crewbus_protocol::{
    Code, Refusal, ServiceName, Workspace,
    error::success_reply,
    invoker::{Finish, Invoke, Invoked, Request},
    limits::Quotas,
    schema,
    service_message::Caller,
    tools::{
        Begin, BeginReply, Call, End, Failure, Pattern, ShowOpenCall, Tool, compile_user_schema, redact_for_ledger,
    },
    verb::ParsedRequest,
};
use serde_json::Value;

use crate::http::Http;

/// A repeat that comes this soon after the end is left to the first copy, which has the whole output.
const REPLYING: TimeDelta = TimeDelta::seconds(1);

type Answer = Result<Option<Invoked>, Refusal>;

/// Answers `cmd.invoker.*` until it is dropped. Each credential is a file in `credentials`.
pub async fn serve(
    links: ServiceConnections,
    workspace: Workspace,
    quotas: Quotas,
    credentials: PathBuf,
) -> Result<()> {
    let (own, http) = (&links.service_client(&workspace, ServiceName::Invoker).await?, &Http::new(credentials));
    let answer = |caller: Caller, parsed: ParsedRequest<Request>| async move {
        let (call_id, bus) = own.forward_for(caller, parsed.request_id)?;
        let invoked = match parsed.request {
            Request::Invoke(invoke) => call(call_id, invoke, &bus, http).await?,
            Request::Finish(result) => finish(result, &bus).await?,
        };
        Ok(invoked.as_ref().map(success_reply))
    };
    serve_stateless(&links, &workspace, ServiceName::Invoker, &quotas, answer).await
}

fn check(field: &str, schema: &Value, value: &Value) -> Result<(), String> {
    let checked = compile_user_schema(field, schema).and_then(|validator| schema::validate(&validator, value));
    // The refusal may quote the value. The copy that has no secrets usually fails in the same way.
    let hidden = || schema::validate(&compile_user_schema(field, schema).ok()?, &redact_for_ledger(value)).err();
    checked.map_err(|refusal| match hidden().filter(|other| other.details == refusal.details) {
        Some(other) => {
            format!("the {field} does not fit its schema: {}", other.message.replace("the verb's", "the tool's"))
        }
        None => format!("the {field} does not fit its schema at {}", refusal.details["field"]),
    })
}

fn outcome(call: Call, output: Value) -> Result<Invoked, Refusal> {
    let tool = format!("{}@{}", call.tool_id, call.version);
    let Some(Failure { code, message, retryable }) = call.error else {
        return Ok(Invoked { call_id: call.call_id, tool, output, run: None, from_record: false, warning: None });
    };
    let kind = if code == Failure::INVALID_INPUT { Code::Invalid } else { Code::ToolFailed };
    let refusal = kind.because(format!("{tool} failed with {code}: {message}"));
    Err(refusal
        .with_detail("error_code", code)
        .with_detail("retryable", retryable)
        .with_detail("call_id", call.call_id))
}

async fn end(call_id: String, tool: &Tool, result: Result<Value, Failure>, bus: &Client) -> Result<Invoked, Refusal> {
    let result = result.and_then(|output| match check("output", &tool.output_schema, &output) {
        Ok(()) => Ok(output),
        Err(why) => Err(Failure::new("invalid_output", why)),
    });
    let (output, error) = (result.as_ref().ok().map(redact_for_ledger), result.as_ref().err().cloned());
    outcome(bus.call(&End { call_id, output, error }).await?.call, result.unwrap_or_default())
}

fn from_record(call: Call) -> Answer {
    let ended_at = call.latency_ms.map(|ms| call.began_at + TimeDelta::milliseconds(ms as i64));
    if ended_at.is_none_or(|at| (Utc::now() - at).abs() < REPLYING) {
        return Ok(None);
    }
    let output = call.output.clone().unwrap_or_default();
    outcome(call, output).map(|invoked| Some(Invoked { from_record: true, ..invoked }))
}

async fn call(call_id: String, Invoke { tool, input, client }: Invoke, bus: &Client, http: &Http) -> Answer {
    let begin = Begin { call_id: call_id.clone(), tool, input: redact_for_ledger(&input), client };
    let BeginReply { call, tool, is_repeat, warning } = bus.call(&begin).await?;
    if is_repeat && (tool.pattern == Pattern::Api || call.latency_ms.is_some()) {
        return from_record(call);
    }
    let result = match check("input", &tool.input_schema, &input) {
        Err(why) => Err(Failure::new(Failure::INVALID_INPUT, why)),
        Ok(()) if tool.pattern == Pattern::Api => http.request(&tool, input).await,
        Ok(()) => return Ok(Some(Invoked { run: Some(tool), warning, ..outcome(call, Value::Null)? })),
    };
    Ok(Some(Invoked { warning, ..end(call_id, &tool, result, bus).await? }))
}

async fn finish(Finish { call_id, output, error }: Finish, bus: &Client) -> Answer {
    let BeginReply { tool, .. } = bus.call(&ShowOpenCall { call_id: call_id.clone() }).await?;
    if tool.pattern == Pattern::Api {
        return Err(Code::Forbidden.because("the bus makes this call itself, and records how it ends"));
    }
    let declared = |Failure { code, message, .. }| match tool
        .error_contract
        .iter()
        .find(|own| own.code.as_str().eq_ignore_ascii_case(&code))
    {
        Some(own) => Failure { retryable: own.retryable, ..Failure::new(own.code.as_str(), message) },
        None => Failure::new("undeclared", format!("{code}: {message}")),
    };
    end(call_id, &tool, error.map(declared).map_or(Ok(output), Err), bus).await.map(Some)
}
