//! Turns reported usage into charges, without counting a call twice.
//!
//! Usage arrives through several *channels*: an agent's own reports, its worker, its heartbeats, and three OpenTelemetry
//! signals. They may all report the same model call, and share no id by which to match the reports. So each channel has
//! a running total for the agent's run, and a sample is charged only for how far it takes its channel beyond all the
//! others.
//!
//! The channel `bus` is the exception. It is for usage that no other channel reports, and is always charged in full.

use chrono::TimeDelta;
use crewbus_protocol::{
    Code, Label, Name, Refusal, Role, TaskId,
    usage::{Channel, Charge, Event, MICROS_PER_USD, Payer, RecordUsage, Recorded, Sample, TokenUsage, Totals},
};
use crewbus_replica::{Context, Outcome, Reply};

use crate::{
    budget::id_prefix,
    state::{RunUsage, Usage, meter_key},
};

/// If an agent has no run, its channels' totals start again after this long with no report.
const IDLE_RESET_AFTER: TimeDelta = TimeDelta::minutes(10);

/// What [`Usage::count`] found. The usage is charged in either case.
#[derive(PartialEq)]
pub enum Counted {
    Normally,
    /// An agent that may not work has spent something, and not on an attempt that it had already begun.
    WhileDisabled,
}

impl Usage {
    pub(crate) fn record_usage(&self, request: &RecordUsage, cx: &mut Context<Self>) -> Result<Outcome<Self>, Refusal> {
        let channel = choose_channel(request, cx)?;
        let agent = cx.caller_name().clone();

        if self.count(&agent, channel, &request.samples, cx) == Counted::WhileDisabled
            && let Err(refusal) = cx.crew.liveness(&agent).require_working(&agent)
        {
            // Unlike an `Err`, this keeps the charges. The usage has happened, even if it should not have.
            return Reply::refusal(refusal).into();
        }
        Reply::success(&Recorded { recorded: request.samples.len() }).into()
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

        let increase = TokenUsage {
            tokens: reading.tokens.since(previous.tokens),
            cost_usd: reading.cost_usd.map(|cost| (cost - previous.cost_usd.unwrap_or(0.0)).max(0.0)),
        };
        if to_totals(increase) == Totals::default() {
            return;
        }

        self.count(agent, Channel::Asp, &[Sample { usage: increase, ..Sample::default() }], cx);
        cx.record_private(agent, Vec::new(), Event::MeterRead { meter, used: highest_of(reading, previous) });
    }

    /// Charges the agent for whatever in the samples no other channel has reported.
    pub(crate) fn count(&self, agent: &Name, channel: Channel, samples: &[Sample], cx: &mut Context<Self>) -> Counted {
        let mut tally = match self.run_to_continue(agent, channel, cx) {
            Some(run) => Tally::continuing(run, channel),
            None => Tally::default(),
        };
        let current_task = self.current_task(agent);

        for sample in samples {
            let totals = tally.add(sample.usage);
            if totals == Totals::default() {
                continue;
            }

            let task_id = match &sample.task_id {
                Some(task_id) if channel == Channel::Bus || self.may_charge_task(agent, task_id) => Some(task_id),
                _ => current_task,
            };
            // The bus names the model of each call that it makes, and its other charges are not for a model.
            let default_model = if channel == Channel::Bus { None } else { cx.crew.rights(agent).model.as_ref() };
            let charge = Charge {
                day: sample.day.unwrap_or(cx.now.wall.date_naive()),
                kind: sample.kind.clone().or_else(|| task_id.is_some().then(Label::task)),
                model: sample.model.as_ref().or(default_model).cloned(),
                task_id: task_id.cloned(),
                totals,
            };
            merge_charge(&mut tally.charges, charge);
        }

        let Tally { channel_total, charges, .. } = tally;
        let is_while_disabled = !charges.is_empty() && current_task.is_none() && !cx.crew.liveness(agent).may_work();
        let event = Event::UsageCounted { agent: agent.clone(), channel, reached: channel_total, charges };
        cx.record_private(agent, vec![agent.clone()], event);

        if is_while_disabled {
            cx.record_for(agent, Event::UsageWhileDisabled { agent: agent.clone() });
            return Counted::WhileDisabled;
        }
        Counted::Normally
    }

    /// The totals with which a new report is compared. If they are too old for that, it records their reset.
    fn run_to_continue(&self, agent: &Name, channel: Channel, cx: &mut Context<Self>) -> Option<&RunUsage> {
        if channel == Channel::Bus {
            return None;
        }
        let run = self.runs.get(agent)?;
        if cx.now.wall - run.last_report_at > IDLE_RESET_AFTER && !cx.crew.is_running(agent) {
            reset_channels(agent, cx);
            return None;
        }
        Some(run)
    }

    /// The task that the agent is working on. If there are several, it is the one whose id sorts first.
    fn current_task(&self, agent: &Name) -> Option<&TaskId> {
        let lowest_id: TaskId = "!".parse().expect("the first printable character is a valid id");
        let (worker, task_id) = self.working_on.range((agent.clone(), lowest_id)..).next()?;
        (worker == agent).then_some(task_id)
    }

