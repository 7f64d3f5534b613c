//! Sends an encoded request, and resends it under the same request id until it is answered or times out.
//!
//! This is part of the wire protocol and not a use of the retry helper: most resends follow silence and not an error,
//! and they have to stop before the bus forgets the request id.

use std::{iter::repeat_n, sync::atomic::Ordering::Relaxed, time::Duration};

use async_nats::{HeaderMap, Message, StatusCode, Subject};
use bytes::Bytes;
use crewbus_protocol::{
    Code, Refusal,
    error::check_reply,
    limits,
    subject::{AS_HEADER, PART_HEADER, RUN_HEADER, TRACE_HEADER},
    verb::{ReplyMode, VerbSpec},
};
use futures_util::{FutureExt, future::BoxFuture};
use serde::Serialize;
use tokio::time::{Instant, sleep, timeout};

use super::{Client, connection::PendingCall};

/// How long to wait for a reply before resending. A standby takes over after 1.5 s of silence, and with this interval
/// it has the request within two seconds.
const RESEND_INTERVAL: Duration = Duration::from_millis(400);
/// The same for a request that is expected to take a while: one that waits, or each part of a large one.
const SLOW_RESEND_INTERVAL: Duration = Duration::from_secs(1);
/// The pause after an attempt that failed.
const RETRY_DELAY: Duration = Duration::from_millis(100);
/// Once this many later requests have been sent under the same name, the bus may soon forget a request's id. A resend
/// could then take effect twice.
const MAX_LATER_REQUESTS: u64 = limits::MAX_REMEMBERED_REQUESTS as u64 * 9 / 10;
/// A long wait is requested in slices, so that the bus soon stops waiting for a caller that has died.
const WAIT_SLICE: Duration = Duration::from_secs(4);
/// Longer waits are shortened to this, so that adding one to the clock cannot overflow.
const MAX_WAIT: Duration = Duration::from_secs(u32::MAX as u64);

/// Where a request's id comes from.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum RequestId {
    Ours,
    InBody,
}

impl Client {
    /// Sends a request's JSON, and returns the JSON of its successful reply.
    pub(super) fn exchange(&self, spec: &'static VerbSpec, json: Vec<u8>) -> BoxFuture<'_, Result<Bytes, Refusal>> {
        self.exchange_with_id(spec, json, RequestId::Ours)
    }

    pub(super) fn exchange_with_id(
        &self,
        spec: &'static VerbSpec,
        json: Vec<u8>,
        request_id: RequestId,
    ) -> BoxFuture<'_, Result<Bytes, Refusal>> {
        async move { Exchange::new(self, spec, json, request_id, None).run().await }.boxed()
    }

    /// The same for a request that the bus may hold for up to `wait`.
    pub(super) fn exchange_with_wait(
        &self,
        spec: &'static VerbSpec,
        json: Vec<u8>,
        wait: Duration,
    ) -> BoxFuture<'_, Result<Bytes, Refusal>> {
        let deadline = Instant::now() + wait.min(MAX_WAIT);
        async move {
            loop {
                let started = Instant::now();
                let wait_until = (deadline > started).then_some(deadline);
                let reply = Exchange::new(self, spec, json.clone(), RequestId::Ours, wait_until).run().await;

                // If our resends were held up, the slice ran out and the bus ended the wait early. That answer is final
                // for its request id, so the rest of the wait needs a new request.
                let ended_early = started.elapsed() >= WAIT_SLICE && Instant::now() + SLOW_RESEND_INTERVAL < deadline;
                match reply {
                    Err(refusal) if ended_early && can_change_by_waiting(refusal.code) => continue,
                    reply => return reply,
                }
            }
        }
        .boxed()
    }

    fn headers(&self) -> HeaderMap {
        let mut headers = HeaderMap::new();
        if let Some(name) = &self.acting_as {
            headers.insert(AS_HEADER, name.as_str());
        }
        if let Some(run_id) = &self.run_id {
            headers.insert(RUN_HEADER, run_id.as_str());
        }
        if let Some(traceparent) = &self.traceparent {
            headers.insert(TRACE_HEADER, traceparent.as_str());
        }
        headers
    }
}

