//! ASP's order of ingest: authority, duplicates, registration, `seq`, and then the change itself.

use std::{borrow::Cow, time::Duration};

use crewbus_protocol::{
    Code, Name, Refusal, RunId,
    asp::{AspEvent, Dimension, EventType, Source},
    secret,
    service_message::{AgentChange, Availability},
    status::{Accepted, Snapshot},
};
use crewbus_replica::RateLimiter;

use crate::{
    Cx, Pulse, Status, Timer,
    agent::{Agent, is_mediated, is_terminal, patience, sender},
    authority::{authorize, lifecycle, state},
    deriving::{note_gap, revive_run},
    metering, not_registered,
};

const BURST: Duration = Duration::from_secs(4);
const MAX_AGENTS: usize = 200_000;
const MAX_CAPABILITIES: usize = 100;
const UNAVAILABLE: [&str; 7] =
    ["at-capacity", "paused", "draining", "stopping", "rate-limited", "quota-exhausted", "overloaded"];
const APPLIED: Accepted = Accepted { accepted: 1, applied: true };
const IGNORED: Accepted = Accepted { accepted: 1, applied: false };

/// The fields that hold an agent's own words. The others are ids and states.
pub fn without_secrets(event: &AspEvent) -> Cow<'_, AspEvent> {
    let words = event.reason.as_deref().into_iter().chain(event.string_field("activity"));
    if words.filter_map(secret::find_line).next().is_none()
        && !event.ext.iter().flat_map(|ext| ext.values()).any(secret::is_in_value)
    {
        return Cow::Borrowed(event);
    }
    let mut event = event.clone();
    event.reason = event.reason.map(|reason| secret::redact(&reason).into_owned());
    let values = event.ext.iter_mut().flat_map(|ext| ext.values_mut()).chain(event.fields.get_mut("activity"));
    values.for_each(|value| *value = secret::redact_value(value));
    Cow::Owned(event)
}

fn count(agent_id: &str, cx: Cx) -> Result<(), Refusal> {
    let (me, now, rate) = (cx.caller_name().clone(), cx.now.monotonic, cx.quotas.asp_events_per_second);
    let allowances = cx.memory.rates.entry(agent_id.to_owned()).or_insert_with(|| RateLimiter::new(rate, BURST));
    allowances.check(&me, "events about one agent", now).map(|()| allowances.spend(&me, 1, now))
}

/// Tells the other services, if this ASP id is an agent's name.
pub fn announce(agent_id: &str, change: AgentChange, cx: Cx) {
    if let Some(name) = agent_id.parse::<Name>().ok().filter(|name| cx.crew.is_known(name)) {
        cx.announce(&name, change);
    }
}

/// Tells the other services what work the agent will take, if that is news.
fn offer(agent_id: &str, change: impl FnOnce(&Availability) -> Availability, cx: Cx) {
    let Some(before) = agent_id.parse().ok().and_then(|name| cx.crew.availability(&name)) else { return };
    let after = change(before);
    if after != *before {
        announce(agent_id, AgentChange::AvailabilityChanged(after), cx);
    }
}

/// The state, after this event, in which the agent wants no more work.
fn unavailable(event: &AspEvent, before: &Snapshot) -> Option<String> {
    let is_own = event.source.unwrap_or_default() == Source::Own;
    let health = state(event, Dimension::Health).filter(|_| is_own).unwrap_or(&before.health_self_reported);
    let states = [lifecycle(event).unwrap_or(&before.lifecycle), health];
    let refusing = states.into_iter().find(|state| UNAVAILABLE.contains(state));
    refusing.filter(|_| event.event_type != EventType::Deregister).map(str::to_owned)
}

impl Status {
    pub(crate) fn ingest(&self, event: &AspEvent, cx: Cx) -> Result<Accepted, Refusal> {
        authorize(event, &cx)?;
        let (id, agent) = (&event.agent_id, self.agents.get(&event.agent_id));
        agent.map_or(Ok(()), |_| count(id, cx))?;
        if agent.is_some_and(|agent| agent.has_seen(event)) {
            return Ok(IGNORED);
        }
        if event.event_type == EventType::Register {
            return self.register(event, cx);
        }
        let governance = state(event, Dimension::Governance);
        let Some(agent) = agent else {
            event.event_id.parse::<RunId>().map_err(|why| Refusal::invalid("eventId", why))?;
            match is_mediated(event) {
                true => self.make_room(id)?,
                false => self.rule(event, governance.ok_or_else(|| not_registered(id))?, cx)?,
            }
            self.record(cx.caller_name().clone(), event, cx);
            return Ok(APPLIED);
        };
        if let Some(run) =
            cx.caller.run.clone().filter(|run| id == cx.caller_name().as_str() && *run != agent.snapshot.run)
        {
            // An earlier run may still say goodbye, which frees its own rights and touches nothing of the newer one's.
            if event.event_type != EventType::Deregister {
                return Err(Code::StaleFence.because(format!(
                    "another process has started as {id}; stop this one, or give it a name of its own"
                )));
            }
            announce(id, AgentChange::RunEnded(run), cx);
            return Ok(IGNORED);
        }
        if !agent.snapshot.monitored && governance.is_none() && !is_mediated(event) {
            return Err(not_registered(id));
        }
        let sender = sender(cx.caller_name(), event);
        if agent.marks.get(&sender).max(cx.memory.pulses.get(id).and_then(|pulse| pulse.marks.get(&sender)))
            >= Some(&event.seq)
        {
            if event.event_type != EventType::Heartbeat {
                self.record_late(event, cx);
            }
            return Ok(IGNORED);
        }
        check_task(event, agent)?;
        governance.map_or(Ok(()), |to| self.rule(event, to, cx))?;
        self.change(event, agent, cx);
        Ok(APPLIED)
    }

