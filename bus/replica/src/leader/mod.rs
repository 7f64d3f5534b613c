//! The replica that decides. It runs ahead of the ledger in memory, and lets nothing out until the ledger agrees.

mod batch;
mod following;
mod repeats;
mod requests;
mod telling;
mod waiting;
mod writing;

use std::{borrow::Cow, collections::VecDeque, time::Duration};

use crewbus_protocol::between::Caller;

use self::{following::Following, repeats::Repeats, telling::Couriers, waiting::Waiting, writing::Writer};
use crate::{
    Allowances, Beacon, Cause, Context, Effects, Fault, Finished, Index, Input, MemoryIndex, Now, Output, Peer,
    Service,
    record::Entry,
    replica::{Core, TICK},
    service::Decision,
    timers::Timers,
};

pub(crate) enum Lost {
    /// Nothing was decided, so the state is still good.
    Takeover,
    Leadership,
}

pub(crate) struct Leader<S: Service> {
    epoch: u64,
    /// What the dedup clock read at the takeover, and when that was.
    clock_base: (u64, Duration),
    memory: S::Memory,
    timers: Timers<S::Timer>,
    writer: Writer,
    repeats: Repeats<S>,
    waiting: Waiting<S>,
    following: Following<S>,
    couriers: Couriers,
    /// What each agent has left of its quota of ledger bytes.
    allowances: Allowances,
    /// Finished by decisions that are not stored yet.
    unstored: MemoryIndex,
    /// Things to do before the next input.
    agenda: VecDeque<Chore>,
    next_tick: Duration,
}

enum Chore {
    Wake(Cow<'static, str>),
    Retry(String),
    WaitEnded(String),
}

impl<S: Service> Leader<S> {
    /// Begins the takeover. It listens already, so that a rival's probe finds it, but decides nothing until it wins.
    pub fn new(core: &mut Core<S>, now: Now) -> Self {
        core.outputs.push(Output::Listen(true));
        let mut timers = Timers::new();
        core.state.service.timers().into_iter().for_each(|(timer, when)| timers.set(timer, Some(when), now.steady));
        Self {
            epoch: core.head.epoch + 1,
            clock_base: (core.state.dedup.clock_ms, now.steady),
            memory: S::Memory::default(),
            timers,
            writer: Writer::new(),
            repeats: Repeats::new(),
            waiting: Waiting::new(),
            following: Following::new(&core.state),
            couriers: Couriers::new(&core.state),
            allowances: Allowances::new(core.settings.quotas.ledger_bytes_per_second, Duration::from_secs(3_600)),
            unstored: MemoryIndex::new(),
            agenda: VecDeque::new(),
            next_tick: now.steady,
        }
    }

    pub fn is_established(&self) -> bool {
        self.writer.is_established()
    }

    pub fn is_writing(&self) -> bool {
        self.writer.is_busy()
    }

    pub fn wake_at(&self, now: Now) -> Duration {
        // While a write is out, its result comes before any timer may fire.
        let timer = self.timers.next(now).filter(|_| !self.writer.is_busy()).map(|left| now.steady + left);
        [timer, self.waiting.next_deadline(), self.writer.retry_at()]
            .into_iter()
            .flatten()
            .fold(self.next_tick, Ord::min)
    }
}

/// A leader with all that it needs to take one input.
pub(crate) struct Turn<'a, S: Service> {
    pub leader: &'a mut Leader<S>,
    pub core: &'a mut Core<S>,
    pub now: Now,
    pub index: &'a dyn Index,
}

