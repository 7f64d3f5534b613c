//! Records that a call has begun, and how it ended. Only the `invoker` service sends these requests.

use std::time::Duration;

use chrono::TimeDelta;
use crewbus_protocol::{
    Code, Refusal, ServiceName,
    service_message::ServiceMessage,
    tools::{Begin, BeginReply, Call, CallReply, End, Event, Failure, Pattern, Tool},
    usage::{Channel, Sample, TokenUsage},
};
use crewbus_replica::{Context, Outcome, RateLimiter, Reply};

use crate::{
    admit::Admission,
    state::{Catalog, call_key},
};

/// A call's id is recognised as a repeat for this long after the call began, as is the id of any request.
const REPEAT_WINDOW: TimeDelta = TimeDelta::minutes(10);
/// How long after an API tool's own timeout its call is recorded as lost.
const API_TIMEOUT_MARGIN: TimeDelta = TimeDelta::seconds(10);
/// How long an agent has to report the result of a tool that it runs itself.
const AGENT_RUN_TIMEOUT: TimeDelta = TimeDelta::hours(1);

/// An agent may run this far ahead of its quota of ledger bytes.
const LEDGER_QUOTA_BURST: Duration = Duration::from_secs(3_600);
/// With the next two, an estimate of the ledger space that a call takes. Its events and replies each have a copy of it.
const LEDGER_BYTES_PER_CALL: usize = 1_000;
const LEDGER_COPIES_OF_INPUT: usize = 3;
const LEDGER_COPIES_OF_OUTPUT: usize = 2;

impl Catalog {
    pub(crate) fn begin_call(&self, request: &Begin, cx: &mut Context<Self>) -> Result<Outcome<Self>, Refusal> {
        require_invoker(cx)?;

        if let Some(earlier) = self.find_callers_call(&request.call_id, cx)?
            && (!has_ended(&earlier) || cx.now.wall - earlier.began_at < REPEAT_WINDOW)
        {
            if earlier.tool_id.as_str() != request.tool.id() || earlier.input != request.input {
                return Err(Refusal::invalid("request_id", "another call has this id; make a new one"));
            }
            return self.repeat_reply(earlier).into();
        }

        // A refused call is recorded too, so the quota comes first.
        spend_ledger_quota(LEDGER_BYTES_PER_CALL + LEDGER_COPIES_OF_INPUT * request.input.to_string().len(), cx)?;
        match self.admit(&request.tool, request.client.as_ref(), cx) {
            Ok(admission) => record_begun(request, admission, cx).into(),
            Err(refusal) => record_refused(request, refusal, cx).into(),
        }
    }

    pub(crate) fn show_call(&self, call_id: &str, cx: &Context<Self>) -> Result<Outcome<Self>, Refusal> {
        require_invoker(cx)?;
        let call = self.callers_call(call_id, cx)?;
        self.repeat_reply(call).into()
    }

    /// Records a call's result. Only the first result counts.
    pub(crate) fn end_call(&self, request: &End, cx: &mut Context<Self>) -> Result<Outcome<Self>, Refusal> {
        require_invoker(cx)?;
        let mut call = self.callers_call(&request.call_id, cx)?;

        if !has_ended(&call) {
            let output_bytes = request.output.as_ref().map_or(0, |output| output.to_string().len());
            // The call has been made, so its result is recorded even if the agent is over its quota.
            _ = spend_ledger_quota(LEDGER_COPIES_OF_OUTPUT * output_bytes, cx);

            call.output = request.output.clone();
            call.error = request.error.clone();
            self.record_ended(&mut call, cx);
        }
        Reply::success(&CallReply { call }).into()
    }

    /// Ends an open call whose time has run out.
    pub(crate) fn record_lost_call(&self, call_id: &str, cx: &mut Context<Self>) {
        let mut call = self.open_calls[call_id].call.clone();
        call.error = Some(Failure::new("lost", "nobody reported how it ended, so it may or may not have acted"));
        self.record_ended(&mut call, cx);
    }

