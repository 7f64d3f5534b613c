//! Hides a service's own types behind trait objects.
//!
//! The program has many services, and generic code is compiled again for each one. So the leader, the standby, and the
//! readers of records and snapshots are not generic, and reach their service through the two traits here. Keep what is
//! generic in this file small.

use std::{any::Any, time::Duration};

use crewbus_protocol::ServiceEvent;
use crewbus_protocol::{
    Fence, Refusal, ServiceName, Timestamp,
    service_message::Caller,
    verb::{self, ParsedRequest},
};
use serde_json::value::RawValue;

use crate::{
    archive::{ArchiveIndex, ArchivedItem},
    crew::Crew,
    io::map_parsed,
    json::to_raw_json,
    service::{Cause, Context, Decision, DynOutcome, DynReply, Effects, ReplyBody, Service, ServiceInfo, TimerChange},
    settings::ReplicaSettings,
    time::Now,
    timers::Timers,
};

/// The buffer of events keeps at most this much room between decisions, so that one large import does not pin memory.
const MAX_SPARE_EVENTS: usize = 16;

/// A [`Service::Request`] of any service.
pub(crate) type DynRequest = Box<dyn Any + Send>;
/// A [`Service::Timer`] of any service.
pub(crate) type DynTimer = Box<dyn Any>;

pub(crate) fn box_request(request: impl Any + Send) -> DynRequest {
    Box::new(request)
}

/// The state of any service. It can be saved, loaded and replayed.
pub(crate) trait DynState: Any + Send {
    fn info(&self) -> ServiceInfo;

    fn save_json(&self) -> Box<RawValue>;

    /// Replaces the state. Call [`Self::finish_loading`] before using it.
    fn load_json(&mut self, json: &RawValue) -> serde_json::Result<()>;

    /// Calls [`Service::rebuild_indexes`].
    fn finish_loading(&mut self);

    /// Applies a stored event, and returns the items that it archives.
    fn replay_event(&mut self, json: &RawValue, at: Timestamp) -> serde_json::Result<Vec<ArchivedItem>>;

    /// Calls [`Service::is_grant_valid`].
    fn has_valid_grant(&self, fence: Fence) -> bool;
}

impl<S: Service> DynState for S {
    fn info(&self) -> ServiceInfo {
        ServiceInfo::of::<S>()
    }

    fn save_json(&self) -> Box<RawValue> {
        to_raw_json(self)
    }

    fn load_json(&mut self, json: &RawValue) -> serde_json::Result<()> {
        *self = serde_json::from_str(json.get())?;
        Ok(())
    }

    fn finish_loading(&mut self) {
        self.rebuild_indexes();
    }

    fn replay_event(&mut self, json: &RawValue, at: Timestamp) -> serde_json::Result<Vec<ArchivedItem>> {
        let event = S::Event::from_json(json.get())?;
        let mut effects = Effects::default();
        self.apply(&event, at, &mut effects);
        Ok(effects.archived)
    }

    fn has_valid_grant(&self, fence: Fence) -> bool {
        self.is_grant_valid(fence)
    }
}

/// The parts of a [`Context`] that the leader supplies.
pub(crate) struct DecisionInputs<'a> {
    pub now: Now,
    pub caller: &'a Caller,
    pub request_key: &'a str,
    pub forwarded_by: Option<ServiceName>,
    pub can_wait: bool,
    pub crew: &'a Crew,
    pub archive: ArchiveIndex<'a>,
    pub settings: &'a ReplicaSettings,
}

/// A request that has been decided.
pub(crate) struct Decided {
    pub outcome: DynOutcome,
    pub decision: Decision,
}

/// Any service, with the timers and the memory that it has while it leads.
///
/// `decide` and `react` apply the events and the timer changes of their decision before they return. The leader must
/// then carry out the rest of it, which is in the [`Decision`].
pub(crate) trait DynService {
    fn state(&self) -> &dyn DynState;

    fn state_mut(&mut self) -> &mut dyn DynState;

    /// Empties the leader's memory, and starts the timers that the state calls for.
    fn start_leading(&mut self, now: Now);

    /// Checks and reads the body of a request that another service has forwarded.
    fn parse_request(&self, verb: &str, body: &str) -> Result<ParsedRequest<DynRequest>, Refusal>;

    /// Calls [`Service::decide`]. After an `Err`, the state and the timers are unchanged.
    ///
    /// A [`crate::Reply::refusal`] normally keeps its events. One that fails `may_refuse` becomes an `Err` instead.
    fn decide(
        &mut self,
        request: &DynRequest,
        inputs: &DecisionInputs,
        may_refuse: &dyn Fn(&Refusal) -> bool,
    ) -> Result<Decided, Refusal>;

    /// Calls [`Service::react`].
    fn react(&mut self, cause: Cause<DynTimer>, inputs: &DecisionInputs) -> Decision;

    fn time_until_next_timer(&self, now: Now) -> Option<Duration>;

    /// See [`Timers::pop_due`].
    fn pop_due_timer(&mut self, as_of: Now, now: Now) -> Option<DynTimer>;

    fn restart_countdowns(&mut self, now: Now);
}

