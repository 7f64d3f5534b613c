//! Receives an ASP event.
//!
//! The checks come in the order that ASP sets: the sender's authority, repeats, registration and `seq`. Only then does
//! the event change anything.

use std::{borrow::Cow, time::Duration};

use crewbus_protocol::{
    Code, Refusal, RunId,
    asp::{AspEvent, Dimension, EventType, Source},
    secret,
    service_message::{AgentChange, Availability},
    status::{Accepted, Snapshot},
};
use crewbus_replica::{Context, Outcome, RateLimiter, Reply};
use serde_json::Value;

use crate::{
    agent::Agent,
    announce::{announce, announce_availability, announce_run_resumed},
    asp::{CRASHED, OFFLINE, is_mediated, is_terminal, reported_lifecycle, reported_state, sender_key, source_of},
    authorize::authorize,
    guardrail::record_gap_if_guardrail,
    leader_memory::LiveState,
    state::{Status, not_registered},
    timer::{Timer, silence_timeout},
    usage,
};

/// A caller may run this far ahead of its quota of events.
const RATE_LIMIT_BURST: Duration = Duration::from_secs(4);
/// How many of a run's capabilities are announced. Any more are only shown in its snapshot.
const MAX_ANNOUNCED_CAPABILITIES: usize = 100;
/// The lifecycle and health states in which an agent wants no new work.
const UNAVAILABLE_STATES: [&str; 7] =
    ["at-capacity", "paused", "draining", "stopping", "rate-limited", "quota-exhausted", "overloaded"];

const APPLIED: Accepted = Accepted { accepted: 1, applied: true };
const IGNORED: Accepted = Accepted { accepted: 1, applied: false };

impl Status {
    pub(crate) fn report(&self, event: &AspEvent, cx: &mut Context<Self>) -> Result<Outcome<Self>, Refusal> {
        let accepted = self.ingest(&redact_secrets(event), cx)?;
        Reply::success(&accepted).into()
    }

    fn ingest(&self, event: &AspEvent, cx: &mut Context<Self>) -> Result<Accepted, Refusal> {
        authorize(event, cx)?;

        let agent = self.agents.get(&event.agent_id);
        if let Some(agent) = agent {
            spend_event_quota(&event.agent_id, cx)?;
            if agent.is_repeat(event) {
                return Ok(IGNORED);
            }
        }

        if event.event_type == EventType::Register {
            return self.register(event, cx);
        }
        match agent {
            Some(agent) => self.ingest_for_known_agent(event, agent, cx),
            None => self.ingest_for_unknown_agent(event, cx),
        }
    }

    /// Starts a new run, which replaces any earlier one.
    fn register(&self, event: &AspEvent, cx: &mut Context<Self>) -> Result<Accepted, Refusal> {
        let agent_id = &event.agent_id;
        let run = parse_run_id(event)?;
        self.require_may_add(agent_id)?;

        if let Some(earlier_run) = self.agents.get(agent_id) {
            usage::send_heartbeat_totals(earlier_run, cx);
        }
        self.record_from_caller(event, cx);
        announce(agent_id, AgentChange::RunStarted(run), cx);

        let declared = event.string_list_field("capabilities");
        let valid = declared.iter().filter_map(|text| text.parse().ok());
        let capabilities = valid.take(MAX_ANNOUNCED_CAPABILITIES).collect();
        announce_availability(agent_id, |_| Availability { capabilities, ..Availability::default() }, cx);

        cx.memory.live.insert(agent_id.clone(), LiveState { last_event_at: cx.now.monotonic, ..LiveState::default() });
        let interval = event.integer_field("heartbeatIntervalSec").expect("the schema requires it");
        cx.effects().start_timer(Timer::Silence(agent_id.clone()), silence_timeout(interval));
        Ok(APPLIED)
    }

    /// Before an agent has registered, only a floor manager's report or a change of governance is accepted for it.
    fn ingest_for_unknown_agent(&self, event: &AspEvent, cx: &mut Context<Self>) -> Result<Accepted, Refusal> {
        // The id of an agent's first event serves as its run id.
        parse_run_id(event)?;

        if is_mediated(event) {
            self.require_may_add(&event.agent_id)?;
        } else if let Some(governance) = reported_state(event, Dimension::Governance) {
            self.accept_governance_change(event, governance, cx)?;
        } else {
            return Err(not_registered(&event.agent_id));
        }
        self.record_from_caller(event, cx);
        Ok(APPLIED)
    }

