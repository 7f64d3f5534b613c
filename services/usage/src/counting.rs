//! Counting once what several channels tell.
//!
//! A wrapper, heartbeats and three signals of OpenTelemetry may all describe the same calls, with no id in common. So
//! each channel has a running total for the agent's run, and a sample is charged only for how far it takes its channel
//! beyond all the others.

use std::collections::BTreeMap;

use chrono::TimeDelta;
use crewbus_protocol::{
    Code, Label, Name, Role, TaskId, Timestamp,
    usage::{Channel, Charge, Event, MICROS_PER_USD, Payer, RecordUsage, Recorded, Sample, TokenUsage, Totals},
};
use crewbus_replica::Reply;
use serde::{Deserialize, Serialize};

use crate::{Cx, Decided, Usage, books::SLOWEST_TICK};

/// For an agent with no run, this much quiet parts one stretch of calls from the next.
const QUIET: TimeDelta = TimeDelta::minutes(10);
const UNPRICED_ROWS: usize = 16;

/// What has been told of an agent's latest run.
#[derive(Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Heard {
    at: Timestamp,
    channels: BTreeMap<Channel, Totals>,
    /// Where its latest tokens with no cost were charged.
    unpriced: Vec<Charge>,
}

/// Adds to the charge with the same labels, if there is one.
fn merge(charges: &mut Vec<Charge>, new: Charge) {
    let is_like = |old: &&mut Charge| {
        (old.day, &old.kind, &old.model, &old.task_id) == (new.day, &new.kind, &new.model, &new.task_id)
    };
    match charges.iter_mut().rfind(is_like) {
        Some(old) => old.totals += &new.totals,
        None => charges.push(new),
    }
}

impl Heard {
    pub fn add(&mut self, channel: Channel, reached: Totals, charges: &[Charge], at: Timestamp) {
        self.at = at;
        self.channels.insert(channel, reached);
        charges.iter().for_each(|charge| merge(&mut self.unpriced, charge.clone()));
        self.unpriced.retain(|charge| charge.totals.unpriced_tokens() > 0);
        self.unpriced.drain(..self.unpriced.len().saturating_sub(UNPRICED_ROWS));
    }
}

/// Moves the cost of tokens that another channel told of first to where those were charged, or the table of prices
/// would charge for them again.
fn settle(totals: &mut Totals, earlier: &mut Charge) -> Option<Charge> {
    let owed = &earlier.totals;
    let priced_in =
        totals.priced_in.saturating_sub(totals.tokens_in).min(owed.tokens_in.saturating_sub(owed.priced_in));
    let priced_out =
        totals.priced_out.saturating_sub(totals.tokens_out).min(owed.tokens_out.saturating_sub(owed.priced_out));
    let share = (priced_in as f64 + priced_out as f64) / (totals.priced_in as f64 + totals.priced_out as f64);
    let moved =
        Totals { priced_in, priced_out, micro_usd: (totals.micro_usd as f64 * share) as u64, ..Totals::default() };
    (share > 0.0).then(|| {
        *totals = totals.combine(moved, u64::saturating_sub);
        earlier.totals += &moved;
        Charge { totals: moved, ..earlier.clone() }
    })
}

pub(crate) fn meter_key(meter: &str) -> String {
    format!("meter {meter}")
}

fn totals_of(TokenUsage { tokens_in, tokens_out, cost_usd }: TokenUsage) -> Totals {
    let (priced_in, priced_out) = if cost_usd.is_some() { (tokens_in, tokens_out) } else { (0, 0) };
    let micro_usd = (cost_usd.unwrap_or(0.0) * MICROS_PER_USD).round() as u64;
    Totals { tokens_in, tokens_out, micro_usd, priced_in, priced_out, running_ms: 0 }
}

impl Usage {
    pub(crate) fn take_report(&self, RecordUsage { samples, from_wrapper }: &RecordUsage, cx: Cx) -> Decided {
        let (me, today) = (cx.caller_name().clone(), cx.now.wall.date_naive());
        let mut days = samples.iter().filter_map(|sample| sample.day);
        if days.any(|day| {
            day > today
                || day < today
                    && !cx.caller_has_role(Role::Chief)
                    && !cx.crew.has_role(cx.caller.credential(), Role::Chief)
        }) {
            return Err(Code::Forbidden.because("only the Chief enters usage for another day, and none for the future"));
        }
        let channel = match () {
            // No other channel tells of the past.
            () if samples.iter().any(|sample| sample.day.is_some_and(|day| day < today)) => Channel::Bus,
            () if *from_wrapper => Channel::Worker,
            () => Channel::Reported,
        };
        // What has been spent is counted even so.
        if self.count(&me, channel, samples, cx)
            && let Err(refusal) = cx.crew.liveness(&me).require_working(&me)
        {
            return Reply::refusal(refusal).into();
        }
        Reply::success(&Recorded { recorded: samples.len() }).into()
    }

    fn task_of(&self, agent: &Name) -> Option<TaskId> {
        let first: TaskId = "!".parse().expect("it is the first printable character");
        self.working_on.range((agent.clone(), first)..).next().filter(|(own, _)| own == agent).map(|(_, id)| id.clone())
    }

