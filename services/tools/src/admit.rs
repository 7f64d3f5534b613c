//! Decides whether the caller may call a tool now.

use std::time::Duration;

use chrono::TimeDelta;
use crewbus_protocol::{
    Code, Label, Refusal, Role, Timestamp,
    definition::Permission,
    format_duration,
    tools::{Pattern, RateLimit, Tool, ToolRef},
};
use crewbus_replica::Context;

use crate::{
    state::{Catalog, Retirement, ToolEntry},
    tool_set::{choose_version, grants_for, is_staged, not_in_tool_set},
};

/// The version of a tool that may be called.
pub struct Admission<'a> {
    pub tool: &'a Tool,
    /// Present if it is deprecated.
    pub warning: Option<String>,
}

impl Catalog {
    /// `client` is what makes the call, such as `python`.
    pub(crate) fn admit(
        &self,
        wanted: &ToolRef,
        client: Option<&Label>,
        cx: &Context<Self>,
    ) -> Result<Admission<'_>, Refusal> {
        cx.require_may_start()?;
        if !cx.caller_has_role(Role::Chief) && !grants_for(wanted.id(), cx).any(|grant| allows_version(grant, wanted)) {
            return Err(not_in_tool_set(wanted, cx));
        }

        let entry = self.entry(wanted.id())?;
        let version = choose_version(entry, wanted, cx)?;
        let tool = &version.tool;
        if is_staged(entry, version, cx) {
            let message = format!("{} is staged until the evals of {} pass", tool.reference(), cx.caller_name());
            return Err(Code::Forbidden.because(message));
        }
        let waits_for_evals = entry.deprecation.is_none() && is_staged(entry, entry.latest(), cx);
        let condition = if waits_for_evals { ", once the Chief has run your evals" } else { "" };
        let warning = match entry.retirement(version) {
            Some(Retirement { replaced_by, at }) if at <= cx.now.wall => {
                let message = format!("{} is retired; use {replaced_by}{condition}", tool.reference());
                return Err(Code::NotFound.because(message).with_detail("replaced_by", replaced_by));
            }
            Some(Retirement { replaced_by, at }) => {
                Some(format!("{} retires on {}; move to {replaced_by}{condition}", tool.reference(), at.date_naive()))
            }
            None => None,
        };

        require_rights(tool, cx)?;
        require_runtime(tool, client, cx)?;
        require_within_rate_limit(entry, tool, cx.now.wall)?;
        Ok(Admission { tool, warning })
    }
}

/// An entry in a tool set allows any request, unless the two name different versions.
fn allows_version(grant: &ToolRef, wanted: &ToolRef) -> bool {
    match (grant.version(), wanted.version()) {
        (Some(granted), Some(wanted)) => granted == wanted,
        _ => true,
    }
}

/// Checks the caller's permissions and its autonomy.
fn require_rights(tool: &Tool, cx: &Context<Catalog>) -> Result<(), Refusal> {
    let Tool { tool_id, tier, .. } = tool;
    if tool.pattern == Pattern::Api {
        cx.require_permission(Permission::CallExternalTools, &format!("call {tool_id}"))?;
    }
    if tool.cost_usd.is_some_and(|cost| cost > 0.0) {
        cx.require_permission(Permission::Spend, &format!("pay for {tool_id}"))?;
    }

    let caller = cx.caller_name();
    let autonomy = cx.crew.autonomy(caller);
    if !autonomy.allows_tier(*tier) {
        let message = format!("{tool_id} is {tier}, and the autonomy of {caller} is {autonomy}");
        return Err(Code::Forbidden.because(message).with_detail("tier", tier));
    }
    Ok(())
}

/// The caller itself runs any tool that is not an API, so it needs the right language or runtime.
fn require_runtime(tool: &Tool, client: Option<&Label>, cx: &Context<Catalog>) -> Result<(), Refusal> {
    let refuse = |needed: &Label, reason: &str| {
        let message = format!("{} needs the runtime {needed}: {reason}", tool.tool_id);
        Err(Code::Forbidden.because(message).with_detail("runtime", needed))
    };

    if tool.pattern == Pattern::Library
        && let Some(language) = &tool.language
        && client != Some(language)
    {
        return refuse(language, "it is a library, which only a client in that language can call");
    }
    if tool.pattern == Pattern::RuntimeNative
        && let Some(runtime) = &tool.runtime
        && cx.crew.rights(cx.caller_name()).runtime.as_ref() != Some(runtime)
    {
        return refuse(runtime, "it is built into that runtime, and the agent's definition names another");
    }
    Ok(())
}

/// With a limit of N calls in a period, a new call must wait until the Nth latest call is a whole period old.
fn require_within_rate_limit(entry: &ToolEntry, tool: &Tool, now: Timestamp) -> Result<(), Refusal> {
    let Some(RateLimit { calls, per_ms }) = tool.rate_limit else { return Ok(()) };
    let times = &entry.recent_call_times;
    if times.len() < calls {
        return Ok(());
    }

    let allowed_at = times[times.len() - calls] + TimeDelta::milliseconds(per_ms.into());
    let wait = (allowed_at - now).to_std().unwrap_or_default();
    if wait.is_zero() {
        return Ok(());
    }

    let period = format_duration(Duration::from_millis(per_ms.into()));
    let message = format!("{} takes {calls} calls in {period}; try again in {}", tool.tool_id, format_duration(wait));
    Err(Code::RateLimited.because(message).with_detail("retry_after_ms", wait.as_millis() as u64))
}