    fn ingest_for_known_agent(
        &self,
        event: &AspEvent,
        agent: &Agent,
        cx: &mut Context<Self>,
    ) -> Result<Accepted, Refusal> {
        if let Some(run) = callers_replaced_run(agent, cx) {
            return ingest_from_replaced_run(event, run, cx);
        }

        let governance = reported_state(event, Dimension::Governance);
        if !agent.snapshot.monitored && governance.is_none() && !is_mediated(event) {
            return Err(not_registered(&event.agent_id));
        }
        if is_out_of_order(event, agent, cx) {
            if event.event_type != EventType::Heartbeat {
                self.record_out_of_order(event, cx);
            }
            return Ok(IGNORED);
        }

        require_task_unfinished(event, agent)?;
        if let Some(governance) = governance {
            self.accept_governance_change(event, governance, cx)?;
        }
        self.accept(event, agent, cx);
        Ok(APPLIED)
    }

    /// Does all that follows from an event that has passed every check. `agent` is the state before the event.
    fn accept(&self, event: &AspEvent, agent: &Agent, cx: &mut Context<Self>) {
        let lifecycle = reported_lifecycle(event);
        let ends_run = event.event_type == EventType::Deregister || lifecycle == Some(CRASHED);
        let is_sign_of_life = source_of(event) == Source::Own && agent.snapshot.monitored && !ends_run;

        if is_sign_of_life {
            self.on_sign_of_life(agent, lifecycle, cx);
        }
        if changes_state(event, &agent.snapshot) {
            self.record_from_caller(event, cx);
        } else {
            self.publish_unrecorded(event, cx);
        }
        update_availability(event, agent, cx);

        if ends_run {
            usage::send_heartbeat_totals(agent, cx);
            announce(agent.id(), AgentChange::RunEnded(agent.snapshot.run.clone()), cx);
        } else if lifecycle == Some(OFFLINE) {
            // No heartbeats are expected from it now, but it has not deregistered and may still be writing.
            announce(agent.id(), AgentChange::RunLost(agent.snapshot.run.clone()), cx);
        } else if !is_sign_of_life && !agent.snapshot.is_present() && lifecycle.is_some() {
            // A supervisor reports that it is back.
            announce_run_resumed(agent, cx);
        }
        if lifecycle == Some(CRASHED) {
            record_gap_if_guardrail(agent, CRASHED, cx);
        }

        if let Some(task_state) = reported_state(event, Dimension::Task)
            && let Some(task_id) = event.string_field("taskId")
        {
            self.end_stall_if_idle(agent, task_id, task_state, cx);
        }
        if let Some(lifecycle) = lifecycle {
            self.end_stall_if_no_longer_busy(agent, lifecycle, cx);
        }
        if is_sign_of_life && event.event_type == EventType::Heartbeat {
            self.remember_heartbeat(event, agent, cx);
        }
    }

    /// Keeps the parts of a heartbeat that are not recorded in the leader's memory.
    fn remember_heartbeat(&self, event: &AspEvent, agent: &Agent, cx: &mut Context<Self>) {
        if let Some(progress_seq) = event.integer_field("progressSeq") {
            self.on_progress(agent, progress_seq, event.string_field("health"), cx);
        }

        let sender = sender_key(cx.caller_name(), event);
        let live = cx.memory.live.entry(event.agent_id.clone()).or_default();
        live.highest_seqs.insert(sender, event.seq);
        live.activity = event.string_field("activity").map(str::to_owned);
        if let Some(Value::Object(metrics)) = event.fields.get("metrics") {
            live.metrics.clone_from(metrics);
        }
        usage::update_heartbeat_totals(&event.agent_id, cx);
    }
}

/// Redacts the fields that hold free text: `reason`, `activity` and `ext`. The others are ids and states.
fn redact_secrets(event: &AspEvent) -> Cow<'_, AspEvent> {
    if !has_secret(event) {
        return Cow::Borrowed(event);
    }

    let mut event = event.clone();
    if let Some(reason) = &mut event.reason {
        *reason = secret::redact(reason).into_owned();
    }
    if let Some(activity) = event.fields.get_mut("activity") {
        *activity = secret::redact_value(activity);
    }
    if let Some(ext) = &mut event.ext {
        for value in ext.values_mut() {
            *value = secret::redact_value(value);
        }
    }
    Cow::Owned(event)
}

fn has_secret(event: &AspEvent) -> bool {
    let is_in_text = |text: Option<&str>| text.and_then(secret::find_line).is_some();
    is_in_text(event.reason.as_deref())
        || is_in_text(event.string_field("activity"))
        || event.ext.as_ref().is_some_and(|ext| ext.values().any(secret::is_in_value))
}

