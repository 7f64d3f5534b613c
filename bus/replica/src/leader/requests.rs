//! The path of a request from its arrival to its answer.

use crewbus_protocol::{Code, Refusal, Role, fingerprint, service_message::ServiceMessage, verb::ReplyMode};

use super::{
    FollowUp, Turn,
    batch::NewAnswer,
    job::{HeldWork, Job, NeedsSync, PENDING_TIMEOUT},
    wait_list::{Waiter, WaitsFor},
};
use crate::{
    archive::ArchiveIndex,
    crew::Crew,
    dyn_service::{Decided, DecisionInputs, DynRequest},
    io::{IncomingRequest, Output},
    record::{Entry, Forwarder},
    service::{Decision, DynOutcome, DynReply, ReplyBody, Resolution},
};

impl Turn<'_> {
    pub(super) fn receive_request(&mut self, request: IncomingRequest<DynRequest>) {
        let job = self.new_job(request, None);
        if let Some(why) = self.leader.writes.overload(self.now) {
            self.refuse_for_overload(job, &why);
        } else if self.leader.follower.must_hold(&job.caller.name) {
            self.hold_until_synced(HeldWork::Request(job));
        } else {
            self.process_request(job);
        }
    }

    pub(super) fn new_job(&mut self, request: IncomingRequest<DynRequest>, forwarded_by: Option<Forwarder>) -> Job {
        let IncomingRequest { caller, parsed, reply_to } = request;
        let arrival_number = self.leader.wait_list.next_arrival_number();
        let request_id = if forwarded_by.is_some() { None } else { parsed.request_id.as_deref() };

        // Each name that a credential acts for has its own request ids, and its own window of remembered answers.
        let name = caller.name.as_str();
        let request_key = match (request_id, &caller.acted_by) {
            (Some(id), None) => [name, "/", id].concat(),
            (Some(id), Some(credential)) => [credential.as_str(), ">", name, "/", id].concat(),
            (None, _) => format!("{}#{}.{arrival_number}", caller.credential(), self.leader.epoch),
        };
        Job {
            key_fingerprint: request_id.map(|_| fingerprint(&request_key)),
            request_key,
            arrival_number,
            wait_until: self.now.monotonic + parsed.wait,
            caller,
            parsed,
            reply_subjects: Vec::from_iter(reply_to),
            forwarded_by,
            is_synced: false,
            has_waited: false,
        }
    }

    /// Takes a caller's request through deduplication, quotas and the service's rules, as one step.
    pub(super) fn process_request(&mut self, job: Job) {
        let Some(job) = self.intercept_repeat(job) else { return };
        if let Err(refusal) = self.check_quotas(&job) {
            self.refuse_now(job, &refusal);
            return;
        }

        let credential = job.caller.credential().clone();
        let bytes_before = self.leader.writes.open_batch_bytes();
        if let Err(NeedsSync(job)) = self.decide(job) {
            self.hold_until_synced(HeldWork::Request(*job));
        }
        let bytes_written = self.leader.writes.open_batch_bytes() - bytes_before;
        self.leader.ledger_bytes_limiter.spend(&credential, bytes_written as u64, self.now.monotonic);
        self.finish_step();
    }

    /// These refusals are not recorded, since that would be one more way to fill the ledger.
    fn check_quotas(&self, job: &Job) -> Result<(), Refusal> {
        let credential = job.caller.credential();
        // An adapter speaks for many callers, and limits each of them itself.
        if credential.is_adapter() || self.core.state.crew.has_role(credential, Role::Chief) {
            return Ok(());
        }

        let max_waiters = self.core.settings.quotas.waiters;
        if !job.parsed.wait.is_zero() && self.leader.wait_list.count_for(credential) >= max_waiters {
            let message =
                format!("{credential} has {max_waiters} requests waiting, which is its quota; let some finish");
            return Err(Code::RateLimited.because(message));
        }

        let spec = job.parsed.spec;
        let writes_to_ledger = spec.reply_mode == ReplyMode::Deduplicated || spec.custom_subject.is_some();
        if writes_to_ledger {
            self.leader.ledger_bytes_limiter.check(credential, "bytes of ledger", self.now.monotonic)?;
        }
        Ok(())
    }

    /// Runs the service's rules on a request, and then answers it or leaves it waiting.
    pub(super) fn decide(&mut self, mut job: Job) -> Result<(), NeedsSync> {
        let Some(Decided { outcome, decision }) = self.run_rules(&job) else {
            return Err(NeedsSync(Box::new(job)));
        };
        self.carry_out(decision, &job.caller);
        job.is_synced = true;

        match outcome {
            DynOutcome::Reply(reply) => {
                // Such a reply may confirm a lease or a claim. Only a write that begins after the request proves that
                // this replica still leads, even if there is nothing to record.
                if job.parsed.spec.reply_mode != ReplyMode::Immediate {
                    self.leader.writes.require_write();
                }
                self.answer(job, reply);
            }
            DynOutcome::Wait(key) => {
                job.has_waited = true;
                self.add_waiter(job, WaitsFor::Key(key));
            }
            DynOutcome::Pending => {
                self.record_entry(Entry::Pending {
                    request_key: job.request_key.clone(),
                    digest: job.digest_to_remember().to_owned(),
                    forwarded_by: job.forwarded_by.clone(),
                });
                self.add_waiter(job, WaitsFor::OtherService);
            }
        }
        Ok(())
    }

    /// Returns `None`, with the state unchanged, instead of a refusal that an unread agent update might overturn.
    fn run_rules(&mut self, job: &Job) -> Option<Decided> {
        let inputs = DecisionInputs {
            now: self.now,
            caller: &job.caller,
            request_key: &job.request_key,
            forwarded_by: job.forwarded_by.as_ref().map(|forwarder| forwarder.service),
            can_wait: job.wait_until > self.now.monotonic && !self.leader.wait_list.is_full(),
            crew: &self.core.state.crew,
            archive: ArchiveIndex { store: self.index, unstored: &self.leader.unstored_archive },
            settings: &self.core.settings,
        };
        let may_refuse = |refusal: &Refusal| job.is_synced || !Crew::could_be_outdated(refusal);

        let result = match inputs.crew.authorize(&job.caller, job.parsed.spec) {
            Ok(()) => self.service.decide(&job.parsed.request, &inputs, &may_refuse),
            Err(refusal) => Err(refusal),
        };
        match result {
            Ok(decided) => Some(decided),
            Err(refusal) if may_refuse(&refusal) => {
                let reply = DynReply { body: ReplyBody::Refusal(refusal), grant: None };
                Some(Decided { outcome: DynOutcome::Reply(reply), decision: Decision::default() })
            }
            Err(_) => None,
        }
    }

    /// Decides a request from the wait list. It was synced before it began to wait, so it is never held again.
    fn decide_waiter(&mut self, mut job: Job) {
        job.is_synced = true;
        let result = self.decide(job);
        debug_assert!(result.is_ok(), "a synced request is always decided");
    }

    /// Decides a waiting request again, unless it is pending or has left the wait list.
    pub(super) fn decide_again(&mut self, request_key: &str) {
        if self.core.state.dedup.pending.contains_key(request_key) {
            return;
        }
        if let Some(waiter) = self.leader.wait_list.take(request_key) {
            self.decide_waiter(waiter.job);
        }
    }

    pub(super) fn add_waiter(&mut self, job: Job, waits_for: WaitsFor) {
        let deadline = match waits_for {
            WaitsFor::Key(_) => job.wait_until,
            WaitsFor::OtherService => job.wait_until.max(self.now.monotonic + PENDING_TIMEOUT),
        };
        self.leader.wait_list.add(Waiter { job, waits_for, deadline });
    }

    pub(super) fn end_overdue_waits(&mut self) {
        while let Some(waiter) = self.leader.wait_list.take_overdue(self.now.monotonic) {
            match waiter.waits_for {
                WaitsFor::Key(_) => self.decide_waiter(waiter.job),
                WaitsFor::OtherService => {
                    let message = format!(
                        "the {} service is waiting for another service; repeat the request to learn the outcome",
                        self.core.info.name
                    );
                    self.refuse_now(waiter.job, &Code::Unavailable.because(message));
                }
            }
            self.finish_step();
        }
    }

    /// Ends a pending request. Its job is absent if it timed out here, or if it came to an earlier leader.
    pub(super) fn resolve_pending(&mut self, request_key: String, resolution: Resolution) {
        let Some(pending) = self.core.state.dedup.pending.get(&request_key).cloned() else { return };
        self.record_entry(Entry::Settled { request_key: request_key.clone() });

        let Resolution::Answer(reply) = resolution else {
            self.leader.follow_ups.push_back(FollowUp::DecideAgain(request_key));
            return;
        };
        let waiter = self.leader.wait_list.take(&request_key);
        let body = self.render_and_remember(reply, &request_key, None, &pending.digest);
        if let Some(forwarder) = pending.forwarded_by {
            self.reply_to_service(forwarder, body);
        } else if let Some(waiter) = waiter {
            self.reply_to_caller(waiter.job, body);
        }
    }

    fn answer(&mut self, job: Job, reply: DynReply) {
        let body = self.render_and_remember(reply, &job.request_key, job.key_fingerprint, job.digest_to_remember());
        match job.forwarded_by {
            Some(forwarder) => self.reply_to_service(forwarder, body),
            None => self.reply_to_caller(job, body),
        }
    }

    /// Returns a reply's JSON. Unless `digest` is empty, it also records the reply, for a repeat of the request.
    /// `key_fingerprint` only saves computing it again.
    fn render_and_remember(
        &mut self,
        reply: DynReply,
        request_key: &str,
        key_fingerprint: Option<u64>,
        digest: &str,
    ) -> String {
        let rendered = match reply.body {
            ReplyBody::Json(json) => Ok(json),
            ReplyBody::Refusal(refusal) => Err(refusal),
            ReplyBody::FromState(render) => {
                let archive = ArchiveIndex { store: self.index, unstored: &self.leader.unstored_archive };
                render(self.service.state(), &archive)
            }
        };
        // After `unavailable` the caller tries again, and must not get the same answer.
        let is_final = !matches!(rendered, Err(Refusal { code: Code::Unavailable, .. }));
        let body = rendered.unwrap_or_else(|refusal| refusal.to_json());

        if is_final && !digest.is_empty() {
            let answer = NewAnswer {
                request_key: request_key.to_owned(),
                key_fingerprint: key_fingerprint.unwrap_or_else(|| fingerprint(request_key)),
                at_ms: self.leader.dedup_clock_ms(self.now),
            };
            self.leader.repeats.note_unstored_answer(answer.key_fingerprint);
            self.leader.writes.open_batch().add_answer(answer, digest, &body, reply.grant);
        }
        body
    }

    pub(super) fn reply_to_service(&mut self, forwarder: Forwarder, body: String) {
        let message = ServiceMessage::ForwardedReply { request_key: forwarder.request_key, reply: body };
        self.record_entry(Entry::MessageQueued { to: forwarder.service, message });
    }

    fn reply_to_caller(&mut self, job: Job, body: String) {
        if job.has_waited {
            self.leader.follow_ups.push_back(FollowUp::WaitEnded(job.request_key));
        }
        self.reply_when_stored(job.reply_subjects, body);
    }

    pub(super) fn reply_when_stored(&mut self, mut subjects: Vec<String>, body: String) {
        // There is nearly always one subject, and then the body is not copied.
        let Some(last_subject) = subjects.pop() else { return };
        for subject in subjects {
            self.output_when_stored(Output::Reply { to: subject, body: body.clone() });
        }
        self.output_when_stored(Output::Reply { to: last_subject, body });
    }

    /// Sends a transient refusal. It promises nothing, so it need not wait for a write.
    pub(super) fn refuse_now(&mut self, job: Job, refusal: &Refusal) {
        for subject in job.reply_subjects {
            self.core.outputs.push(Output::Reply { to: subject, body: refusal.to_json() });
        }
    }

    /// Refuses a request with `unavailable`, because of a problem that other requests have too.
    pub(super) fn refuse_for_overload(&mut self, job: Job, message: &str) {
        if self.leader.overload_log.should_log(self.now) {
            tracing::warn!("{} is refusing requests: {message}", self.core.info.name);
        }
        self.refuse_now(job, &Code::Unavailable.because(message));
    }
}