/// One request, from its first copy to its answer.
struct Exchange<'a> {
    client: &'a Client,
    spec: &'static VerbSpec,
    call: PendingCall<'a>,
    /// The request's JSON, with its `request_id` if it has one.
    body: Bytes,
    /// When the bus should stop waiting, for a request that waits.
    wait_until: Option<Instant>,
    /// When to stop resending.
    give_up_at: Instant,
    /// The client's count of remembered requests just before this one.
    earlier_requests: u64,
}

/// What came of sending one copy of a request, unless that was a final refusal.
enum Attempt {
    Answered(Bytes),
    /// There is no reply yet, which is expected while the bus waits or works through a large body.
    InProgress,
    /// Holds the reason, which the caller is given if no later attempt succeeds.
    Failed(String),
}

impl<'a> Exchange<'a> {
    fn new(
        client: &'a Client,
        spec: &'static VerbSpec,
        mut json: Vec<u8>,
        request_id: RequestId,
        wait_until: Option<Instant>,
    ) -> Self {
        let call = client.connection.begin_call();
        let is_remembered = is_remembered(spec);
        if request_id == RequestId::Ours && is_command(spec) && (is_remembered || wait_until.is_some()) {
            add_field(&mut json, "request_id", call.request_id());
        }

        let earlier_requests = client.remembered_requests.fetch_add(u64::from(is_remembered), Relaxed);
        let give_up_at = Instant::now() + client.timeout;
        Self { client, spec, call, body: json.into(), wait_until, give_up_at, earlier_requests }
    }

    async fn run(&mut self) -> Result<Bytes, Refusal> {
        loop {
            let problem = match self.attempt().await? {
                Attempt::Answered(reply) => return Ok(reply),
                Attempt::InProgress => {
                    // Time spent waiting does not count towards the timeout.
                    if self.wait_until.is_some() {
                        self.give_up_at = Instant::now() + self.client.timeout;
                    }
                    continue;
                }
                Attempt::Failed(problem) => problem,
            };

            sleep(RETRY_DELAY).await;
            if Instant::now() >= self.give_up_at || self.may_be_forgotten() {
                return Err(Code::Unavailable.because(format!("{problem}; `crewbus doctor` looks for the cause")));
            }
        }
    }

    async fn attempt(&self) -> Result<Attempt, Refusal> {
        let wait_left = self.wait_until.map(|until| until.saturating_duration_since(Instant::now()));
        let body = self.body_with_wait(wait_left);
        self.spec.check_size(body.len())?;

        // Nothing is sent without a connection. The library would queue it for later, and a stale command is worse than
        // a failed one.
        if !self.client.is_connected() {
            self.client.connection.check_token()?;
            return Ok(Attempt::Failed("the connection to the broker is down".to_owned()));
        }
        let part_count = self.send(body).await?;

        let is_slow = wait_left.is_some() || part_count > 1;
        let reply_timeout = if is_slow { SLOW_RESEND_INTERVAL * part_count } else { RESEND_INTERVAL };
        if let Ok(reply) = timeout(reply_timeout, self.call.next_reply()).await {
            return self.classify(reply);
        }

        let is_waiting = wait_left.is_some_and(|left| !left.is_zero());
        let is_uploading = part_count > 1 && Instant::now() < self.give_up_at + reply_timeout;
        if is_waiting || is_uploading {
            return Ok(Attempt::InProgress);
        }
        let service = self.spec.service;
        Ok(Attempt::Failed(format!("the {service} service did not answer, so it may or may not have acted")))
    }

    /// The body of one copy. For a request that waits, it asks for the next slice of the wait.
    fn body_with_wait(&self, wait_left: Option<Duration>) -> Bytes {
        match wait_left {
            Some(left) if is_command(self.spec) => {
                let mut json = self.body.to_vec();
                add_field(&mut json, "wait_ms", left.min(WAIT_SLICE).as_millis() as u64);
                json.into()
            }
            _ => self.body.clone(),
        }
    }

