//! Turns reported usage into charges, without counting a call twice.
//!
//! Each new report is charged the difference that it makes to the one account of the agent's calls, which `channels`
//! keeps. The totals therefore do not depend on which channel came first.
//!
//! The channel `bus` is the exception. It is for usage that no other channel reports, and is always charged in full.

mod reports;
#[cfg(test)]
mod tests;

use chrono::TimeDelta;
use crewbus_protocol::{
    Code, Name, Refusal, Role, TaskId,
    usage::{Channel, Event, Payer, RecordUsage, Recorded, Sample, TokenUsage, UsageReport},
};
use crewbus_replica::{Context, Outcome, Reply};

use self::reports::Source;
use crate::{
    budget::with_current_state,
    channels::{Bill, Correction, Run, try_add},
    state::{Usage, meter_key},
};

/// If an agent has no run, its channels' totals start again after this long with no report.
const IDLE_RESET_AFTER: TimeDelta = TimeDelta::minutes(10);

/// What [`Usage::count`] found.
pub struct Counted {
    /// The tasks that the usage was for.
    tasks: Vec<TaskId>,
    /// Whether an agent that may not work has spent something, and not on an attempt that it had already begun. The
    /// usage is charged all the same.
    is_while_disabled: bool,
}

impl Usage {
    pub(crate) fn record_usage(&self, request: &RecordUsage, cx: &mut Context<Self>) -> Result<Outcome<Self>, Refusal> {
        let channel = choose_channel(request, cx)?;
        // A worker passes on what a harness has said, and could not correct it. Its parts are cut down instead.
        let has_excess = |sample: &Sample| sample.usage.tokens != sample.usage.tokens.with_parts_capped();
        if channel != Channel::Worker && request.samples.iter().any(has_excess) {
            let message = "cached tokens are a part of tokens_in, and reasoning of tokens_out; add each to its total";
            return Err(Refusal::invalid("samples", message));
        }
        let agent = cx.caller_name().clone();

        let Counted { tasks, is_while_disabled } = self.count(&agent, channel, &request.samples, cx);
        if is_while_disabled && let Err(refusal) = cx.crew.liveness(&agent).require_working(&agent) {
            // Unlike an `Err`, this keeps the charges. The usage has happened, even if it should not have.
            return Reply::refusal(refusal).into();
        }

        let mut payers = vec![Payer::Agent(agent), Payer::Agent(Name::crew())];
        payers.extend(tasks.into_iter().map(Payer::Task));
        let recorded = request.samples.len();
        Reply::from_state(move |usage: &Self, _| {
            let budgets = payers.iter().flat_map(|payer| usage.budgets_of(payer));
            let stopping = budgets.map(with_current_state).find(|budget| budget.stops_work());
            Ok(Recorded { recorded, over_budget: stopping.map(|budget| budget.to_string()) })
        })
        .into()
    }

    /// Counts the increase in an ASP run's running totals. So a new leader of `status` may safely send them again.
    pub(crate) fn count_meter_reading(&self, agent: &Name, meter: String, reading: TokenUsage, cx: &mut Context<Self>) {
        let previous = match cx.archive.get::<TokenUsage>(&meter_key(&meter)) {
            Ok(previous) => previous.unwrap_or_default(),
            Err(refusal) => {
                tracing::warn!("the usage in the heartbeats of {agent} was not counted: {refusal}");
                return;
            }
        };

        // The cost goes by itself, since it may have risen for tokens that came in an earlier heartbeat.
        let tokens = reading.tokens.since(previous.tokens);
        let cost_usd = reading.cost_usd.map(|cost| cost - previous.cost_usd.unwrap_or(0.0)).filter(|cost| *cost > 0.0);
        let increases = [TokenUsage { tokens, cost_usd: None }, TokenUsage { cost_usd, ..TokenUsage::default() }];
        if increases.iter().all(TokenUsage::is_empty) {
            return;
        }

        self.count(agent, Channel::Asp, &increases.map(|usage| Sample { usage, ..Sample::default() }), cx);
        cx.record_private(agent, Vec::new(), Event::MeterRead { meter, used: highest_of(reading, previous) });
    }