    pub(crate) fn make_room(&self, agent_id: &str) -> Result<(), Refusal> {
        if agent_id.contains(char::is_control) {
            return Err(Refusal::invalid("agentId", "it holds a control character"));
        }
        if self.agents.len() >= MAX_AGENTS && !self.agents.contains_key(agent_id) {
            return Err(Code::TooLarge.because(format!("a workspace has at most {MAX_AGENTS} ASP ids; reuse one")));
        }
        Ok(())
    }

    fn register(&self, event: &AspEvent, cx: Cx) -> Result<Accepted, Refusal> {
        let run: RunId = event.event_id.parse().map_err(|why| Refusal::invalid("eventId", why))?;
        self.make_room(&event.agent_id)?;
        self.agents.get(&event.agent_id).into_iter().for_each(|earlier| metering::tell(earlier, cx));
        self.record(cx.caller_name().clone(), event, cx);
        announce(&event.agent_id, AgentChange::RunStarted(run), cx);
        let capabilities = event
            .string_list_field("capabilities")
            .iter()
            .filter_map(|text| text.parse().ok())
            .take(MAX_CAPABILITIES)
            .collect();
        offer(&event.agent_id, |_| Availability { capabilities, ..Availability::default() }, cx);
        cx.memory.pulses.insert(event.agent_id.clone(), Pulse { heard: cx.now.monotonic, ..Pulse::default() });
        cx.effects().start_timer(
            Timer::Silence(event.agent_id.clone()),
            patience(event.integer_field("heartbeatIntervalSec").expect("required by the schema")),
        );
        Ok(APPLIED)
    }

    fn change(&self, event: &AspEvent, agent: &Agent, cx: Cx) {
        let (id, before) = (&event.agent_id, &agent.snapshot);
        let ends_run = event.event_type == EventType::Deregister || lifecycle(event) == Some("crashed");
        let is_alive = event.source.unwrap_or_default() == Source::Own && before.monitored && !ends_run;
        if is_alive {
            self.hear(agent, lifecycle(event), cx);
        }
        let differs = |dimension, current: &str| state(event, dimension).is_some_and(|state| state != current);
        if event.event_type != EventType::Heartbeat
            || differs(Dimension::Lifecycle, &before.lifecycle)
            || differs(Dimension::Health, &before.health_self_reported)
        {
            self.record(cx.caller_name().clone(), event, cx);
        } else {
            self.pass_on(event, cx);
        }
        let capacity = event
            .fields
            .get("metrics")
            .and_then(|metrics| metrics["maxConcurrentTasks"].as_f64())
            .map(|count| count as u64);
        let unavailable = unavailable(event, before);
        offer(id, |offer| Availability { unavailable, capacity: capacity.or(offer.capacity), ..offer.clone() }, cx);
        if ends_run {
            metering::tell(agent, cx);
            announce(id, AgentChange::RunEnded(before.run.clone()), cx);
        } else if lifecycle(event) == Some("offline") {
            // Its silence is no longer watched, but it has not said goodbye and may still be writing.
            announce(id, AgentChange::RunLost(before.run.clone()), cx);
        } else if !is_alive && !before.is_present() && lifecycle(event).is_some() {
            revive_run(agent, cx);
        }
        if lifecycle(event) == Some("crashed") {
            note_gap(agent, "crashed", cx);
        }
        if let Some((task, to)) = event.string_field("taskId").zip(state(event, Dimension::Task)) {
            self.note_task(agent, task, to, cx);
        }
        if is_alive && event.event_type == EventType::Heartbeat {
            event
                .integer_field("progressSeq")
                .into_iter()
                .for_each(|seq| self.note_progress(agent, seq, event.string_field("health"), cx));
            let sender = sender(cx.caller_name(), event);
            let pulse = cx.memory.pulses.entry(id.clone()).or_default();
            pulse.marks.insert(sender, event.seq);
            pulse.activity = event.string_field("activity").map(str::to_owned);
            event
                .fields
                .get("metrics")
                .and_then(|metrics| metrics.as_object())
                .inspect(|metrics| pulse.metrics.clone_from(metrics));
            metering::note(id, cx);
        }
    }
}

/// `from` is never compared: real clients guess it.
fn check_task(event: &AspEvent, agent: &Agent) -> Result<(), Refusal> {
    match event.string_field("taskId").and_then(|id| agent.snapshot.tasks.get_key_value(id)) {
        Some((id, state)) if event.dimension() == Some(Dimension::Task) && is_terminal(state) => {
            Err(Code::TaskFinished.because(format!(
                "task {id:?} is {state} and cannot leave that state; report a retry under a new taskId"
            )))
        }
        _ => Ok(()),
    }
}