    /// Sets the call's latency, charges for it, and records it. A call that never reached its tool costs nothing.
    fn record_ended(&self, call: &mut Call, cx: &mut Context<Self>) {
        call.latency_ms = Some((cx.now.wall - call.began_at).num_milliseconds().max(0) as u64);
        let agent = &call.agent_id;

        let tool = self.tool_of(call);
        if tool.cost_usd.is_some_and(|cost| cost > 0.0) && call.error.as_ref().is_none_or(Failure::may_have_acted) {
            let sample = Sample {
                usage: TokenUsage { cost_usd: tool.cost_usd, ..TokenUsage::default() },
                kind: format!("tool:{}", tool.tool_id).parse().ok(),
                ..Sample::default()
            };
            let usage =
                ServiceMessage::UsageReported { agent: agent.clone(), channel: Channel::Bus, samples: vec![sample] };
            cx.send_message(ServiceName::Usage, usage);
        }
        cx.record_private(agent, vec![agent.clone()], Event::ToolCalled { call: Box::new(call.clone()) });
    }

    /// The caller's call with this id, whether or not it has ended.
    fn find_callers_call(&self, call_id: &str, cx: &Context<Self>) -> Result<Option<Call>, Refusal> {
        let call = match self.open_calls.get(call_id) {
            Some(open) => Some(open.call.clone()),
            None => cx.archive.get(&call_key(call_id))?,
        };
        Ok(call.filter(|call| call.agent_id == *cx.caller_name()))
    }

    fn callers_call(&self, call_id: &str, cx: &Context<Self>) -> Result<Call, Refusal> {
        let call = self.find_callers_call(call_id, cx)?;
        call.ok_or_else(|| Code::NotFound.because(format!("you have begun no call {call_id:?}")))
    }

    fn tool_of(&self, call: &Call) -> &Tool {
        let entry = &self.tools[call.tool_id.as_str()];
        &entry.version(call.version.as_str()).expect("no version is ever removed").tool
    }

    /// The reply about a call that an earlier request has begun.
    fn repeat_reply(&self, call: Call) -> Reply<Self> {
        let tool = self.tool_of(&call).clone();
        Reply::success(&BeginReply { call, tool, is_repeat: true, warning: None })
    }
}

fn require_invoker(cx: &Context<Catalog>) -> Result<(), Refusal> {
    if cx.caller.acted_by == Some(ServiceName::Invoker.sender_name()) {
        return Ok(());
    }
    Err(Code::Forbidden.because("only the invoker sends this; use `cmd.invoker.call`"))
}

fn has_ended(call: &Call) -> bool {
    call.latency_ms.is_some()
}

/// Counts bytes that are about to be stored against the caller's quota, or refuses them if that is used up.
fn spend_ledger_quota(bytes: usize, cx: &mut Context<Catalog>) -> Result<(), Refusal> {
    let new_limiter = || RateLimiter::new(cx.quotas.ledger_bytes_per_second, LEDGER_QUOTA_BURST);
    let limiter = cx.memory.get_or_insert_with(new_limiter);
    limiter.check(&cx.caller.name, "bytes of ledger", cx.now.monotonic)?;
    limiter.spend(&cx.caller.name, bytes as u64, cx.now.monotonic);
    Ok(())
}

fn record_begun(request: &Begin, admission: Admission, cx: &mut Context<Catalog>) -> Reply<Catalog> {
    let Admission { tool, warning } = admission;
    let agent = cx.caller_name().clone();
    let call = Call {
        call_id: request.call_id.clone(),
        tool_id: tool.tool_id.clone(),
        version: tool.version.clone(),
        agent_id: agent.clone(),
        runtime: cx.crew.rights(&agent).runtime.as_ref().or(request.client.as_ref()).cloned(),
        input: request.input.clone(),
        began_at: cx.now.wall,
        output: None,
        error: None,
        latency_ms: None,
    };

    let timeout = if tool.pattern == Pattern::Api {
        TimeDelta::milliseconds(tool.timeout_ms() as i64) + API_TIMEOUT_MARGIN
    } else {
        AGENT_RUN_TIMEOUT
    };
    let event = Event::ToolCallBegan { call: Box::new(call.clone()), ends_by: cx.now.wall + timeout };
    cx.record_private(&agent, Vec::new(), event);
    Reply::success(&BeginReply { call, tool: tool.clone(), is_repeat: false, warning })
}

fn record_refused(request: &Begin, refusal: Refusal, cx: &mut Context<Catalog>) -> Reply<Catalog> {
    let agent = cx.caller_name().clone();
    let event = Event::ToolRefused { tool: request.tool.clone(), code: refusal.code, reason: refusal.message.clone() };
    cx.record_private(&agent, vec![agent.clone()], event);
    Reply::refusal(refusal)
}
