//! Turns an agent's NATS message into a request: who sent it, which verb it is for, and where the reply may go.
//!
//! The body is left unparsed, since its type depends on the service.

use std::{
    borrow::Cow,
    time::{Duration, Instant},
};

use async_nats::Message;
use crewbus_protocol::{
    Name, Refusal, ServiceName, Workspace,
    limits::Quotas,
    service_message::Caller,
    subject::{AS_HEADER, PART_HEADER, RUN_HEADER, TRACE_HEADER},
    verb::VerbSpec,
};
use crewbus_replica::{RateLimiter, VerbTable};

use crate::{spans, uploads::Uploads};

/// How far a sender may run ahead of its quota of requests.
const REQUEST_BURST: Duration = Duration::from_secs(10);

/// What a message turned out to be.
pub(crate) enum Decoded<'a> {
    Request {
        request: RawRequest<'a>,
        reply_to: Option<String>,
    },
    Refused {
        refusal: Refusal,
        reply_to: Option<String>,
    },
    /// The message needs no answer. It is an early part of a large request, or it cannot be answered safely.
    Nothing,
}

pub(crate) struct RawRequest<'a> {
    pub caller: Caller,
    pub verb: &'a str,
    pub body: Cow<'a, [u8]>,
}

/// Decodes the messages for one service in one workspace.
pub(crate) struct RequestDecoder {
    workspace: Workspace,
    verbs: VerbTable,
    uploads: Uploads,
    /// It is checked before a body is read, so that a flood of requests costs little.
    rate_limiter: RateLimiter,
    /// The zero of the rate limiter's clock.
    started: Instant,
}

impl RequestDecoder {
    pub fn new(workspace: Workspace, verbs: VerbTable, quotas: &Quotas) -> Self {
        let rate_limiter = RateLimiter::new(quotas.requests_per_second, REQUEST_BURST);
        Self { workspace, verbs, uploads: Uploads::default(), rate_limiter, started: Instant::now() }
    }

    /// The subjects on which the service's requests arrive: each verb's custom subject, and the one for all commands.
    pub fn subjects(&self, service: ServiceName) -> Vec<String> {
        let with_custom_subject = self.verbs.specs.iter().filter(|spec| spec.custom_subject.is_some());
        let mut subjects: Vec<_> = with_custom_subject.map(|spec| self.workspace.request_subject(spec, "*")).collect();
        subjects.push(self.workspace.command_wildcard(service));
        subjects
    }

    /// `authorize` says whether the caller may send the verb. It is asked before a body that comes in parts is kept.
    pub fn decode<'a>(
        &mut self,
        message: &'a Message,
        authorize: impl Fn(&Caller, &VerbSpec) -> Result<(), Refusal>,
    ) -> Decoded<'a> {
        let Some((sender, verb)) = self.sender_and_verb(&message.subject) else {
            tracing::debug!("ignored a message on {}, which names no valid sender", message.subject);
            return Decoded::Nothing;
        };
        let reply_to = message.reply.as_ref().map(ToString::to_string);
        if reply_to.as_ref().is_some_and(|subject| !self.is_own_inbox(subject, &sender)) {
            tracing::debug!("ignored a message from {sender}, whose reply subject is outside its inbox");
            return Decoded::Nothing;
        }

        match self.read_request(message, sender, verb, authorize) {
            Ok(Some(request)) => Decoded::Request { request, reply_to },
            Ok(None) => Decoded::Nothing,
            Err(refusal) => Decoded::Refused { refusal, reply_to },
        }
    }

    /// Reads `crew.<workspace>.cmd.<service>.<verb>.<sender>` or `crew.<workspace>.<custom subject>.<sender>`.
    ///
    /// The sender can be trusted, because the broker lets a token publish only on subjects that end with its own name.
    fn sender_and_verb<'a>(&self, subject: &'a str) -> Option<(Name, &'a str)> {
        let mut segments = subject.rsplit('.');
        let sender = segments.next()?.parse().ok()?;
        let segment = segments.next()?;
        let is_command = segments.count() > 2;
        if is_command {
            return Some((sender, segment));
        }

        let spec =
            self.verbs.specs.iter().find(|spec| spec.custom_subject.is_some_and(|custom| custom.segment == segment));
        Some((sender, spec.map_or(segment, |spec| spec.verb)))
    }

    /// The sender chooses the reply subject and we publish with a service's rights, so no other subject is allowed.
    fn is_own_inbox(&self, reply_to: &str, sender: &Name) -> bool {
        reply_to.strip_prefix(&self.workspace.reply_prefix(sender)).is_some_and(|rest| rest.starts_with('.'))
    }

    /// Returns `None` if more parts are to come.
    fn read_request<'a>(
        &mut self,
        message: &'a Message,
        sender: Name,
        verb: &'a str,
        authorize: impl Fn(&Caller, &VerbSpec) -> Result<(), Refusal>,
    ) -> Result<Option<RawRequest<'a>>, Refusal> {
        self.count_request(&sender)?;
        let caller = read_caller(sender, message)?;
        let Some(part_header) = header(message, PART_HEADER) else {
            return Ok(Some(RawRequest { caller, verb, body: Cow::Borrowed(&message.payload) }));
        };

        let spec = (self.verbs.find)(verb)?;
        let authorized = authorize(&caller, spec);
        let body = self.uploads.add_part(caller.credential(), part_header, &message.payload, spec, authorized)?;
        Ok(body.map(|body| RawRequest { caller, verb, body: Cow::Owned(body) }))
    }

    /// Charges one request to the sender's quota. The Chief and the services have none.
    fn count_request(&mut self, sender: &Name) -> Result<(), Refusal> {
        if !sender.is_chief() && !sender.is_service() {
            let now = self.started.elapsed();
            self.rate_limiter.check(sender, "requests", now)?;
            self.rate_limiter.spend(sender, 1, now);
        }
        Ok(())
    }
}

/// Whether this message completes a request that came in parts. Only the last part has a reply subject.
pub(crate) fn is_last_part(message: &Message) -> bool {
    message.reply.is_some() && header(message, PART_HEADER).is_some()
}

fn read_caller(sender: Name, message: &Message) -> Result<Caller, Refusal> {
    let run = header(message, RUN_HEADER).map(str::parse).transpose();
    let run = run.map_err(|reason| Refusal::invalid(RUN_HEADER, reason))?;
    let acting_as = header(message, AS_HEADER).map(str::parse).transpose();
    let acting_as = acting_as.map_err(|reason| Refusal::invalid(AS_HEADER, reason))?;
    let trace = header(message, TRACE_HEADER).and_then(spans::normalize_traceparent);

    Ok(match acting_as {
        Some(name) if name != sender => Caller { name, acted_by: Some(sender), run, trace },
        _ => Caller { name: sender, acted_by: None, run, trace },
    })
}

/// The first value of a header, whatever the case of its name.
fn header<'a>(message: &'a Message, name: &'static str) -> Option<&'a str> {
    let headers = message.headers.as_ref()?;
    let (_, values) = headers.iter().find(|(key, _)| AsRef::<str>::as_ref(key).eq_ignore_ascii_case(name))?;
    values.first().map(|value| value.as_str())
}
