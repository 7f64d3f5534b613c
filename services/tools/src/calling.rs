//! Admitting a call, and recording how it ended.

use std::time::Duration;

use chrono::TimeDelta;
use crewbus_protocol::{
    Code, Label, Refusal, Role, ServiceName, Timestamp,
    definition::Permission,
    format_duration,
    service_message::ServiceMessage,
    tools::{Begin, BeginReply, Call, CallReply, End, Event, Failure, Pattern, RateLimit, Tool, ToolRef, ToolStatus},
    usage::{Channel, Sample, TokenUsage},
};
use crewbus_replica::{RateLimiter, Reply};

use crate::{
    Catalog, Cx, Decided,
    catalog::{Entry, call_key, granted, not_granted},
};

/// As for any request's id.
const REMEMBERED: TimeDelta = TimeDelta::minutes(10);
/// Beyond an API tool's own time-out, and for a call that the agent runs itself.
const GRACE: TimeDelta = TimeDelta::seconds(10);
const HANDED_BACK: TimeDelta = TimeDelta::hours(1);

fn from_invoker(cx: &Cx) -> Result<(), Refusal> {
    match cx.caller.acted_by == Some(ServiceName::Invoker.sender_name()) {
        true => Ok(()),
        false => Err(Code::Forbidden.because("only the invoker sends this; use `cmd.invoker.call`")),
    }
}

fn check_rights(tool: &Tool, client: Option<&Label>, cx: &Cx) -> Result<(), Refusal> {
    let (id, me) = (&tool.tool_id, cx.caller_name());
    if tool.pattern == Pattern::Api {
        cx.require_permission(Permission::CallExternalTools, &format!("call {id}"))?;
    }
    if tool.cost_usd > Some(0.0) {
        cx.require_permission(Permission::Spend, &format!("pay for {id}"))?;
    }
    let (autonomy, tier) = (cx.crew.autonomy(me), tool.tier);
    if !autonomy.allows_tier(tier) {
        return Err(Code::Forbidden
            .because(format!("{id} is {tier}, and the autonomy of {me} is {autonomy}"))
            .with_detail("tier", tier));
    }
    let (needed, own, how) = match tool.pattern {
        Pattern::Api => return Ok(()),
        Pattern::Library => (&tool.language, client, "is a library, which only a client in that language can call"),
        Pattern::RuntimeNative => (
            &tool.runtime,
            cx.crew.rights(me).runtime.as_ref(),
            "is native to it, and the agent's definition names another",
        ),
    };
    match needed.as_ref().filter(|needed| own != Some(needed)) {
        Some(needed) => Err(Code::Forbidden
            .because(format!("{id} needs the runtime {needed}: it {how}"))
            .with_detail("runtime", needed)),
        None => Ok(()),
    }
}

fn check_rate(entry: &Entry, tool: &Tool, now: Timestamp) -> Result<(), Refusal> {
    let Some(RateLimit { calls, per_ms }) = tool.rate_limit else { return Ok(()) };
    let oldest = entry.recent.len().checked_sub(calls).map(|at| entry.recent[at]);
    let wait = oldest.and_then(|oldest| (oldest + TimeDelta::milliseconds(per_ms.into()) - now).to_std().ok());
    let Some(wait) = wait.filter(|wait| !wait.is_zero()) else { return Ok(()) };
    let period = format_duration(std::time::Duration::from_millis(per_ms.into()));
    let message = format!("{} takes {calls} calls in {period}; try again in {}", tool.tool_id, format_duration(wait));
    Err(Code::RateLimited.because(message).with_detail("retry_after_ms", wait.as_millis() as u64))
}

/// Counts what is about to be stored of the caller's against its quota.
fn spend(bytes: usize, cx: Cx) -> Result<(), Refusal> {
    let (me, now, rate) = (cx.caller_name().clone(), cx.now.monotonic, cx.quotas.ledger_bytes_per_second);
    let allowances = cx.memory.get_or_insert_with(|| RateLimiter::new(rate, Duration::from_secs(3_600)));
    let has_room = allowances.check(&me, "bytes of ledger", now);
    has_room.map(|()| allowances.spend(&me, bytes as u64, now))
}

impl Catalog {
    /// The tool, and a warning if it is deprecated.
    fn admit(&self, wanted: &ToolRef, client: Option<&Label>, cx: &Cx) -> Result<(&Tool, Option<String>), Refusal> {
        cx.require_may_start()?;
        let allows = |own: &ToolRef| own.version().zip(wanted.version()).is_none_or(|(own, wanted)| own == wanted);
        if !cx.caller_has_role(Role::Chief) && !granted(wanted.id(), cx).any(allows) {
            return Err(not_granted(wanted, cx));
        }
        let (entry, version) = self.resolve(wanted, cx)?;
        let ((status, end), tool) = (entry.status(version, cx.now.wall), &version.tool);
        if let (ToolStatus::Retired, Some((replacement, _))) = (status, &end) {
            return Err(Code::NotFound
                .because(format!("{} is retired; use {replacement}", tool.reference()))
                .with_detail("replaced_by", replacement));
        }
        check_rights(tool, client, cx)?;
        check_rate(entry, tool, cx.now.wall)?;
        Ok((tool, end.map(|(by, at)| format!("{} retires on {}; move to {by}", tool.reference(), at.date_naive()))))
    }

