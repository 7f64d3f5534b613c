//! A verb is one kind of request to a service. This module describes verbs, and parses the requests that arrive.

use std::{fmt::Display, str::FromStr, sync::OnceLock, time::Duration};

use jsonschema::Validator;
use serde::{Serialize, de::DeserializeOwned};
use serde_json::Value;

use super::{
    error::{Code, Refusal},
    schema,
};
use crate::{Role, ServiceName, fingerprint, limits, shorten};

/// Every role but `guest`. A guest can only use the adapters.
pub const ANYONE: &[Role] =
    &[Role::Agent, Role::Judge, Role::Guardrail, Role::Supervisor, Role::Operator, Role::Observer, Role::Adapter];
/// Every role but `guest` and `observer`.
pub const MEMBERS: &[Role] =
    &[Role::Agent, Role::Judge, Role::Guardrail, Role::Supervisor, Role::Operator, Role::Adapter];
/// Every role but `observer`.
pub const MEMBERS_AND_GUESTS: &[Role] =
    &[Role::Agent, Role::Judge, Role::Guardrail, Role::Supervisor, Role::Operator, Role::Adapter, Role::Guest];
pub const ADAPTERS: &[Role] = &[Role::Adapter];
/// No role, which leaves the Chief and the services.
pub const CHIEF_ONLY: &[Role] = &[];

/// The only verb that `bus-enroller` may send.
pub const ENROL_VERB: &str = "enrol";

/// Enough room for most requests, with the fields that a client adds.
const REQUEST_CAPACITY_BYTES: usize = 512;

/// What must be written to the ledger before a service sends a verb's reply.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ReplyMode {
    /// The reply itself is recorded, so a repeat with the same `request_id` gets the same reply and has no effect.
    Deduplicated,
    /// A write that began after the request must complete, which proves that the leader has not been replaced.
    LeaderConfirmed,
    /// The reply waits only for what was decided before it, and for any events that the request records.
    Immediate,
}

/// The subject of a published message format, which is not sent to `cmd.<service>.<verb>`.
#[derive(Clone, Copy)]
pub struct CustomSubject {
    /// The subject's segment between the workspace and the sender.
    pub segment: &'static str,
    /// The field of the body that serves as its request id, if it has one.
    pub id_field: Option<&'static str>,
}

/// The description of one verb, from its row in a service's `verbs!` table.
pub struct VerbSpec {
    pub service: ServiceName,
    pub verb: &'static str,
    pub reply_mode: ReplyMode,
    /// The roles that may send it, besides the Chief and the services.
    pub roles: &'static [Role],
    /// Present if the body is a published message format, and not a command. It has the subject that replaces
    /// `cmd.<service>.<verb>`, and the name of the field that serves as the request id, if there is one.
    pub custom_subject: Option<CustomSubject>,
    /// The size limit of the body.
    pub max_bytes: usize,
    /// The committed schema of the body. The crate's `schemas` is a link to the folder at the repository's root.
    #[cfg(not(test))]
    pub(crate) schema_json: &'static str,
    #[cfg(test)]
    pub(crate) schema_source: SchemaSource,
    /// Compiled from the schema when the first request arrives.
    pub(crate) validator: OnceLock<Validator>,
}

/// What the test build has in place of an embedded schema, so that it compiles before a new verb has a file.
#[cfg(test)]
pub(crate) struct SchemaSource {
    /// The path of the body's schema, from the repository's root.
    pub request_file: &'static str,
    pub request: fn() -> Value,
    pub reply: fn() -> Value,
}

/// The body of a request.
///
/// Prefer [`Self::encode`] and [`Self::decode_reply`] to calling `serde_json` on these types. They are not generic, so
/// they are compiled once in this crate, and not again in each crate that sends the verb.
pub trait Verb: Serialize + DeserializeOwned {
    type Reply: Serialize + DeserializeOwned;

    fn spec() -> &'static VerbSpec;

    /// This request as a JSON object, without `request_id` and `wait_ms`.
    fn encode(&self) -> Vec<u8>;

    /// Reads the reply to this verb, which may be a refusal.
    fn decode_reply(reply: &[u8]) -> Result<Self::Reply, Refusal>;
}

/// A reply that is one page of a list.
pub trait Page {
    type Item;

    /// The items, and the cursor of the next page if there is one.
    fn into_parts(self) -> (Vec<Self::Item>, Option<String>);
}

/// The enum of all the requests that one service takes.
pub trait ServiceRequest: Sized {
    fn specs() -> &'static [&'static VerbSpec];

    /// Reads a body that has passed the schema of `spec`.
    fn from_value(spec: &VerbSpec, body: &Value) -> Result<Self, Refusal>;
}

/// A request that has passed its schema.
pub struct ParsedRequest<R> {
    pub spec: &'static VerbSpec,
    pub request: R,
    pub request_id: Option<String>,
    /// How long the caller is willing to wait, from `wait_ms`.
    pub wait: Duration,
    /// A hash of the verb and the body, which tells a repeat from a different request that reuses the id. It leaves out
    /// `wait_ms`, and is empty if there is no request id.
    pub digest: String,
}

/// The two fields that any command may add to its body.
struct CommandFields {
    request_id: Option<String>,
    wait: Duration,
}

impl VerbSpec {
    /// The part of the subject between the workspace and the sender.
    pub fn subject_path(&self) -> String {
        match self.custom_subject {
            Some(CustomSubject { segment: subject, .. }) => subject.to_owned(),
            None => format!("cmd.{}.{}", self.service, self.verb),
        }
    }