    /// An agent may charge its current or latest task, or any task with no budget. It cannot spend another's budget.
    fn may_charge_task(&self, agent: &Name, task_id: &TaskId) -> bool {
        self.last_task.get(agent) == Some(task_id)
            || self.running.get(task_id).is_some_and(|attempt| attempt.agent == *agent)
            || !self.has_budget(&Payer::Task(task_id.clone()))
    }

    fn has_budget(&self, payer: &Payer) -> bool {
        let prefix = id_prefix(payer);
        self.budgets.range(prefix.clone()..).next().is_some_and(|(id, _)| id.starts_with(&prefix))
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

/// A run's figures, while one report's samples are added to them.
#[derive(Default)]
struct Tally {
    /// The running total of the channel that is reporting.
    channel_total: Totals,
    /// What has been charged during the run: the highest total of any channel, field by field.
    charged_total: Totals,
    /// The run's earlier charges that have tokens with no cost.
    unpriced_charges: Vec<Charge>,
    /// The charges for this report.
    charges: Vec<Charge>,
}

impl Tally {
    fn continuing(run: &RunUsage, channel: Channel) -> Self {
        let highest = run.channels.values().fold(Totals::default(), |highest, total| highest.combine(*total, u64::max));
        Self {
            channel_total: run.channels.get(&channel).copied().unwrap_or_default(),
            charged_total: highest,
            unpriced_charges: run.unpriced_charges.clone(),
            charges: Vec::new(),
        }
    }

    /// Adds a sample's usage to its channel, and returns the part that is left to charge under the sample's labels.
    fn add(&mut self, usage: TokenUsage) -> Totals {
        self.channel_total += &to_totals(usage);
        let mut new = self.channel_total.combine(self.charged_total, u64::saturating_sub);
        self.charged_total += &new;

        for earlier in &mut self.unpriced_charges {
            if let Some(charge) = move_cost_to_earlier_charge(&mut new, earlier) {
                merge_charge(&mut self.charges, charge);
            }
        }
        new
    }
}

/// Handles a cost that is reported for tokens that another channel reported first, without one.
///
/// That cost must go under the same labels as those tokens, or the table of prices would charge for them as well. So
/// this moves it from `new` to `earlier`, and returns it as a charge with the labels of `earlier`.
fn move_cost_to_earlier_charge(new: &mut Totals, earlier: &mut Charge) -> Option<Charge> {
    // If `new` has a cost for more tokens than it adds, the others were counted earlier.
    let surplus_in = new.priced_in.saturating_sub(new.tokens_in);
    let surplus_out = new.priced_out.saturating_sub(new.tokens_out);
    let unpriced_in = earlier.totals.tokens_in.saturating_sub(earlier.totals.priced_in);
    let unpriced_out = earlier.totals.tokens_out.saturating_sub(earlier.totals.priced_out);

    let priced_in = surplus_in.min(unpriced_in);
    let priced_out = surplus_out.min(unpriced_out);
    if priced_in == 0 && priced_out == 0 {
        return None;
    }

    let share = (priced_in as f64 + priced_out as f64) / (new.priced_in as f64 + new.priced_out as f64);
    let micro_usd = (new.micro_usd as f64 * share) as u64;
    let moved = Totals { priced_in, priced_out, micro_usd, ..Totals::default() };

    *new = new.combine(moved, u64::saturating_sub);
    earlier.totals += &moved;
    Some(Charge { totals: moved, ..earlier.clone() })
}

/// Adds `new` to the charge that has the same labels, or else to the end of the list.
pub fn merge_charge(charges: &mut Vec<Charge>, new: Charge) {
    let has_same_labels = |old: &Charge| {
        old.day == new.day && old.kind == new.kind && old.model == new.model && old.task_id == new.task_id
    };
    match charges.iter_mut().rfind(|old| has_same_labels(old)) {
        Some(old) => old.totals += &new.totals,
        None => charges.push(new),
    }
}

fn to_totals(usage: TokenUsage) -> Totals {
    let mut totals =
        Totals { tokens_in: usage.tokens.tokens_in, tokens_out: usage.tokens.tokens_out, ..Totals::default() };
    if let Some(cost_usd) = usage.cost_usd {
        totals.micro_usd = (cost_usd * MICROS_PER_USD).round() as u64;
        totals.priced_in = usage.tokens.tokens_in;
        totals.priced_out = usage.tokens.tokens_out;
    }
    totals
}

/// The higher value of each field.
fn highest_of(first: TokenUsage, second: TokenUsage) -> TokenUsage {
    let cost_usd = match (first.cost_usd, second.cost_usd) {
        (Some(first_cost), Some(second_cost)) => Some(first_cost.max(second_cost)),
        (first_cost, second_cost) => first_cost.or(second_cost),
    };
    TokenUsage { tokens: first.tokens.combine(second.tokens, u64::max), cost_usd }
}
