//! The description of a tool, and the rules that it must follow.

use serde_json::Value;

use crate::{
    Code, Label, Refusal, address,
    common::names::{Identifier, is_identifier},
    limits, secret, shorten,
    usage::MAX_USD,
};

const MAX_CALL_TIMEOUT_MS: u64 = 40_000;
const DEFAULT_CALL_TIMEOUT_MS: u64 = 30_000;

checked_string! {
    /// A tool's id, or `id@version`.
    ToolRef,
    |text| {
        if !text.splitn(2, '@').all(is_identifier) {
            return Err(format!("{:?} is not a tool's name; write its id, or id@version", shorten(text, 70)));
        }
        Ok(text.to_ascii_lowercase().into())
    }
}

impl ToolRef {
    pub fn id(&self) -> &str {
        self.0.split('@').next().unwrap_or_default()
    }

    pub fn version(&self) -> Option<&str> {
        self.0.split_once('@').map(|(_id, version)| version)
    }
}

string_enum! {
    /// What a tool can do: only read (`observable`), prepare something that another party confirms (`proposable`), or
    /// change things (`executable`).
    #[derive(Default)]
    Tier {
        Observable = "observable",
        Proposable = "proposable",
        #[default]
        Executable = "executable",
    }
}

string_enum! {
    /// How a tool is called: over HTTP (`api`), as a function in the agent's own process (`library`), or as a built-in
    /// tool of the agent's runtime (`runtime_native`).
    Pattern {
        Api = "api",
        Library = "library",
        RuntimeNative = "runtime_native",
    }
}

string_enum! {
    /// An HTTP method.
    Method {
        Get = "GET",
        Post = "POST",
        Put = "PUT",
        Patch = "PATCH",
        Delete = "DELETE",
    }
}

file_formats! {
    /// One version of a tool. It never changes once it is published.
    #[serde(deny_unknown_fields)]
    pub struct Tool {
        pub tool_id: Identifier,
        pub version: Identifier,
        /// What the tool does, for the model that chooses a tool.
        #[schemars(length(min = 1, max = limits::MAX_SHORT_TEXT_CHARS))]
        pub description: String,
        #[serde(default)]
        pub tier: Tier,
        pub pattern: Pattern,
        /// The address of an API tool. `{field}` in its path is replaced by that field of the input.
        #[serde(skip_serializing_if = "Option::is_none")]
        #[schemars(length(max = 2_000))]
        pub url: Option<String>,
        /// With GET and DELETE the input is sent in the query string, and otherwise as a JSON body.
        #[serde(skip_serializing_if = "Option::is_none")]
        pub method: Option<Method>,
        /// The name of a credential that the bus holds. Never write the credential itself.
        #[serde(skip_serializing_if = "Option::is_none")]
        pub auth: Option<Identifier>,
        /// The header that carries the credential, with no prefix. If absent, it is sent as a bearer token.
        #[serde(skip_serializing_if = "Option::is_none")]
        #[schemars(pattern("^[A-Za-z][A-Za-z0-9_-]{0,63}$"))]
        pub auth_header: Option<String>,
        /// How long a call may take. The default is 30 seconds.
        #[serde(skip_serializing_if = "Option::is_none")]
        #[schemars(range(min = 1, max = MAX_CALL_TIMEOUT_MS))]
        pub timeout_ms: Option<u64>,
        /// Where a library tool is, such as `package.module:function`.
        #[serde(skip_serializing_if = "Option::is_none")]
        #[schemars(length(max = 300))]
        pub import_path: Option<String>,
        /// A library tool's function signature.
        #[serde(skip_serializing_if = "Option::is_none")]
        #[schemars(length(max = 1_000))]
        pub signature: Option<String>,
        /// A library tool's programming language.
        #[serde(skip_serializing_if = "Option::is_none")]
        pub language: Option<Label>,
        /// For a runtime-native tool, the `runtime` that an agent's definition must name.
        #[serde(skip_serializing_if = "Option::is_none")]
        pub runtime: Option<Label>,
        /// The JSON Schema of its input.
        pub input_schema: Value,
        /// The JSON Schema of its output.
        pub output_schema: Value,
        /// The errors that it may return.
        #[serde(default, skip_serializing_if = "Vec::is_empty")]
        #[schemars(length(max = 50))]
        pub error_contract: Vec<DeclaredError>,
        /// A limit on the calls of all agents together.
        #[serde(skip_serializing_if = "Option::is_none")]
        pub rate_limit: Option<RateLimit>,
        /// What each call is charged. An agent needs `canSpend` to call a tool that has a cost.
        #[serde(skip_serializing_if = "Option::is_none")]
        #[schemars(range(min = 0, max = MAX_USD))]
        pub cost_usd: Option<f64>,
    }

    /// An error that a tool may return.
    #[serde(deny_unknown_fields)]
    pub struct DeclaredError {
        pub code: Identifier,
        /// The HTTP status that means this error.
        #[serde(skip_serializing_if = "Option::is_none")]
        #[schemars(range(min = 300, max = 599))]
        pub status: Option<u16>,
        #[serde(default)]
        #[schemars(length(max = 500))]
        pub description: String,
        #[serde(default)]
        pub retryable: bool,
    }

    /// At most `calls` calls for each `per_ms` milliseconds.
    #[derive(Copy)]
    #[serde(deny_unknown_fields)]
    pub struct RateLimit {
        #[schemars(range(min = 1, max = 10_000))]
        pub calls: usize,
        /// At most 31 days.
        #[schemars(range(min = 1, max = 2_678_400_000_u32))]
        pub per_ms: u32,
    }
}

