//! Verbs: each kind of request, with its subject, its reply, who may send it and how it is answered.

use std::{sync::OnceLock, time::Duration};

use serde::{Serialize, de::DeserializeOwned};
use serde_json::Value;

use crate::{Code, Refusal, Role, ServiceName, fingerprint, limits, schema, shorten};

/// What a reply waits for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Answered {
    /// Its own record. A repeat of the `request_id` gets the same answer.
    Once,
    /// A write begun after the request, which proves that the leader still leads.
    Confirmed,
    /// Only what was decided before it, and whatever it records itself.
    AtOnce,
}

/// One row of the table of verbs.
pub struct Spec {
    pub service: ServiceName,
    pub verb: &'static str,
    pub answered: Answered,
    /// The roles that may send it, besides the Chief and the services.
    pub roles: &'static [Role],
    /// For a published message format: its own subject, and the field that serves as its request id.
    pub door: Option<(&'static str, Option<&'static str>)>,
    pub max_bytes: usize,
    pub request_schema: fn() -> Value,
    pub reply_schema: fn() -> Value,
    pub validator: OnceLock<jsonschema::Validator>,
}

/// Everyone but a guest, who can only use the adapters.
pub const ANYONE: &[Role] =
    &[Role::Agent, Role::Judge, Role::Guardrail, Role::Supervisor, Role::Operator, Role::Observer, Role::Adapter];
pub const MEMBERS_AND_GUESTS: &[Role] =
    &[Role::Agent, Role::Judge, Role::Guardrail, Role::Supervisor, Role::Operator, Role::Adapter, Role::Guest];
pub const ADAPTERS: &[Role] = &[Role::Adapter];
/// Everyone but a guest and a mere observer.
pub const MEMBERS: &[Role] =
    &[Role::Agent, Role::Judge, Role::Guardrail, Role::Supervisor, Role::Operator, Role::Adapter];
pub const CHIEF: &[Role] = &[];

/// The one verb that `bus-enroller` may send.
pub const ENROL: &str = "enrol";

/// A request's body, which knows its row.
pub trait Verb: Serialize + DeserializeOwned {
    type Reply: Serialize + DeserializeOwned;

    fn spec() -> &'static Spec;
}

/// A reply that is one page of a list.
pub trait Page {
    type Item;

    /// The items, and the cursor if there are more.
    fn into_parts(self) -> (Vec<Self::Item>, Option<String>);
}

/// Marks replies as pages, by the field that holds their items.
macro_rules! page {
    ($reply:ident.$field:ident: $item:ty) => {
        impl $crate::verb::Page for $reply {
            type Item = $item;

            fn into_parts(self) -> (Vec<$item>, Option<String>) {
                (self.$field, self.cursor)
            }
        }
    };
}

/// All the requests of one service.
pub trait Requests: Sized {
    fn specs() -> &'static [&'static Spec];

    fn from_value(spec: &Spec, body: &Value) -> Result<Self, Refusal>;
}

/// A request that passed its schema.
pub struct Parsed<R> {
    pub spec: &'static Spec,
    pub request: R,
    pub request_id: Option<String>,
    pub wait: Duration,
    /// Tells a repeat from another request that reuses the id. `wait_ms` is no part of it.
    pub digest: String,
}

impl Spec {
    /// The part of the subject between the workspace and the sender.
    pub fn path(&self) -> String {
        match self.door {
            Some((door, _)) => door.to_owned(),
            None => format!("cmd.{}.{}", self.service, self.verb),
        }
    }

    /// The published schema: the body's own, with the two fields that any command may add.
    pub fn schema(&self) -> Value {
        let mut schema = (self.request_schema)();
        if self.door.is_some() {
            schema::forbid_null(&mut schema);
        } else {
            schema["properties"]["request_id"] = serde_json::json!({
                "description": "Makes a retry safe.",
                "type": ["string", "null"], "minLength": 1, "maxLength": limits::REQUEST_ID_CHARS,
            });
            schema["properties"]["wait_ms"] = serde_json::json!({
                "description": "How long a verb that can wait may do so.",
                "type": ["integer", "null"], "minimum": 0, "maximum": limits::WAIT_MS,
            });
        }
        schema
    }

    pub fn check_size(&self, bytes: usize) -> Result<(), Refusal> {
        if bytes <= self.max_bytes {
            return Ok(());
        }
        let (path, limit) = (self.path(), self.max_bytes);
        let message = format!(
            "the body is {bytes} bytes and {path} takes at most {limit}; put long text in a file and send its path"
        );
        Err(Code::TooLarge.because(message).with("limit", limit))
    }
}

pub(crate) fn depth(value: &Value) -> usize {
    match value {
        Value::Array(items) => 1 + items.iter().map(depth).max().unwrap_or(0),
        Value::Object(fields) => 1 + fields.values().map(depth).max().unwrap_or(0),
        _ => 0,
    }
}

