//! Where an agent's message becomes a request: who sent it, where the reply may go, and whether the body is sound.

use std::{
    collections::HashMap,
    time::{Duration, Instant},
};

use async_nats::Message;
use crewbus_protocol::{
    Code, Name, Refusal, ServiceName, Workspace,
    between::Caller,
    limits::{self, Quotas},
    subject::{AS_HEADER, PART_HEADER, RUN_HEADER, TRACE_HEADER},
    verb::{self, Requests, Spec},
};
use crewbus_replica::{Allowances, Request};

use crate::spans;

/// All unfinished uploads together. Past it they are dropped, and their senders start again.
const UPLOADS_BYTES: usize = 4 * limits::IMPORT_BYTES;

pub(crate) enum Arrival<R> {
    Request(Request<R>),
    Refused {
        reply_to: String,
        refusal: Refusal,
    },
    /// There is nothing to do, or nobody to tell.
    Nothing,
}

struct Upload {
    id: String,
    parts: usize,
    body: Result<Vec<u8>, Refusal>,
}

pub(crate) struct Door {
    workspace: Workspace,
    uploads: HashMap<Name, Upload>,
    /// Checked before a body is read, so that a flood costs little.
    requests: Allowances,
    opened: Instant,
}

fn header<'a>(message: &'a Message, name: &'static str) -> Option<&'a str> {
    message
        .headers
        .as_ref()?
        .iter()
        .find(|(key, _)| AsRef::<str>::as_ref(key).eq_ignore_ascii_case(name))?
        .1
        .first()
        .map(|value| value.as_str())
}

fn caller(credential: Name, message: &Message) -> Result<Caller, Refusal> {
    let run =
        header(message, RUN_HEADER).map(str::parse).transpose().map_err(|why| Refusal::invalid(RUN_HEADER, why))?;
    let other =
        header(message, AS_HEADER).map(str::parse).transpose().map_err(|why| Refusal::invalid(AS_HEADER, why))?;
    let trace = header(message, TRACE_HEADER).and_then(spans::checked);
    Ok(match other.filter(|other| *other != credential) {
        Some(name) => Caller { name, acted_by: Some(credential), run, trace },
        None => Caller { name: credential, acted_by: None, run, trace },
    })
}

impl Door {
    pub fn new(workspace: Workspace, quotas: &Quotas) -> Self {
        let requests = Allowances::new(quotas.requests_per_second, Duration::from_secs(10));
        Self { workspace, uploads: HashMap::new(), requests, opened: Instant::now() }
    }

    fn count(&mut self, sender: &Name) -> Result<(), Refusal> {
        if !sender.is_chief() && !sender.is_service() {
            let now = self.opened.elapsed();
            self.requests.check(sender, "requests", now)?;
            self.requests.spend(sender, 1, now);
        }
        Ok(())
    }

    /// The subjects on which a service's requests arrive.
    pub fn subjects<R: Requests>(&self, service: ServiceName) -> Vec<String> {
        let doors = R::specs().iter().filter(|spec| spec.door.is_some());
        doors.map(|spec| self.workspace.inbound(spec, "*")).chain([self.workspace.commands(service)]).collect()
    }

    /// Only the last part of a request has a reply subject.
    pub fn is_last_part(message: &Message) -> bool {
        message.reply.is_some() && header(message, PART_HEADER).is_some()
    }

    /// `admit` is asked before a body in parts is kept.
    pub fn open<R: Requests>(
        &mut self,
        message: &Message,
        admit: impl Fn(&Caller, &Spec) -> Result<(), Refusal>,
    ) -> Arrival<R> {
        // The broker lets a token publish only where the last token is its own name.
        let mut tokens = message.subject.rsplit('.');
        let (Some(Ok(credential)), Some(verb)) = (tokens.next().map(str::parse::<Name>), tokens.next()) else {
            return Arrival::Nothing;
        };
        // The caller chooses the reply subject, and we publish with a service's rights.
        let prefix = self.workspace.reply_prefix(&credential);
        let reply_to = message.reply.as_ref().map(ToString::to_string);
        if reply_to.as_ref().is_some_and(|to| !to.strip_prefix(&prefix).is_some_and(|rest| rest.starts_with('.'))) {
            return Arrival::Nothing;
        }
        let is_command = tokens.count() > 2;
        let by_door = || R::specs().iter().find(|spec| spec.door.is_some_and(|(door, _)| door == verb));
        let verb = if is_command { verb } else { by_door().map_or(verb, |spec| spec.verb) };
        let read = self.count(&credential).and_then(|()| caller(credential.clone(), message)).and_then(|caller| {
            let parsed = match header(message, PART_HEADER) {
                None => Some(verb::parse(verb, &message.payload)?),
                Some(part) => {
                    let spec = verb::find::<R>(verb)?;
                    let whole = self.gather(credential, part, &message.payload, spec, admit(&caller, spec))?;
                    whole.map(|whole| verb::parse(verb, &whole)).transpose()?
                }
            };
            Ok(parsed.map(|parsed| (caller, parsed)))
        });
        match (read, reply_to) {
            (Ok(Some((caller, parsed))), reply_to) => Arrival::Request(Request { caller, parsed, reply_to }),
            (Err(refusal), Some(reply_to)) => Arrival::Refused { reply_to, refusal },
            _ => Arrival::Nothing,
        }
    }

    /// Adds a part to its sender's one upload, and gives the body with the last.
    fn gather(
        &mut self,
        sender: Name,
        part: &str,
        bytes: &[u8],
        spec: &Spec,
        admitted: Result<(), Refusal>,
    ) -> Result<Option<Vec<u8>>, Refusal> {
        let words: Vec<_> = part.split(' ').collect();
        let number = |at: usize| words.get(at).and_then(|word| word.parse::<usize>().ok());
        let (Some(n), Some(total)) = (number(1), number(2)) else {
            return Err(Refusal::invalid(PART_HEADER, "write UPLOAD N TOTAL"));
        };
        if self.uploads.values().flat_map(|upload| &upload.body).map(Vec::len).sum::<usize>() > UPLOADS_BYTES {
            self.uploads.clear();
        }
        let earlier = self.uploads.remove(&sender).filter(|upload| upload.id == words[0] && upload.parts + 1 == n);
        let body = match earlier {
            Some(upload) => upload.body,
            None if n == 1 => admitted.map(|()| Vec::new()),
            None => Err(Code::Unavailable.because("a part of the request went missing; send them all again")),
        };
        let body = body.and_then(|mut body| {
            spec.check_size(body.len() + bytes.len())?;
            body.extend(bytes);
            Ok(body)
        });
        if n >= total {
            return body.map(Some);
        }
        self.uploads.insert(sender, Upload { id: words[0].to_owned(), parts: n, body });
        Ok(None)
    }
}

/// Sends a reply, or a refusal in its place if it is too large for the broker.
pub(crate) async fn reply(nats: &async_nats::Client, to: String, mut body: String) {
    if body.len() > nats.max_payload() {
        body = Code::TooLarge
            .because(format!("the reply would be {} bytes, over the broker's limit; ask for less", body.len()))
            .to_json();
    }
    // A reply that is lost is asked for again.
    _ = nats.publish(to, body.into()).await;
}