impl<S: Service> Turn<'_, S> {
    pub fn handle(&mut self, input: Input<S::Request>) -> Result<Option<Lost>, Fault> {
        match input {
            Input::Request(request) => self.receive(request),
            Input::Peer(Peer::Tells { from, first, tells }) => self.receive_tells(from, first, tells),
            Input::Peer(Peer::Ack { from, n }) => self.receive_ack(from, n),
            Input::Beacon(beacon) if beacon.service != S::NAME => self.leader.following.hear(beacon),
            Input::Beacon(beacon) if beacon.epoch > self.leader.epoch => self.leader.writer.doubt(),
            Input::Beacon(_) | Input::NoLeader => {}
            Input::Disturbed => self.leader.writer.doubt(),
            Input::Written { id, result } => return Ok(self.written(id, result)),
            Input::Read { id, result } if self.leader.writer.is_checking(id) => return Ok(self.checked(result)),
            Input::Recalled { id, result } => self.recalled(id, result),
            Input::Read { id, result } => self.followed(id, result)?,
        }
        Ok(None)
    }

    pub fn advance(&mut self) {
        let tick = self.now.steady >= self.leader.next_tick;
        if tick {
            self.leader.next_tick = self.now.steady + TICK;
        }
        if self.leader.is_established() {
            self.follow(tick);
            self.recall();
            self.end_overdue_waits();
            self.fire_timers();
            self.send_tells(tick);
            if tick {
                self.beacon();
            }
        }
        self.write();
    }

    fn beacon(&mut self) {
        if self.leader.writer.is_sure() {
            let (head, news) = (self.core.head.seq, self.core.head.news);
            self.core.outputs.push(Output::Beacon(Beacon { service: S::NAME, epoch: self.leader.epoch, head, news }));
        }
    }

    /// A timer fires only once a write begun after it was due has come back in good time. Otherwise a broker that is
    /// away, which stops renewals too, would look like a holder that is away.
    fn fire_timers(&mut self) {
        while let Some(timer) =
            self.leader.writer.proven_at().and_then(|then| self.leader.timers.pop_due(then, self.now))
        {
            self.react(Cause::Timer(timer));
            self.finish_step();
        }
        if !self.leader.writer.is_busy() && self.leader.timers.next(self.now) == Some(Duration::ZERO) {
            self.leader.writer.open();
        }
    }

    /// Gives `rule` the state and a context, and collects what it decided.
    fn consult<T>(&mut self, about: About, rule: impl FnOnce(&S, &mut Context<S>) -> T) -> (T, Decision<S>) {
        let About { caller, ticket, asked_by, can_wait } = about;
        let Leader { memory, timers, unstored, .. } = &mut *self.leader;
        let (now, crew, finished) = (self.now, &self.core.state.crew, Finished { index: self.index, unstored });
        let decision = Decision::default();
        let service = &self.core.state.service;
        let quotas = &self.core.settings.quotas;
        let gateway_url = self.core.settings.gateway_url.as_deref();
        let mut cx = Context {
            now,
            caller,
            ticket,
            asked_by,
            can_wait,
            crew,
            finished,
            memory,
            quotas,
            gateway_url,
            timers,
            decision,
        };
        (rule(service, &mut cx), cx.decision.traced(service, caller))
    }

    fn react(&mut self, cause: Cause<S::Timer>) {
        self.react_in(None, cause);
    }

    fn react_in(&mut self, trace: Option<String>, cause: Cause<S::Timer>) {
        let caller = &Caller { trace, ..Caller::new(S::NAME.speaker()) };
        let about = About { caller, ticket: "", asked_by: None, can_wait: false };
        let ((), decision) = self.consult(about, |service, cx| service.react(cause, cx));
        self.enact(decision);
    }

    fn enact(&mut self, decision: Decision<S>) {
        decision.entries.into_iter().for_each(|entry| self.enter(entry));
        self.take_effects(decision.effects);
        for (subject, body) in decision.publishes {
            self.emit(Output::Publish { subject, body });
        }
        for (ticket, reply) in decision.settled {
            self.settle(ticket, reply);
        }
    }

    /// Applies an entry now, and adds it to the next write.
    fn enter(&mut self, entry: Entry<S::Event>) {
        let mut effects = Effects::default();
        self.core.state.apply(&entry, &mut effects);
        self.leader.writer.open().add(entry);
        self.take_effects(effects);
    }

    fn take_effects(&mut self, effects: Effects<S::Timer>) {
        for (key, value) in effects.finished {
            self.leader.writer.open().finished.push(key.clone());
            self.leader.unstored.insert(key, value);
        }
        for (timer, when) in effects.timers {
            self.leader.timers.set(timer, when, self.now.steady);
        }
        for (timer, when) in effects.unless_running {
            if self.leader.timers.remaining(&timer, self.now).is_none() {
                self.leader.timers.set(timer, Some(when), self.now.steady);
            }
        }
        for key in effects.woken {
            let repeated = matches!(self.leader.agenda.back(), Some(Chore::Wake(last)) if *last == key);
            self.leader.agenda.extend((!repeated && !self.leader.waiting.is_empty()).then_some(Chore::Wake(key)));
        }
    }

    /// Lets `output` out once all that has been decided so far is stored.
    fn emit(&mut self, output: Output) {
        match self.leader.writer.last() {
            Some(batch) => batch.outputs.push(output),
            None => self.core.outputs.push(output),
        }
    }

    /// Serves those whom a step woke before anyone new. A batch may end here, and never inside a step.
    fn finish_step(&mut self) {
        self.leader.writer.close_if_full(self.core.settings.batch_bytes);
        while let Some(chore) = self.leader.agenda.pop_front() {
            match chore {
                Chore::Wake(key) => self.leader.waiting.on(&key).iter().for_each(|ticket| self.decide_again(ticket)),
                Chore::Retry(ticket) => self.decide_again(&ticket),
                Chore::WaitEnded(ticket) => self.react(Cause::WaitEnded(ticket)),
            }
            self.leader.writer.close_if_full(self.core.settings.batch_bytes);
        }
    }
}

/// The parts of a [`Context`] that depend on the request.
struct About<'a> {
    caller: &'a Caller,
    ticket: &'a str,
    asked_by: Option<crewbus_protocol::ServiceName>,
    can_wait: bool,
}
