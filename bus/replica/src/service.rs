//! What a service implements, and what it is given.

use std::{borrow::Cow, time::Duration};

use crewbus_protocol::{
    Code, Fence, Name, Refusal, Role, RunId, ServiceName, Timestamp, Verb,
    between::{Caller, Change, News, Tell},
    definition::Permission,
    error::success,
    escalation::{Choice, EscalationToChiefAgentic, EscalationType, Situation},
    limits::Quotas,
    mail::{EngSystemMessage, MessageType, Payload},
    subject::Outbound,
    verb::Requests,
};
use serde::{Serialize, de::DeserializeOwned};
use uuid::Uuid;

use crate::{
    Crew, Finished, Migration, Now, When,
    record::{Entry, Fact, to_json},
    timers::Timers,
};

/// A service's rules. `decide` and `react` hold every rule and change nothing; `apply` records a fact and asks no
/// questions, so an old ledger replays whatever the rules have become.
///
/// The value is saved as JSON. A change to that JSON needs a step in [`Self::MIGRATIONS`].
pub trait Service: Default + PartialEq + Serialize + DeserializeOwned + Send + 'static {
    const NAME: ServiceName;
    /// The services whose news fills [`Context::crew`].
    const FOLLOWS: &'static [ServiceName] = &[ServiceName::Access, ServiceName::Registry];
    /// Whether `apply` ever calls [`Effects::finish`].
    const FINISHES: bool = false;
    /// The steps that bring saved state and finished things from version 1 to today's, oldest first. Adding one raises
    /// the version.
    const MIGRATIONS: &'static [Migration] = &[];

    type Request: Requests + Send;
    /// Must serialise as an object that begins with its `kind`.
    type Event: Serialize + DeserializeOwned + Send;
    type Timer: Ord + Clone + Send;
    /// What a leader knows and does not record. It starts empty at each takeover.
    type Memory: Default + Send;

    /// Answers a request. After an `Err`, nothing that was put in `cx` takes effect.
    fn decide(&self, request: &Self::Request, cx: &mut Context<Self>) -> Result<Outcome<Self>, Refusal>;

    fn react(&self, _cause: Cause<Self::Timer>, _cx: &mut Context<Self>) {}

    fn apply(&mut self, event: &Self::Event, at: Timestamp, effects: &mut Effects<Self::Timer>);

    /// The timers that a new leader must start.
    fn timers(&self) -> Vec<(Self::Timer, When)> {
        Vec::new()
    }

    /// Rebuilds the fields that a snapshot leaves out.
    fn reindex(&mut self) {}

    /// The trace that an event belongs to, if that is not the one of the request that caused it.
    fn trace_of(&self, _event: &Self::Event) -> Option<&String> {
        None
    }

    /// Whether the grant that a [`Reply::granting`] announced still stands.
    fn still_grants(&self, _fence: Fence) -> bool {
        true
    }
}

/// Anything but a request that a service may act on.
pub enum Cause<Timer> {
    Timer(Timer),
    Told(Tell),
    /// [`Context::crew`] already shows it.
    News(News),
    /// The request with this ticket has been answered after waiting.
    WaitEnded(String),
}

pub enum Outcome<S> {
    Reply(Reply<S>),
    /// Decide again when this key is woken, and a last time when the caller's patience ends.
    Wait(String),
    /// Another service must speak first. [`Context::answer`] or [`Context::retry`] ends it, under any leader.
    Pending,
}

type Render<S> = Box<dyn FnOnce(&S, &Finished) -> Result<String, Refusal>>;

pub struct Reply<S> {
    pub(crate) body: Body<S>,
    pub(crate) grant: Option<Fence>,
}

pub(crate) enum Body<S> {
    Ready(String),
    Refusal(Refusal),
    AfterApply(Render<S>),
}

impl<S> Reply<S> {
    pub fn of(result: &impl Serialize) -> Self {
        Self { body: Body::Ready(success(result)), grant: None }
    }

