//! A request's way from arrival to answer.

use std::time::Duration;

use crewbus_protocol::{
    Code, Refusal, Role, ServiceName,
    between::{Caller, Tell},
    fingerprint,
    verb::{Answered, Parsed},
};

use super::{About, Chore, Turn, batch::Given, following::Held, waiting::Parked};
use crate::{
    Crew, Finished, Now, Outcome, Output, Reply, Request, Service,
    dedup::Pending,
    record::Entry,
    service::{Body, Decision},
};

/// How long a caller is kept waiting for another service before it hears `unavailable`.
const PENDING_PATIENCE: Duration = Duration::from_secs(5);

/// A request in the leader's hands.
pub(super) struct Job<S: Service> {
    pub ticket: String,
    /// The ticket's fingerprint, if the caller gave an id and so may repeat the request.
    pub mark: Option<u64>,
    pub arrival: u64,
    pub caller: Caller,
    pub parsed: Parsed<S::Request>,
    pub reply_to: Vec<String>,
    /// The service that passed it on, and that service's ticket.
    asker: Option<(ServiceName, String)>,
    pub wait_until: Duration,
    /// Whether the crew's standing has been read since it arrived.
    pub synced: bool,
    has_waited: bool,
}

impl<S: Service> Job<S> {
    /// Whether it has been held so long that its caller may have given up. A stale command is worse than a failed one.
    pub fn is_stale(&self, now: Now) -> bool {
        now.steady + self.parsed.wait > self.wait_until + PENDING_PATIENCE
    }

    fn pending(&self) -> Pending {
        let remembered = self.parsed.spec.answered == Answered::Once && self.asker.is_none();
        Pending {
            digest: if remembered { self.parsed.digest.clone() } else { String::new() },
            asker: self.asker.clone(),
        }
    }
}