/// A field that only the tools of one pattern may have.
struct PatternField {
    name: &'static str,
    pattern: Pattern,
    is_given: bool,
    is_required: bool,
}

impl PatternField {
    fn required<T>(name: &'static str, pattern: Pattern, value: &Option<T>) -> Self {
        Self { name, pattern, is_given: value.is_some(), is_required: true }
    }
}

impl Tool {
    /// `id@version`.
    pub fn reference(&self) -> String {
        format!("{}@{}", self.tool_id, self.version)
    }

    pub fn timeout_ms(&self) -> u64 {
        self.timeout_ms.unwrap_or(DEFAULT_CALL_TIMEOUT_MS)
    }

    /// Checks the rules that a schema cannot state.
    pub fn check(&self) -> Result<(), Refusal> {
        let json = serde_json::json!(self);
        let limit = limits::MAX_DEFINITION_BYTES;
        if json.to_string().len() > limit {
            return Err(Code::TooLarge.because(format!("a tool takes at most {limit} bytes; shorten its schemas")));
        }
        if secret::is_in_value(&json) {
            return Err(Refusal::invalid("tool", "it holds a secret; name a credential under `auth` instead"));
        }

        self.check_pattern_fields()?;
        if let Some(url) = &self.url {
            self.check_url(url).map_err(|problem| Refusal::invalid("url", problem))?;
        }
        compile_user_schema("input_schema", &self.input_schema)?;
        compile_user_schema("output_schema", &self.output_schema)?;
        Ok(())
    }

    /// Checks that the tool has the fields that its pattern requires, and none of another pattern.
    fn check_pattern_fields(&self) -> Result<(), Refusal> {
        let fields = [
            PatternField::required("url", Pattern::Api, &self.url),
            PatternField::required("method", Pattern::Api, &self.method),
            PatternField {
                name: "auth",
                pattern: Pattern::Api,
                is_given: self.auth.is_some(),
                is_required: self.auth_header.is_some(),
            },
            PatternField::required("import_path", Pattern::Library, &self.import_path),
            PatternField::required("signature", Pattern::Library, &self.signature),
            PatternField::required("language", Pattern::Library, &self.language),
            PatternField::required("runtime", Pattern::RuntimeNative, &self.runtime),
        ];
        for PatternField { name, pattern, is_given, is_required } in fields {
            if pattern == self.pattern && is_required && !is_given {
                return Err(Refusal::invalid(name, format!("this {pattern} tool needs it; add it")));
            }
            if pattern != self.pattern && is_given {
                return Err(Refusal::invalid(name, format!("it is for the pattern {pattern}; take it out")));
            }
        }
        Ok(())
    }

    fn check_url(&self, text: &str) -> Result<(), &'static str> {
        let url = address::parse_http_url(text, self.auth.is_some())?;
        if url.authority().contains('{') || url.query().is_some_and(|query| query.contains('{')) {
            return Err("only its path may have a {field}");
        }
        Ok(())
    }
}

/// Compiles a JSON Schema that a user wrote in `field`. It cannot refer to another document.
pub fn compile_user_schema(field: &str, schema: &Value) -> Result<jsonschema::Validator, Refusal> {
    jsonschema::validator_for(schema).map_err(|error| {
        Refusal::invalid(field, format!("it is not a valid JSON Schema: {}", shorten(&error.to_string(), 300)))
    })
}
