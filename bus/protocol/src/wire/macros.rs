//! The macros that declare a service's verbs.

/// Declares a service's verbs: the `Request` enum with a variant for each, and `Verb` for each body type.
///
/// The first line names the service and its folder in `schemas/`. Each further line is one verb:
///
/// ```text
/// "verb" BodyType -> ReplyType, ReplyMode, ROLES[, custom_subject: ..][, max_bytes: N];
/// ```
///
/// The columns are fields of `VerbSpec`, which explains them.
macro_rules! verbs {
    (
        service: $service:ident, schemas: $folder:literal;
        $(
            $verb:literal $body:ident -> $reply:ty, $reply_mode:ident, $roles:expr
            $(, custom_subject: $custom_subject:expr)? $(, max_bytes: $max_bytes:expr)?;
        )+
    ) => {
        /// Any request to this service.
        #[derive(Clone, Debug)]
        #[allow(clippy::large_enum_variant, reason = "a request is moved a few times and never stored")]
        pub enum Request {
            $($body($body),)+
        }

        impl $crate::verb::ServiceRequest for Request {
            fn specs() -> &'static [&'static $crate::verb::VerbSpec] {
                static SPECS: std::sync::OnceLock<Vec<&$crate::verb::VerbSpec>> = std::sync::OnceLock::new();
                SPECS.get_or_init(|| vec![$(<$body as $crate::Verb>::spec(),)+])
            }

            fn from_value(spec: &$crate::verb::VerbSpec, body: &serde_json::Value) -> Result<Self, $crate::Refusal> {
                match spec.verb {
                    $($verb => Ok(Self::$body($crate::schema::read(body)?)),)+
                    other => unreachable!("{other} is a verb of another service"),
                }
            }
        }

        $(impl $crate::Verb for $body {
            type Reply = $reply;

            fn spec() -> &'static $crate::verb::VerbSpec {
                static SPEC: $crate::verb::VerbSpec = $crate::verb::VerbSpec {
                    service: $crate::ServiceName::$service,
                    verb: $verb,
                    reply_mode: $crate::verb::ReplyMode::$reply_mode,
                    roles: $roles,
                    custom_subject: verbs!(@first $(Some($custom_subject),)? None),
                    max_bytes: verbs!(@first $($max_bytes,)? $crate::limits::MAX_BODY_BYTES),
                    #[cfg(not(test))]
                    schema_json: include_str!(concat!(
                        env!("CARGO_MANIFEST_DIR"),
                        "/",
                        verbs!(@schema_file $folder, $verb, $body $(, $custom_subject)?)
                    )),
                    #[cfg(test)]
                    schema_source: $crate::verb::SchemaSource {
                        request_file: verbs!(@schema_file $folder, $verb, $body $(, $custom_subject)?),
                        request: $crate::schema::of::<$body>,
                        reply: $crate::schema::of::<$reply>,
                    },
                    validator: std::sync::OnceLock::new(),
                };
                &SPEC
            }

            fn encode(&self) -> Vec<u8> {
                $crate::verb::encode_request(self)
            }

            fn decode_reply(reply: &[u8]) -> Result<$reply, $crate::Refusal> {
                $crate::error::read_reply(reply)
            }
        })+
    };

    // The optional value if it was given, or else the default that follows it.
    (@first $first:expr $(, $default:expr)?) => { $first };

    // A command's schema is named after its verb, and a published format's after its type.
    (@schema_file $folder:literal, $verb:literal, $body:ident) => { concat!("schemas/", $folder, "/", $verb, ".json") };
    (@schema_file $folder:literal, $verb:literal, $body:ident, $custom_subject:expr) => {
        concat!("schemas/", stringify!($body), ".json")
    };
}

/// Implements `Page` for a reply that has a `cursor`, given the field that holds its items.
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