/// Counts one event against the caller's quota for this agent, or refuses it if that is used up.
fn spend_event_quota(agent_id: &str, cx: &mut Context<Status>) -> Result<(), Refusal> {
    let new_limiter = || RateLimiter::new(cx.quotas.asp_events_per_second, RATE_LIMIT_BURST);
    let limiter = cx.memory.rate_limiters.entry(agent_id.to_owned()).or_insert_with(new_limiter);
    limiter.check(&cx.caller.name, "events about one agent", cx.now.monotonic)?;
    limiter.spend(&cx.caller.name, 1, cx.now.monotonic);
    Ok(())
}

fn parse_run_id(event: &AspEvent) -> Result<RunId, Refusal> {
    event.event_id.parse().map_err(|problem| Refusal::invalid("eventId", problem))
}

/// The caller's run, if the caller is this agent and another run has replaced its own.
fn callers_replaced_run(agent: &Agent, cx: &Context<Status>) -> Option<RunId> {
    let run = cx.caller.run.as_ref()?;
    let is_replaced = agent.id() == cx.caller_name().as_str() && *run != agent.snapshot.run;
    is_replaced.then(|| run.clone())
}

/// A replaced run may only deregister. That frees its own leases and claims, and does not affect the newer run.
fn ingest_from_replaced_run(event: &AspEvent, run: RunId, cx: &mut Context<Status>) -> Result<Accepted, Refusal> {
    let agent_id = &event.agent_id;
    if event.event_type != EventType::Deregister {
        let message = format!("another process has started as {agent_id}; stop this one, or give it a name of its own");
        return Err(Code::StaleFence.because(message));
    }
    announce(agent_id, AgentChange::RunEnded(run), cx);
    Ok(IGNORED)
}

/// Whether the same sender has already sent an event with this `seq` or a higher one.
fn is_out_of_order(event: &AspEvent, agent: &Agent, cx: &Context<Status>) -> bool {
    let sender = sender_key(cx.caller_name(), event);
    let recorded_seq = agent.highest_seqs.get(&sender);
    let heartbeat_seq = cx.memory.live.get(agent.id()).and_then(|live| live.highest_seqs.get(&sender));
    recorded_seq.max(heartbeat_seq).is_some_and(|highest| *highest >= event.seq)
}

/// Refuses a change to a task that has finished. The event's `from` is never checked, since real clients guess it.
fn require_task_unfinished(event: &AspEvent, agent: &Agent) -> Result<(), Refusal> {
    if event.dimension() == Some(Dimension::Task)
        && let Some(task_id) = event.string_field("taskId")
        && let Some(state) = agent.snapshot.tasks.get(task_id)
        && is_terminal(state)
    {
        let message =
            format!("task {task_id:?} is {state} and cannot leave that state; report a retry under a new taskId");
        return Err(Code::TaskFinished.because(message));
    }
    Ok(())
}

/// Whether the event must be recorded. All must, except a heartbeat that reports no new lifecycle or health.
fn changes_state(event: &AspEvent, before: &Snapshot) -> bool {
    let differs = |dimension, current: &str| reported_state(event, dimension).is_some_and(|state| state != current);
    event.event_type != EventType::Heartbeat
        || differs(Dimension::Lifecycle, &before.lifecycle)
        || differs(Dimension::Health, &before.health_self_reported)
}

fn update_availability(event: &AspEvent, agent: &Agent, cx: &mut Context<Status>) {
    let max_tasks = event.fields.get("metrics").and_then(|metrics| metrics["maxConcurrentTasks"].as_f64());
    let update = |current: &Availability| Availability {
        capabilities: current.capabilities.clone(),
        unavailable: unavailable_state(event, &agent.snapshot).map(str::to_owned),
        capacity: max_tasks.map(|count| count as u64).or(current.capacity),
    };
    announce_availability(agent.id(), update, cx);
}

/// If the agent wants no new work after this event, this is the state that says so.
fn unavailable_state<'a>(event: &'a AspEvent, before: &'a Snapshot) -> Option<&'a str> {
    if event.event_type == EventType::Deregister {
        return None;
    }
    let lifecycle = reported_lifecycle(event).unwrap_or(&before.lifecycle);
    let health = match reported_state(event, Dimension::Health) {
        Some(health) if source_of(event) == Source::Own => health,
        _ => &before.health_self_reported,
    };
    [lifecycle, health].into_iter().find(|state| UNAVAILABLE_STATES.contains(state))
}