    /// Nobody spends the budget of another's task.
    fn may_charge(&self, agent: &Name, id: &TaskId) -> bool {
        let is_own =
            self.last_task.get(agent) == Some(id) || self.running.get(id).is_some_and(|clock| clock.agent == *agent);
        is_own || !self.has_budget(&Payer::Task(id.clone()))
    }

    /// Says whether a disabled agent has spent anything, other than on an attempt that it had begun.
    pub(crate) fn count(&self, agent: &Name, channel: Channel, samples: &[Sample], cx: Cx) -> bool {
        let mut heard = self.heard.get(agent).filter(|_| channel != Channel::Bus);
        if heard.take_if(|heard| cx.now.wall - heard.at > QUIET && !cx.crew.is_running(agent)).is_some() {
            cx.record_private(agent, Vec::new(), Event::ChannelsReset { agent: agent.clone() });
        }
        let mut reached = heard.and_then(|heard| heard.channels.get(&channel)).copied().unwrap_or_default();
        let mut counted = heard
            .into_iter()
            .flat_map(|heard| heard.channels.values())
            .fold(reached, |most, one| most.combine(*one, u64::max));
        let (working_on, usual_model) = (self.task_of(agent), &cx.crew.rights(agent).model);
        let (mut unpriced, mut charges) = (heard.map(|heard| heard.unpriced.clone()).unwrap_or_default(), Vec::new());
        for Sample { usage, kind, model, task_id, day } in samples {
            reached += &totals_of(*usage);
            let mut totals = reached.combine(counted, u64::saturating_sub);
            counted += &totals;
            unpriced
                .iter_mut()
                .filter_map(|earlier| settle(&mut totals, earlier))
                .for_each(|moved| merge(&mut charges, moved));
            if totals != Totals::default() {
                let model = model.clone().or_else(|| usual_model.clone().filter(|_| channel != Channel::Bus));
                let task_id = task_id
                    .clone()
                    .filter(|id| channel == Channel::Bus || self.may_charge(agent, id))
                    .or_else(|| working_on.clone());
                let kind = kind.clone().or_else(|| task_id.is_some().then(Label::task));
                merge(
                    &mut charges,
                    Charge { day: day.unwrap_or(cx.now.wall.date_naive()), kind, model, task_id, totals },
                );
            }
        }
        let is_a_leak = !charges.is_empty() && working_on.is_none() && !cx.crew.liveness(agent).may_work();
        let event = Event::UsageCounted { agent: agent.clone(), channel, reached, charges };
        cx.record_private(agent, vec![agent.clone()], event);
        if is_a_leak {
            cx.record_for(agent, Event::UsageWhileDisabled { agent: agent.clone() });
        }
        is_a_leak
    }

    /// Only a total's rise counts, so a new leader of status may tell it again.
    pub(crate) fn read_meter(&self, agent: &Name, meter: String, now: TokenUsage, cx: Cx) {
        let Ok(before) = cx.archive.get::<TokenUsage>(&meter_key(&meter)).map(Option::unwrap_or_default) else {
            return;
        };
        let rise = TokenUsage {
            tokens_in: now.tokens_in.saturating_sub(before.tokens_in),
            tokens_out: now.tokens_out.saturating_sub(before.tokens_out),
            cost_usd: now.cost_usd.map(|cost| (cost - before.cost_usd.unwrap_or(0.0)).max(0.0)),
        };
        if totals_of(rise) != Totals::default() {
            self.count(agent, Channel::Asp, &[Sample { usage: rise, ..Sample::default() }], cx);
            let (tokens_in, tokens_out) = (now.tokens_in.max(before.tokens_in), now.tokens_out.max(before.tokens_out));
            let cost_usd = now.cost_usd.into_iter().chain(before.cost_usd).reduce(f64::max);
            cx.record_private(
                agent,
                Vec::new(),
                Event::MeterRead { meter, used: TokenUsage { tokens_in, tokens_out, cost_usd } },
            );
        }
    }

    /// Charges the task's time so far, and says who works on it from now. A gap of over two ticks was an outage or a
    /// sleep, and only that much of it counts.
    pub(crate) fn clock(&self, task_id: &TaskId, next: Option<&Name>, cx: Cx) {
        let running = self.running.get(task_id);
        if let Some(clock) = running {
            let elapsed = (cx.now.wall - clock.since).to_std().unwrap_or_default().min(2 * SLOWEST_TICK);
            let totals = Totals { running_ms: elapsed.as_millis() as u64, ..Totals::default() };
            let (agent, day, model) =
                (clock.agent.clone(), cx.now.wall.date_naive(), cx.crew.rights(&clock.agent).model.clone());
            let charges =
                vec![Charge { day, kind: Some(Label::task()), model, task_id: Some(task_id.clone()), totals }];
            let event = Event::UsageCounted { agent, channel: Channel::Bus, reached: Totals::default(), charges };
            cx.record_private(&clock.agent, Vec::new(), event);
        }
        if let Some(agent) = next.or(running.map(|clock| &clock.agent)) {
            cx.record_private(agent, Vec::new(), Event::ClockSet { task_id: task_id.clone(), agent: next.cloned() });
        }
    }
}