/// The part of a replica that has the service's own types.
pub(crate) struct ServiceInstance<S: Service> {
    pub state: S,
    memory: S::LeaderMemory,
    timers: Timers<S::Timer>,
    /// An empty buffer that each decision borrows for its events, to save an allocation.
    spare_events: Vec<(S::Event, Timestamp)>,
}

impl<S: Service> ServiceInstance<S> {
    pub fn new() -> Self {
        Self {
            state: S::default(),
            memory: S::LeaderMemory::default(),
            timers: Timers::new(),
            spare_events: Vec::new(),
        }
    }

    fn context<'a>(&'a mut self, inputs: &DecisionInputs<'a>, decision: &'a mut Decision) -> Context<'a, S> {
        Context {
            now: inputs.now,
            caller: inputs.caller,
            request_key: inputs.request_key,
            forwarded_by: inputs.forwarded_by,
            can_wait: inputs.can_wait,
            crew: inputs.crew,
            archive: inputs.archive,
            memory: &mut self.memory,
            quotas: &inputs.settings.quotas,
            gateway_url: inputs.settings.gateway_url.as_deref(),
            service: &self.state,
            timers: &self.timers,
            events: std::mem::take(&mut self.spare_events),
            effects: Effects::default(),
            decision,
        }
    }

    /// Applies a decision's events, each with its effects, and then the effects that the decision itself asked for.
    fn apply_decision(
        &mut self,
        mut events: Vec<(S::Event, Timestamp)>,
        own_effects: Effects<S::Timer>,
        decision: &mut Decision,
        now: Now,
    ) {
        for (event, at) in &events {
            let mut effects = Effects::default();
            self.state.apply(event, *at, &mut effects);
            self.apply_effects(effects, decision, now);
        }
        self.apply_effects(own_effects, decision, now);

        events.clear();
        events.shrink_to(MAX_SPARE_EVENTS);
        self.spare_events = events;
    }

    /// Makes the changes to timers, and leaves the other effects in `decision` for the leader.
    fn apply_effects(&mut self, effects: Effects<S::Timer>, decision: &mut Decision, now: Now) {
        for change in effects.timer_changes {
            match change {
                TimerChange::Start(timer, deadline) => self.timers.start(timer, deadline, now),
                TimerChange::Cancel(timer) => self.timers.cancel(&timer),
            }
        }
        for (timer, deadline) in effects.timers_unless_running {
            if !self.timers.is_running(&timer) {
                self.timers.start(timer, deadline, now);
            }
        }
        decision.add_effects(effects.archived, effects.wake_keys);
    }
}

impl<S: Service> DynService for ServiceInstance<S> {
    fn state(&self) -> &dyn DynState {
        &self.state
    }

    fn state_mut(&mut self) -> &mut dyn DynState {
        &mut self.state
    }

    fn start_leading(&mut self, now: Now) {
        self.memory = S::LeaderMemory::default();
        self.timers = Timers::new();
        for (timer, deadline) in self.state.timers_at_takeover() {
            self.timers.start(timer, deadline, now);
        }
    }

    fn parse_request(&self, verb: &str, body: &str) -> Result<ParsedRequest<DynRequest>, Refusal> {
        let parsed = verb::parse::<S::Request>(verb, body.as_bytes())?;
        Ok(map_parsed(parsed, box_request))
    }

    fn decide(
        &mut self,
        request: &DynRequest,
        inputs: &DecisionInputs,
        may_refuse: &dyn Fn(&Refusal) -> bool,
    ) -> Result<Decided, Refusal> {
        let request = request.downcast_ref().expect("a replica gets only its own service's requests");
        let mut decision = Decision::default();
        let mut cx = self.context(inputs, &mut decision);
        let outcome = match cx.service.decide(request, &mut cx)?.into_dyn() {
            DynOutcome::Reply(DynReply { body: ReplyBody::Refusal(refusal), .. }) if !may_refuse(&refusal) => {
                return Err(refusal);
            }
            outcome => outcome,
        };

        let Context { events, effects, .. } = cx;
        self.apply_decision(events, effects, &mut decision, inputs.now);
        Ok(Decided { outcome, decision })
    }

    fn react(&mut self, cause: Cause<DynTimer>, inputs: &DecisionInputs) -> Decision {
        let cause = match cause {
            Cause::Timer(timer) => Cause::Timer(*timer.downcast().expect("the timer came from `pop_due_timer`")),
            Cause::Message(message) => Cause::Message(message),
            Cause::AgentUpdate(update) => Cause::AgentUpdate(update),
            Cause::WaitEnded(request_key) => Cause::WaitEnded(request_key),
        };
        let mut decision = Decision::default();
        let mut cx = self.context(inputs, &mut decision);
        cx.service.react(cause, &mut cx);

        let Context { events, effects, .. } = cx;
        self.apply_decision(events, effects, &mut decision, inputs.now);
        decision
    }

    fn time_until_next_timer(&self, now: Now) -> Option<Duration> {
        self.timers.time_until_next(now)
    }

    fn pop_due_timer(&mut self, as_of: Now, now: Now) -> Option<DynTimer> {
        let timer = self.timers.pop_due(as_of, now)?;
        Some(Box::new(timer))
    }

    fn restart_countdowns(&mut self, now: Now) {
        self.timers.restart_countdowns(now);
    }
}