    /// Refuses a body of `bytes` bytes if that is too large for this verb.
    pub fn check_size(&self, bytes: usize) -> Result<(), Refusal> {
        let limit = self.max_bytes;
        if bytes <= limit {
            return Ok(());
        }
        let path = self.subject_path();
        let message = format!(
            "the body is {bytes} bytes and {path} takes at most {limit}; put long text in a file and send its path"
        );
        Err(Code::TooLarge.because(message).with_detail("limit", limit))
    }

    /// Parses a body as JSON, and checks its size, its depth and its schema.
    fn validate(&self, bytes: &[u8]) -> Result<Value, Refusal> {
        self.check_size(bytes.len())?;

        let bytes = if bytes.is_empty() { b"{}" } else { bytes };
        let text = str::from_utf8(bytes).map_err(not_json)?;
        // Unlike `from_slice`, this is compiled inside `serde_json`, which is optimised for speed.
        let body = Value::from_str(text).map_err(not_json)?;
        if json_depth(&body) > limits::MAX_JSON_DEPTH {
            return Err(
                Code::TooLarge.because(format!("the body is nested over {} deep; flatten it", limits::MAX_JSON_DEPTH))
            );
        }

        let validator = self.validator.get_or_init(|| self.compile_validator());
        schema::validate(validator, &body)?;
        Ok(body)
    }

    fn compile_validator(&self) -> Validator {
        #[cfg(not(test))]
        let json = self.schema_json.as_bytes();
        #[cfg(test)]
        let json = &std::fs::read(self.schema_source.request_file).expect("the verb's schema has been generated");

        schema::compile(&serde_json::from_slice(json).expect("generated schemas are JSON"))
    }

    /// Removes `request_id` and `wait_ms` from a command. A published format has neither, and keeps its id field.
    fn take_command_fields(&self, body: &mut Value) -> CommandFields {
        if let Some(CustomSubject { id_field, .. }) = self.custom_subject {
            let request_id = id_field.and_then(|field| body[field].as_str()).map(str::to_owned);
            return CommandFields { request_id, wait: Duration::ZERO };
        }

        let request_id = match remove_field(body, "request_id") {
            Value::String(id) => Some(id),
            _ => None,
        };
        // JSON Schema counts `1.0` as an integer, so this may be a float.
        let wait_ms = remove_field(body, "wait_ms").as_f64().unwrap_or_default();
        CommandFields { request_id, wait: Duration::from_millis(wait_ms as u64) }
    }
}

fn not_json(error: impl Display) -> Refusal {
    Code::Invalid.because(format!("the body is not valid JSON: {error}"))
}

/// The shared part of each [`Verb::encode`].
pub(crate) fn encode_request(request: &impl Serialize) -> Vec<u8> {
    let mut body = Vec::with_capacity(REQUEST_CAPACITY_BYTES);
    serde_json::to_writer(&mut body, request).expect("requests are plain data");
    body
}

/// Looks up one of a service's verbs. The refusal lists the verbs that it has.
pub fn find<R: ServiceRequest>(verb: &str) -> Result<&'static VerbSpec, Refusal> {
    find_in(R::specs(), verb)
}

fn find_in(specs: &[&'static VerbSpec], verb: &str) -> Result<&'static VerbSpec, Refusal> {
    if let Some(spec) = specs.iter().find(|spec| spec.verb == verb) {
        return Ok(spec);
    }
    let service = specs[0].service;
    let verb = shorten(verb, 40);
    let known_verbs: Vec<_> = specs.iter().map(|spec| spec.verb).collect();
    Err(Code::NotFound.because(format!("{service} has no verb {verb:?}; it has {}", known_verbs.join(", "))))
}

/// Validates and reads a body that has arrived for `verb`.
pub fn parse<R: ServiceRequest>(verb: &str, bytes: &[u8]) -> Result<ParsedRequest<R>, Refusal> {
    let spec = find::<R>(verb)?;
    let mut body = spec.validate(bytes)?;
    let CommandFields { request_id, wait } = spec.take_command_fields(&mut body);
    let request = R::from_value(spec, &body)?;
    let digest = if request_id.is_some() { digest(verb, body, bytes.len()) } else { String::new() };
    Ok(ParsedRequest { spec, request, request_id, wait, digest })
}

/// Hashes a request in a way that does not depend on its white space or on the order of its fields.
fn digest(verb: &str, mut body: Value, size_hint: usize) -> String {
    body.sort_all_objects();

    let mut text = Vec::with_capacity(verb.len() + 1 + size_hint);
    text.extend_from_slice(verb.as_bytes());
    text.push(b' ');
    serde_json::to_writer(&mut text, &body).expect("a JSON value can be written");
    format!("{:016x}", fingerprint(text))
}

/// Gives `null` if there is no such field.
fn remove_field(body: &mut Value, name: &str) -> Value {
    body.as_object_mut().and_then(|fields| fields.remove(name)).unwrap_or_default()
}

/// How many levels of arrays and objects a value has.
pub(crate) fn json_depth(value: &Value) -> usize {
    match value {
        Value::Array(items) => 1 + items.iter().map(json_depth).max().unwrap_or(0),
        Value::Object(fields) => 1 + fields.values().map(json_depth).max().unwrap_or(0),
        _ => 0,
    }
}