    /// A reply made from the state as this decision's events leave it.
    pub fn after<T: Serialize>(read: impl FnOnce(&S, &Finished) -> Result<T, Refusal> + 'static) -> Self {
        Self::rendered(move |service, finished| read(service, finished).map(|result| success(&result)))
    }

    /// As [`Self::after`], for a reply that borrows from the state and so makes its own JSON.
    pub fn rendered(render: impl FnOnce(&S, &Finished) -> Result<String, Refusal> + 'static) -> Self {
        Self { body: Body::AfterApply(Box::new(render)), grant: None }
    }

    /// A refusal that, unlike an `Err`, keeps the decision's events.
    pub fn refusal(refusal: Refusal) -> Self {
        Self { body: Body::Refusal(refusal), grant: None }
    }

    pub fn granting(self, fence: Fence) -> Self {
        Self { grant: Some(fence), ..self }
    }
}

impl<S> From<Reply<S>> for Result<Outcome<S>, Refusal> {
    fn from(reply: Reply<S>) -> Self {
        Ok(Outcome::Reply(reply))
    }
}

/// What follows from an event besides the change of state. Only a leader acts on timers and wake-ups.
pub struct Effects<Timer> {
    pub(crate) finished: Vec<(String, String)>,
    pub(crate) timers: Vec<(Timer, Option<When>)>,
    pub(crate) unless_running: Vec<(Timer, When)>,
    pub(crate) woken: Vec<Cow<'static, str>>,
}

impl<Timer> Default for Effects<Timer> {
    fn default() -> Self {
        Self { finished: Vec::new(), timers: Vec::new(), unless_running: Vec::new(), woken: Vec::new() }
    }
}

impl<Timer> Effects<Timer> {
    /// Moves something out of memory and into the index.
    pub fn finish(&mut self, key: impl ToString, value: &impl Serialize) {
        self.finished.push((key.to_string(), to_json(value)));
    }

    /// Starts a timer, or starts it again.
    pub fn arm(&mut self, timer: Timer, when: When) {
        self.timers.push((timer, Some(when)));
    }

    /// Starts a timer, but leaves one that is running to run out.
    pub fn arm_once(&mut self, timer: Timer, when: When) {
        self.unless_running.push((timer, when));
    }

    pub fn disarm(&mut self, timer: Timer) {
        self.timers.push((timer, None));
    }

    /// Decides again, oldest first, the requests that wait on `key`.
    pub fn wake(&mut self, key: impl Into<Cow<'static, str>>) {
        self.woken.push(key.into());
    }
}

/// All that one decision asks for.
pub(crate) struct Decision<S: Service> {
    pub entries: Vec<Entry<S::Event>>,
    pub effects: Effects<S::Timer>,
    pub publishes: Vec<(Outbound, String)>,
    /// Pending requests, each with its reply or with `None` to decide it again.
    pub settled: Vec<(String, Option<Reply<S>>)>,
}

impl<S: Service> Decision<S> {
    /// Gives each event its trace, and each tell that of the decision's events.
    pub fn traced(mut self, service: &S, caller: &Caller) -> Self {
        let mut shared = None;
        for entry in &mut self.entries {
            if let Entry::Fact(fact) = entry {
                fact.trace = service.trace_of(&fact.event).or(caller.trace.as_ref()).cloned();
                shared = shared.or_else(|| fact.trace.clone());
            }
        }
        let Some(trace) = shared else { return self };
        for entry in &mut self.entries {
            if let Entry::Told { tell, .. } = entry {
                *tell = Tell::Traced { trace: trace.clone(), tell: Box::new(tell.clone()) };
            }
        }
        self
    }
}

impl<S: Service> Default for Decision<S> {
    fn default() -> Self {
        Self { entries: Vec::new(), effects: Effects::default(), publishes: Vec::new(), settled: Vec::new() }
    }
}