    /// Charges the agent for whatever in the samples no other channel has reported.
    pub(crate) fn count(&self, agent: &Name, channel: Channel, samples: &[Sample], cx: &mut Context<Self>) -> Counted {
        let source = Source { agent, channel };
        let mut reports: Vec<UsageReport> = Vec::new();
        for report in samples.iter().flat_map(|sample| self.to_reports(source, sample, cx)) {
            // A cost that comes by itself must stay apart, since it is not only for the tokens of this batch.
            let mut alike = reports.iter_mut().rev().filter(|sum| sum.tokens.is_zero() == report.tokens.is_zero());
            if !alike.any(|sum| try_add(sum, &report)) {
                reports.push(report);
            }
        }
        let mut tasks: Vec<TaskId> = reports.iter().filter_map(|report| report.labels.task_id.clone()).collect();
        tasks.dedup();

        let Correction { charges, refunds } = if channel == Channel::Bus {
            Bill::of(reports.drain(..)).since(Bill::default())
        } else {
            let mut run = self.run_to_continue(agent, cx).cloned().unwrap_or_default();
            let before = run.bill();
            run.add(channel, &reports);
            run.bill().since(before)
        };

        let is_from_attempt = self.likely_task(source, cx).is_some()
            || (channel == Channel::Worker && self.ended.just_ended(agent, cx.now.wall).is_some());
        let is_new = !charges.is_empty() && refunds.is_empty();
        let is_while_disabled = is_new && !is_from_attempt && !cx.crew.liveness(agent).may_work();

        let event = Event::UsageCounted { agent: agent.clone(), channel, reached: None, reports, charges, refunds };
        cx.record_private(agent, vec![agent.clone()], event);
        if is_while_disabled {
            cx.record_for(agent, Event::UsageWhileDisabled { agent: agent.clone() });
        }
        Counted { tasks, is_while_disabled }
    }

    /// The reports with which a new one is compared. If they are too old for that, it records their reset.
    fn run_to_continue(&self, agent: &Name, cx: &mut Context<Self>) -> Option<&Run> {
        let run = self.runs.get(agent)?;
        if cx.now.wall - run.last_report_at > IDLE_RESET_AFTER && !cx.crew.is_running(agent) {
            reset_channels(agent, cx);
            return None;
        }
        Some(run)
    }
}

/// Starts the totals of the agent's channels again from zero.
pub fn reset_channels(agent: &Name, cx: &mut Context<Usage>) {
    cx.record_private(agent, Vec::new(), Event::ChannelsReset { agent: agent.clone() });
}

/// The channel of a `record` request. It refuses days that the caller may not enter.
fn choose_channel(request: &RecordUsage, cx: &Context<Usage>) -> Result<Channel, Refusal> {
    let today = cx.now.wall.date_naive();
    let days = || request.samples.iter().filter_map(|sample| sample.day);
    let has_future_day = days().any(|day| day > today);
    let has_past_day = days().any(|day| day < today);

    let is_from_chief = || cx.caller_has_role(Role::Chief) || cx.crew.has_role(cx.caller.credential(), Role::Chief);
    if has_future_day || (has_past_day && !is_from_chief()) {
        let message = "only the Chief may enter usage for a past day, and nobody may for a future one";
        return Err(Code::Forbidden.because(message));
    }

    if has_past_day {
        // No other channel reports the past, so it is charged in full.
        Ok(Channel::Bus)
    } else if request.from_wrapper {
        Ok(Channel::Worker)
    } else {
        Ok(Channel::Reported)
    }
}

/// The higher value of each field.
fn highest_of(first: TokenUsage, second: TokenUsage) -> TokenUsage {
    let cost_usd = match (first.cost_usd, second.cost_usd) {
        (Some(first_cost), Some(second_cost)) => Some(first_cost.max(second_cost)),
        (first_cost, second_cost) => first_cost.or(second_cost),
    };
    TokenUsage { tokens: first.tokens.combine(second.tokens, u64::max), cost_usd }
}