    /// Publishes a body, in parts if it is large, and returns the number of parts. Only the last has a reply subject.
    async fn send(&self, body: Bytes) -> Result<u32, Refusal> {
        let connection = &self.client.connection;
        let reply_to = &self.call.reply_to;
        let subject = Subject::from(connection.workspace.request_subject(self.spec, connection.credential.as_str()));
        let part_count = body.len().div_ceil(limits::MAX_PART_BYTES);

        // `repeat_n` does not clone its last item, so the usual request of one part costs no copy of the headers.
        let parts = body.chunks(limits::MAX_PART_BYTES).zip(repeat_n(self.client.headers(), part_count));
        for (number, (part, mut headers)) in (1..).zip(parts) {
            if part_count > 1 {
                headers.insert(PART_HEADER, format!("{reply_to} {number} {part_count}"));
            }
            let payload = body.slice_ref(part);
            let sent = if number == part_count {
                connection
                    .nats
                    .publish_with_reply_and_headers(subject.clone(), reply_to.clone(), headers, payload)
                    .await
            } else {
                connection.nats.publish_with_headers(subject.clone(), headers, payload).await
            };
            sent.map_err(|error| Code::Unavailable.because(format!("the request could not be sent: {error}")))?;
        }
        Ok(part_count as u32)
    }

    /// Sorts a reply into a success, a failure that is worth another attempt, or a final refusal.
    fn classify(&self, reply: Message) -> Result<Attempt, Refusal> {
        if reply.status == Some(StatusCode::NO_RESPONDERS) {
            return Ok(Attempt::Failed(format!("no {} service is running", self.spec.service)));
        }
        let Some(refusal) = refusal_in(&reply.payload) else { return Ok(Attempt::Answered(reply.payload)) };

        let is_passed_on = refusal.code == Code::RateLimited && !self.client.retries_rate_limits;
        if !is_passed_on && refusal.code.is_transient() && Instant::now() + RETRY_DELAY < self.give_up_at {
            Ok(Attempt::Failed(refusal.message))
        } else {
            Err(refusal)
        }
    }

    /// Whether so many requests have followed this one that the bus might not recognise a resend of it.
    fn may_be_forgotten(&self) -> bool {
        is_remembered(self.spec)
            && self.wait_until.is_none()
            && self.client.remembered_requests.load(Relaxed) - self.earlier_requests > MAX_LATER_REQUESTS
    }
}

/// Whether the bus remembers its answer to this verb, and gives the same one to a repeat.
fn is_remembered(spec: &VerbSpec) -> bool {
    spec.reply_mode == ReplyMode::Deduplicated
}

/// Whether the verb takes `request_id` and `wait_ms`. The published message formats, on their own subjects, do not.
fn is_command(spec: &VerbSpec) -> bool {
    spec.custom_subject.is_none()
}

fn can_change_by_waiting(code: Code) -> bool {
    matches!(code, Code::LeaseHeld | Code::NothingReady | Code::TaskBlocked | Code::TaskClaimed | Code::Undecided)
}

fn refusal_in(reply: &[u8]) -> Option<Refusal> {
    // The caller decodes a success into its own type, so it is not parsed here as well.
    if reply.starts_with(br#"{"ok":true"#) {
        return None;
    }
    check_reply(reply).err()
}

/// Adds a field to the end of a compact JSON object. Any other JSON is left as it is, for the bus to refuse.
fn add_field(json: &mut Vec<u8>, name: &str, value: impl Serialize) {
    if !json.ends_with(b"}") {
        return;
    }
    json.pop();
    if json != b"{" {
        json.push(b',');
    }
    serde_json::to_writer(&mut *json, name).expect("a string is plain data");
    json.push(b':');
    serde_json::to_writer(&mut *json, &value).expect("the value is plain data");
    json.push(b'}');
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_field_is_added_to_an_object_and_to_nothing_else() {
        for (before, after) in [
            ("{}", r#"{"wait_ms":5}"#),
            (r#"{"a":{}}"#, r#"{"a":{},"wait_ms":5}"#),
            ("[{}]", "[{}]"),
            (r#""}""#, r#""}""#),
        ] {
            let mut json = Vec::from(before);
            add_field(&mut json, "wait_ms", 5);
            assert_eq!(String::from_utf8(json).unwrap(), after);
        }
    }
}
