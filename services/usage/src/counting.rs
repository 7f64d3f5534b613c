//! Counting once what several channels tell.
//!
//! A wrapper, heartbeats and three signals of OpenTelemetry may all describe the same calls, with no id in common. So
//! each channel has a running total for the agent's run, and a sample is charged only for how far it takes its channel
//! beyond all the others.

use std::collections::BTreeMap;

use crewbus_protocol::{
    Code, Label, Name, Role, TaskId,
    usage::{Channel, Charge, Event, MICROS, Record, Recorded, Sample, Totals, Used},
};
use crewbus_replica::Reply;

use crate::{Cx, Decided, Usage, books::SLOWEST_TICK, prices};

pub(crate) fn meter_key(meter: &str) -> String {
    format!("meter {meter}")
}

fn totals_of(Used { tokens_in, tokens_out, cost_usd }: Used) -> Totals {
    let (priced_in, priced_out) = if cost_usd.is_some() { (tokens_in, tokens_out) } else { (0, 0) };
    let micro_usd = (cost_usd.unwrap_or(0.0) * MICROS).round() as u64;
    Totals { tokens_in, tokens_out, micro_usd, priced_in, priced_out, running_ms: 0 }
}

impl Usage {
    pub(crate) fn take_report(&self, Record { samples, from_wrapper }: &Record, cx: Cx) -> Decided {
        let (me, today) = (cx.me().clone(), cx.now.wall.date_naive());
        let mut days = samples.iter().filter_map(|sample| sample.day);
        if days.any(|day| {
            day > today
                || day < today && !cx.has_role(Role::Chief) && !cx.crew.has_role(cx.caller.credential(), Role::Chief)
        }) {
            return Err(Code::Forbidden.because("only the Chief enters usage for another day, and none for the future"));
        }
        let channel = if *from_wrapper { Channel::Wrapper } else { Channel::Reported };
        // What has been spent is counted even so.
        if self.count(&me, channel, samples, cx)
            && let Err(refusal) = cx.crew.liveness(&me).require_working(&me)
        {
            return Reply::refusal(refusal).into();
        }
        Reply::of(&Recorded { recorded: samples.len() }).into()
    }

    fn task_of(&self, agent: &Name) -> Option<TaskId> {
        let first: TaskId = "!".parse().expect("it is the first printable character");
        self.working_on.range((agent.clone(), first)..).next().filter(|(own, _)| own == agent).map(|(_, id)| id.clone())
    }

    /// Says whether a disabled agent has spent anything, other than on an attempt that it had begun.
    pub(crate) fn count(&self, agent: &Name, channel: Channel, samples: &[Sample], cx: Cx) -> bool {
        let channels = self.channels.get(agent).filter(|_| channel != Channel::Bus);
        let mut reached = channels.and_then(|channels| channels.get(&channel)).copied().unwrap_or_default();
        let mut counted = channels.into_iter().flatten().fold(reached, |most, (_, one)| most.combine(*one, u64::max));
        let (working_on, usual_model) = (self.task_of(agent), &cx.crew.rights(agent).model);
        let mut charged = BTreeMap::<_, Totals>::new();
        for Sample { usage, kind, model, task_id, day } in samples {
            let model = model.clone().or_else(|| usual_model.clone().filter(|_| channel != Channel::Bus));
            reached += &prices::fill_in(totals_of(*usage), model.as_ref().map_or("", Label::as_str), &self.prices);
            let excess = reached.combine(counted, u64::saturating_sub);
            if excess != Totals::default() {
                counted += &excess;
                let task_id = task_id.clone().or_else(|| working_on.clone());
                let kind = kind.clone().or_else(|| task_id.is_some().then(Label::task));
                *charged.entry((day.unwrap_or(cx.now.wall.date_naive()), kind, model, task_id)).or_default() += &excess;
            }
        }
        let is_a_leak = !charged.is_empty() && working_on.is_none() && !cx.crew.liveness(agent).may_work();
        let charges = charged.into_iter().map(|((day, kind, model, task_id), totals)| Charge {
            day,
            kind,
            model,
            task_id,
            totals,
        });
        let event = Event::UsageCounted { agent: agent.clone(), channel, reached, charges: charges.collect() };
        cx.record_private(agent, vec![agent.clone()], event);
        if is_a_leak {
            cx.record_for(agent, Event::UsageWhileDisabled { agent: agent.clone() });
        }
        is_a_leak
    }

    /// Only a total's rise counts, so a new leader of status may tell it again.
    pub(crate) fn read_meter(&self, agent: &Name, meter: String, now: Used, cx: Cx) {
        let Ok(before) = cx.finished.get::<Used>(&meter_key(&meter)).map(Option::unwrap_or_default) else { return };
        let rise = Used {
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
                Event::MeterRead { meter, used: Used { tokens_in, tokens_out, cost_usd } },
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