    /// The caller's call, whether or not it has ended.
    fn find_call(&self, call_id: &str, cx: &Cx) -> Result<Option<Call>, Refusal> {
        let open = self.open.get(call_id).map(|(call, _)| call.clone());
        let call = open.map_or_else(|| cx.archive.get(&call_key(call_id)), |call| Ok(Some(call)))?;
        Ok(call.filter(|call| call.agent_id == *cx.caller_name()))
    }

    fn own_call(&self, call_id: &str, cx: &Cx) -> Result<Call, Refusal> {
        from_invoker(cx)?;
        self.find_call(call_id, cx)?
            .ok_or_else(|| Code::NotFound.because(format!("you have begun no call {call_id:?}")))
    }

    fn tool_of(&self, call: &Call) -> &Tool {
        &self.tools[call.tool_id.as_str()].version(call.version.as_str()).expect("versions are kept").tool
    }

    fn repeat(&self, call: Call) -> Decided {
        Reply::success(&BeginReply { tool: self.tool_of(&call).clone(), call, is_repeat: true, warning: None }).into()
    }

    pub(crate) fn show_open(&self, call_id: &str, cx: &Cx) -> Decided {
        self.repeat(self.own_call(call_id, cx)?)
    }

    pub(crate) fn begin(&self, Begin { call_id, tool: wanted, input, client }: &Begin, cx: Cx) -> Decided {
        from_invoker(&cx)?;
        let is_remembered = |call: &Call| call.latency_ms.is_none() || cx.now.wall - call.began_at < REMEMBERED;
        match self.find_call(call_id, &cx)?.filter(is_remembered) {
            Some(call) if call.tool_id.as_str() == wanted.id() && call.input == *input => return self.repeat(call),
            Some(_) => return Err(Refusal::invalid("request_id", "another call has this id; make a new one")),
            None => spend(1_000 + 3 * input.to_string().len(), cx)?,
        }
        let me = cx.caller_name().clone();
        let (tool, warning) = match self.admit(wanted, client.as_ref(), &cx) {
            Ok(admitted) => admitted,
            Err(refusal) => {
                let event =
                    Event::ToolRefused { tool: wanted.clone(), code: refusal.code, reason: refusal.message.clone() };
                cx.record_private(&me, vec![me.clone()], event);
                return Reply::refusal(refusal).into();
            }
        };
        let call = Call {
            call_id: call_id.clone(),
            tool_id: tool.tool_id.clone(),
            version: tool.version.clone(),
            agent_id: me.clone(),
            runtime: cx.crew.rights(&me).runtime.clone().or(client.clone()),
            input: input.clone(),
            began_at: cx.now.wall,
            output: None,
            error: None,
            latency_ms: None,
        };
        let patience = if tool.pattern == Pattern::Api {
            TimeDelta::milliseconds(tool.timeout_ms() as i64) + GRACE
        } else {
            HANDED_BACK
        };
        cx.record_private(
            &me,
            Vec::new(),
            Event::ToolCallBegan { call: Box::new(call.clone()), ends_by: cx.now.wall + patience },
        );
        Reply::success(&BeginReply { call, tool: tool.clone(), is_repeat: false, warning }).into()
    }

    /// A call that never reached its tool costs nothing.
    fn close(&self, mut call: Call, cx: Cx) -> Call {
        let (agent, tool) = (call.agent_id.clone(), self.tool_of(&call));
        call.latency_ms = Some((cx.now.wall - call.began_at).num_milliseconds().max(0) as u64);
        if tool.cost_usd > Some(0.0) && call.error.as_ref().is_none_or(Failure::may_have_acted) {
            let (usage, kind) = (
                TokenUsage { cost_usd: tool.cost_usd, ..TokenUsage::default() },
                format!("tool:{}", tool.tool_id).parse().ok(),
            );
            let samples = vec![Sample { usage, kind, ..Sample::default() }];
            cx.send_message(
                ServiceName::Usage,
                ServiceMessage::UsageReported { agent: agent.clone(), channel: Channel::Bus, samples },
            );
        }
        cx.record_private(&agent, vec![agent.clone()], Event::ToolCalled { call: Box::new(call.clone()) });
        call
    }

    pub(crate) fn end(&self, End { call_id, output, error }: &End, cx: Cx) -> Decided {
        let mut call = self.own_call(call_id, &cx)?;
        if call.latency_ms.is_none() {
            _ = spend(2 * output.as_ref().map_or(0, |output| output.to_string().len()), cx);
            call = self.close(Call { output: output.clone(), error: error.clone(), ..call }, cx);
        }
        Reply::success(&CallReply { call }).into()
    }

    pub(crate) fn give_up(&self, call_id: &str, cx: Cx) {
        let error = Failure::new("lost", "nobody reported how it ended, so it may or may not have acted");
        self.close(Call { error: Some(error), ..self.open[call_id].0.clone() }, cx);
    }
}