impl<S: Service> Turn<'_, S> {
    pub(super) fn job(&mut self, request: Request<S::Request>, asker: Option<(ServiceName, String)>) -> Job<S> {
        let Request { caller, parsed, reply_to } = request;
        let (arrival, name) = (self.leader.waiting.next_arrival(), caller.name.as_str());
        let id = parsed.request_id.as_ref().filter(|_| asker.is_none());
        // Each name that a credential acts for has ids, and a window, of its own.
        let ticket = match (id, &caller.acted_by) {
            (Some(id), None) => [name, "/", id].concat(),
            (Some(id), Some(credential)) => [credential.as_str(), ">", name, "/", id].concat(),
            (None, _) => format!("{}#{}.{arrival}", caller.credential(), self.leader.epoch),
        };
        let mark = id.map(|_| fingerprint(&ticket));
        let (reply_to, wait_until) = (reply_to.into_iter().collect(), self.now.steady + parsed.wait);
        Job { ticket, mark, arrival, caller, parsed, reply_to, asker, wait_until, synced: false, has_waited: false }
    }

    pub(super) fn receive(&mut self, request: Request<S::Request>) {
        let job = self.job(request, None);
        match self.leader.writer.has_room(self.now) {
            Err(refusal) => self.turn_away(job, &refusal),
            Ok(()) if self.leader.following.must_hold(&job.caller.name) => self.hold(Held::Request(job)),
            Ok(()) => self.start(job),
        }
    }

    /// Gives a passing refusal, which promises nothing and so waits for nothing.
    pub(super) fn turn_away(&mut self, job: Job<S>, refusal: &Refusal) {
        self.core.outputs.extend(job.reply_to.into_iter().map(|to| Output::Reply { to, body: refusal.to_json() }));
    }

    pub(super) fn start(&mut self, job: Job<S>) {
        let Some(job) = self.catch_repeat(job) else { return };
        if let Err(refusal) = self.check_quotas(&job) {
            return self.turn_away(job, &refusal);
        }
        let (credential, before) = (job.caller.credential().clone(), self.leader.writer.open_bytes());
        if let Some(job) = self.decide(job) {
            self.hold(Held::Request(job));
        }
        let written = self.leader.writer.open_bytes() - before;
        self.leader.allowances.spend(&credential, written as u64, self.now.steady);
        self.finish_step();
    }

    /// These refusals are not recorded, since that would be one more way to fill the ledger.
    fn check_quotas(&self, job: &Job<S>) -> Result<(), Refusal> {
        let (credential, spec, quotas) = (job.caller.credential(), job.parsed.spec, &self.core.settings.quotas);
        // An adapter speaks for many, and bounds each of them itself.
        if credential.is_adapter() || self.core.state.crew.has_role(credential, Role::Chief) {
            return Ok(());
        }
        if !job.parsed.wait.is_zero() && self.leader.waiting.count(credential) >= quotas.waiters {
            let message =
                format!("{credential} has {} requests waiting, which is its quota; let some finish", quotas.waiters);
            return Err(Code::RateLimited.because(message));
        }
        match spec.answered == Answered::Once || spec.door.is_some() {
            true => self.leader.allowances.check(credential, "bytes of ledger", self.now.steady),
            false => Ok(()),
        }
    }

    /// Gives the job back if it would be refused on a view of the crew that may be behind.
    pub(super) fn decide(&mut self, mut job: Job<S>) -> Option<Job<S>> {
        let can_wait = job.wait_until > self.now.steady && !self.leader.waiting.is_full();
        let asked_by = job.asker.as_ref().map(|(service, _)| *service);
        let about = About { caller: &job.caller, ticket: &job.ticket, asked_by, can_wait };
        let (result, mut decision) = self.consult(about, |service, cx| {
            cx.crew.admit(cx.caller, job.parsed.spec)?;
            service.decide(&job.parsed.request, cx)
        });
        let outcome = result.unwrap_or_else(|refusal| {
            decision = Decision::default();
            Outcome::Reply(Reply::refusal(refusal))
        });
        if let Outcome::Reply(Reply { body: Body::Refusal(refusal), .. }) = &outcome
            && !job.synced
            && Crew::could_be_outdated(refusal)
        {
            return Some(job);
        }
        self.enact(decision);
        job.synced = true;
        match outcome {
            Outcome::Wait(key) => self.park(Job { has_waited: true, ..job }, Some(key)),
            Outcome::Pending => {
                let Pending { digest, asker } = job.pending();
                self.enter(Entry::Pending { ticket: job.ticket.clone(), digest, asker });
                self.park(job, None);
            }
            Outcome::Reply(reply) => {
                if job.parsed.spec.answered != Answered::AtOnce {
                    self.leader.writer.open();
                }
                let (ticket, pending) = (job.ticket.clone(), job.pending());
                self.conclude(ticket, pending, reply, Some(job));
            }
        }
        None
    }

    pub(super) fn park(&mut self, job: Job<S>, key: Option<String>) {
        let at_least = if key.is_none() { self.now.steady + PENDING_PATIENCE } else { Duration::ZERO };
        self.leader.waiting.park(Parked { deadline: job.wait_until.max(at_least), job, key });
    }

    pub(super) fn decide_again(&mut self, ticket: &str) {
        if !self.core.state.dedup.pending.contains_key(ticket)
            && let Some(Parked { job, .. }) = self.leader.waiting.take(ticket)
        {
            self.decide(Job { synced: true, ..job });
        }
    }

    pub(super) fn end_overdue_waits(&mut self) {
        while let Some(Parked { job, key, .. }) = self.leader.waiting.take_overdue(self.now.steady) {
            if key.is_some() {
                self.decide(job);
            } else {
                let message =
                    format!("the {} service is waiting for another; repeat the request to learn the outcome", S::NAME);
                self.turn_away(job, &Code::Unavailable.because(message));
            }
            self.finish_step();
        }
    }

    /// Ends a pending request, with a reply or by deciding it again.
    pub(super) fn settle(&mut self, ticket: String, reply: Option<Reply<S>>) {
        let Some(pending) = self.core.state.dedup.pending.get(&ticket).cloned() else { return };
        self.enter(Entry::Settled { ticket: ticket.clone() });
        match reply {
            Some(reply) => {
                let job = self.leader.waiting.take(&ticket).map(|parked| parked.job);
                self.conclude(ticket, pending, reply, job);
            }
            None => self.leader.agenda.push_back(Chore::Retry(ticket)),
        }
    }

    fn conclude(&mut self, ticket: String, pending: Pending, reply: Reply<S>, job: Option<Job<S>>) {
        let rendered = match reply.body {
            Body::Ready(body) => Ok(body),
            Body::Refusal(refusal) => Err(refusal),
            Body::AfterApply(render) => {
                render(&self.core.state.service, &Finished { index: self.index, unstored: &self.leader.unstored })
            }
        };
        let is_final = !matches!(rendered, Err(Refusal { code: Code::Unavailable, .. }));
        let body = rendered.unwrap_or_else(|refusal| refusal.to_json());
        if is_final && !pending.digest.is_empty() {
            let mark = job.as_ref().and_then(|job| job.mark).unwrap_or_else(|| fingerprint(&ticket));
            let (base_ms, since) = self.leader.clock_base;
            let given = Given { ticket, mark, at_ms: base_ms + (self.now.steady - since).as_millis() as u64 };
            self.leader.repeats.answered(mark);
            self.leader.writer.open().add_answer(given, &pending.digest, &body, reply.grant);
        }
        if let Some((to, ticket)) = pending.asker {
            self.enter(Entry::Told { to, tell: Tell::Answer { ticket, reply: body } });
        } else if let Some(job) = job {
            self.leader.agenda.extend(job.has_waited.then_some(Chore::WaitEnded(job.ticket)));
            self.send_reply(job.reply_to, body);
        }
    }

    pub(super) fn send_reply(&mut self, mut subjects: Vec<String>, body: String) {
        let Some(last) = subjects.pop() else { return };
        subjects.into_iter().for_each(|to| self.emit(Output::Reply { to, body: body.clone() }));
        self.emit(Output::Reply { to: last, body });
    }
}