/// What a decision may know, and where it puts what it decides.
pub struct Context<'a, S: Service> {
    pub now: Now,
    /// In `react`, the service itself.
    pub caller: &'a Caller,
    /// Names the request. A repeat has the same ticket.
    pub ticket: &'a str,
    /// The service that passed the request on, if one did.
    pub asked_by: Option<ServiceName>,
    pub can_wait: bool,
    pub crew: &'a Crew,
    pub finished: Finished<'a>,
    pub memory: &'a mut S::Memory,
    pub quotas: &'a Quotas,
    /// Where outsiders reach the gateway, if this process knows.
    pub gateway_url: Option<&'a str>,
    pub(crate) timers: &'a Timers<S::Timer>,
    pub(crate) decision: Decision<S>,
}

impl<S: Service> Context<'_, S> {
    pub fn me(&self) -> &Name {
        &self.caller.name
    }

    pub fn has_role(&self, role: Role) -> bool {
        self.crew.has_role(self.me(), role)
    }

    /// The run that a new grant belongs to. Refuses a caller that may take on nothing new.
    pub fn may_start(&self) -> Result<Option<RunId>, Refusal> {
        self.crew.may_start(self.caller)
    }

    /// Refuses a caller that lacks a permission. `deed` follows "may not".
    pub fn require(&self, permission: Permission, deed: &str) -> Result<(), Refusal> {
        self.crew.require_permission(self.me(), permission, deed)
    }

    /// Refuses a caller who already has as many of `what` as its quota allows. `cure` says how to get room.
    pub fn within_quota(
        &self,
        has: usize,
        quota: impl Fn(&Quotas) -> usize,
        what: &str,
        cure: &str,
    ) -> Result<(), Refusal> {
        let limit = quota(self.quotas);
        if has < limit || self.has_role(Role::Chief) {
            return Ok(());
        }
        Err(Code::TooLarge
            .because(format!("{} has reached its quota of {limit} {what}; {cure}", self.me()))
            .with("limit", limit))
    }

    /// How long a countdown has left.
    pub fn remaining(&self, timer: &S::Timer) -> Option<Duration> {
        self.timers.remaining(timer, self.now)
    }

    /// Records a public event of the caller's doing.
    pub fn record(&mut self, event: S::Event) {
        self.push(self.me().as_str().to_owned(), None, event);
    }

    /// Records a public event under the agent that it concerns.
    pub fn record_for(&mut self, agent_id: impl AsRef<str>, event: S::Event) {
        self.push(agent_id.as_ref().to_owned(), None, event);
    }

    /// Records an event that only `audience` and the Chief may see.
    pub fn record_private(&mut self, agent_id: &Name, audience: Vec<Name>, event: S::Event) {
        self.push(agent_id.as_str().to_owned(), Some(audience), event);
    }

    fn push(&mut self, agent_id: String, audience: Option<Vec<Name>>, event: S::Event) {
        let Caller { name, acted_by, .. } = self.caller;
        let another = Some(name).filter(|name| name.as_str() != agent_id && !name.is_service());
        let acted_by = acted_by.as_ref().or(another).cloned();
        self.decision.entries.push(Entry::Fact(Fact {
            ts: self.now.wall,
            agent_id,
            acted_by,
            audience,
            trace: None,
            event,
        }));
    }

    /// What this decision has recorded so far.
    pub fn recorded(&self) -> impl Iterator<Item = &S::Event> {
        self.decision
            .entries
            .iter()
            .filter_map(|entry| if let Entry::Fact(fact) = entry { Some(&fact.event) } else { None })
    }

    /// Tells status that a quarantine holds here, if that is the news. It is stored with what was done about it.
    pub fn confirm_quarantine(&mut self, news: &News) {
        if let Change::Quarantined(serial) = news.change {
            self.tell(ServiceName::Status, Tell::Enforced { name: news.name.clone(), serial, by: S::NAME });
        }
    }

    pub fn announce(&mut self, name: &Name, change: Change) {
        self.decision.entries.push(Entry::Announced(News { name: name.clone(), change }));
    }

    pub fn tell(&mut self, to: ServiceName, tell: Tell) {
        self.decision.entries.push(Entry::Told { to, tell });
    }

    /// Has another service carry out `request` for `caller`. Its reply comes as a `Tell::Answer` with this ticket.
    pub fn ask<V: Verb>(&mut self, caller: Caller, request: &V) {
        self.ask_for(self.ticket, caller, request);
    }

    /// As [`Self::ask`], for a request that is pending already.
    pub fn ask_for<V: Verb>(&mut self, ticket: &str, caller: Caller, request: &V) {
        let body = serde_json::to_value(request).expect("requests are plain data");
        let (ticket, verb) = (ticket.to_owned(), V::spec().verb.to_owned());
        self.tell(V::spec().service, Tell::Ask { ticket, caller, verb, body });
    }

    /// The caller, as this adapter speaks for it. The Chief's requests are passed on as they came.
    pub fn on_behalf(&self) -> Caller {
        let acted_by = if self.has_role(Role::Chief) { self.caller.acted_by.clone() } else { Some(S::NAME.speaker()) };
        Caller { acted_by, ..self.caller.clone() }
    }

    /// Refuses all but this service's own workers, which call it on the public subjects.
    pub fn require_own(&self) -> Result<(), Refusal> {
        match *self.me() == S::NAME.speaker() {
            true => Ok(()),
            false => Err(Code::Forbidden.because(format!("only the {} service itself sends this", S::NAME))),
        }
    }

    /// Writes to an agent as this service. `about` tells the message from all others of the service.
    pub fn write_to(&mut self, to: &Name, about: &str, message_type: MessageType, payload: Payload) {
        let id = self.new_id(&format!("{to} {about}"));
        let message = EngSystemMessage::new(id, self.now.wall, S::NAME.speaker(), to.clone(), message_type, payload);
        self.tell(ServiceName::Mail, Tell::Deliver(Box::new(message)));
    }

    /// Asks the Chief as this service. The question stays open until it is decided, or its topic is [`Self::clear`]ed.
    pub fn alarm(&mut self, topic: &str, kind: EscalationType, situation: Situation, options: Vec<Choice>) {
        let (id, me) = (self.new_id(topic), S::NAME.speaker());
        let question = EscalationToChiefAgentic::new(id, self.now.wall, me.clone(), kind, situation, options);
        self.ask_for("", Caller::new(me), &EscalationToChiefAgentic { topic: Some(topic.to_owned()), ..question });
    }

    pub fn clear(&mut self, topic: &str) {
        self.tell(ServiceName::Escalation, Tell::AllClear { from: S::NAME, topic: topic.to_owned() });
    }

    /// Tells an agent or the Chief something that needs no answer.
    pub fn inform(&mut self, to: &Name, summary: &str) {
        self.write_to(
            to,
            summary,
            MessageType::StatusUpdate,
            Payload::saying(summary.to_owned(), serde_json::Value::Null),
        );
    }

    /// An id that follows from the service, the time and `about`, so that a run can be replayed.
    pub fn new_id(&self, about: &str) -> Uuid {
        Uuid::new_v5(&Uuid::NAMESPACE_OID, format!("{} {} {about}", S::NAME, self.now.wall).as_bytes())
    }

    pub fn answer(&mut self, ticket: &str, reply: Reply<S>) {
        self.decision.settled.push((ticket.to_owned(), Some(reply)));
    }

    /// Decides a pending request afresh, if its caller is still there.
    pub fn retry(&mut self, ticket: &str) {
        self.decision.settled.push((ticket.to_owned(), None));
    }

    /// Publishes once the decision is durable.
    pub fn publish(&mut self, subject: Outbound, body: &impl Serialize) {
        self.decision.publishes.push((subject, to_json(body)));
    }

    /// Timers and wake-ups that need no event. They take effect after those of the events.
    pub fn effects(&mut self) -> &mut Effects<S::Timer> {
        &mut self.decision.effects
    }

    /// Waits on `key` if the caller will wait, and otherwise gives `reply`.
    pub fn wait_or(&self, key: impl ToString, reply: impl FnOnce() -> Reply<S>) -> Result<Outcome<S>, Refusal> {
        Ok(if self.can_wait { Outcome::Wait(key.to_string()) } else { Outcome::Reply(reply()) })
    }
}