pub fn find<R: Requests>(verb: &str) -> Result<&'static Spec, Refusal> {
    let specs = R::specs();
    specs.iter().copied().find(|spec| spec.verb == verb).ok_or_else(|| {
        let known: Vec<_> = specs.iter().map(|spec| spec.verb).collect();
        let (service, verb) = (specs[0].service, shorten(verb, 40));
        Code::NotFound.because(format!("{service} has no verb {verb:?}; it has {}", known.join(", ")))
    })
}

/// Checks and reads a body that arrived for `verb`.
pub fn parse<R: Requests>(verb: &str, bytes: &[u8]) -> Result<Parsed<R>, Refusal> {
    let spec = find::<R>(verb)?;
    spec.check_size(bytes.len())?;
    let bytes = if bytes.is_empty() { b"{}" } else { bytes };
    let mut body: Value = serde_json::from_slice(bytes)
        .map_err(|error| Code::Invalid.because(format!("the body is not valid JSON: {error}")))?;
    if depth(&body) > limits::DEPTH {
        return Err(Code::TooLarge.because(format!("the body is nested over {} deep; flatten it", limits::DEPTH)));
    }
    schema::validate(spec.validator.get_or_init(|| schema::compile(&spec.schema())), &body)?;

    let mut take = |field| body.as_object_mut().and_then(|fields| fields.remove(field)).unwrap_or_default();
    let (request_id, wait_ms) = match spec.door {
        None => (take("request_id"), take("wait_ms")),
        Some((_, id_field)) => (id_field.map(|field| body[field].clone()).unwrap_or_default(), Value::Null),
    };
    let request_id = if let Value::String(id) = request_id { Some(id) } else { None };
    let request = R::from_value(spec, &body)?;
    let mut digest = String::new();
    if request_id.is_some() {
        body.sort_all_objects();
        let mut text = Vec::with_capacity(verb.len() + bytes.len() + 1);
        text.extend(verb.bytes().chain([b' ']));
        serde_json::to_writer(&mut text, &body).expect("a JSON value can be written");
        digest = hex::encode(fingerprint(text).to_be_bytes());
    }
    let wait = Duration::from_millis(wait_ms.as_f64().unwrap_or_default() as u64);
    Ok(Parsed { spec, request, request_id, wait, digest })
}

/// Declares a service's verbs: the enum of its requests, and a [`Spec`] for each.
macro_rules! verbs {
    ($service:ident: $($verb:literal $body:ident -> $reply:ty, $answered:ident, $roles:expr
        $(, door: $door:expr)? $(, max_bytes: $max:expr)?;)+) => {
        /// Any request to this service.
        #[derive(Clone, Debug)]
        #[allow(clippy::large_enum_variant, reason = "a request is moved a few times and never stored")]
        pub enum Request {
            $($body($body),)+
        }

        impl $crate::verb::Requests for Request {
            fn specs() -> &'static [&'static $crate::verb::Spec] {
                static SPECS: std::sync::OnceLock<Vec<&$crate::verb::Spec>> = std::sync::OnceLock::new();
                SPECS.get_or_init(|| vec![$(<$body as $crate::Verb>::spec(),)+])
            }

            fn from_value(spec: &$crate::verb::Spec, body: &serde_json::Value) -> Result<Self, $crate::Refusal> {
                match spec.verb {
                    $($verb => $crate::schema::read(body).map(Self::$body),)+
                    other => unreachable!("{other} came from this table"),
                }
            }
        }

        $(impl $crate::Verb for $body {
            type Reply = $reply;

            fn spec() -> &'static $crate::verb::Spec {
                static SPEC: $crate::verb::Spec = $crate::verb::Spec {
                    service: $crate::ServiceName::$service,
                    verb: $verb,
                    answered: $crate::verb::Answered::$answered,
                    roles: $roles,
                    door: verbs!(@or $(Some($door),)? None),
                    max_bytes: verbs!(@or $($max,)? $crate::limits::BODY_BYTES),
                    request_schema: $crate::schema::of::<$body>,
                    reply_schema: $crate::schema::of::<$reply>,
                    validator: std::sync::OnceLock::new(),
                };
                &SPEC
            }
        })+
    };
    (@or $first:expr $(, $rest:expr)?) => { $first };
}

/// Declares the bodies of requests. A misspelt field is an error, since ignoring it would change the result.
macro_rules! requests {
    ($($item:item)+) => {
        $(#[derive(Clone, Debug, PartialEq, serde::Serialize, serde::Deserialize, schemars::JsonSchema)]
        #[serde(deny_unknown_fields)]
        $item)+
    };
}

/// Declares replies, events and published formats. Unknown fields are ignored, so that they can grow.
macro_rules! data {
    ($($item:item)+) => {
        $(#[derive(Clone, Debug, PartialEq, serde::Serialize, serde::Deserialize, schemars::JsonSchema)]
        $item)+
    };
}
