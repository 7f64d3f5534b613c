//! Validates JSON against a schema and reads it into a type, with refusals that name the field at fault.

use jsonschema::{ValidationError, Validator, error::ValidationErrorKind};
use schemars::JsonSchema;
use serde::de::DeserializeOwned;
use serde_json::Value;

use super::{
    error::{Code, Refusal},
    value_reader::{ErrorPath, ValueReader},
};
use crate::shorten;

/// A validator's message quotes the bad value. If the message is longer than this, the value is left out.
const MAX_VALIDATION_MESSAGE_BYTES: usize = 300;
const MAX_DESERIALIZE_MESSAGE_CHARS: usize = 600;
/// The `field` of a refusal that is about the whole body.
const WHOLE_BODY: &str = "body";

/// Generates the JSON Schema of a type.
pub fn of<T: JsonSchema>() -> Value {
    schemars::schema_for!(T).to_value()
}

/// Compiles a schema that was generated from one of our types.
pub fn compile(schema: &Value) -> Validator {
    jsonschema::options().should_validate_formats(true).build(schema).expect("generated schemas are valid")
}

/// Checks `body` against a schema. The refusal describes the first problem.
pub fn validate(validator: &Validator, body: &Value) -> Result<(), Refusal> {
    // This is quicker than `validate`, and nearly every body passes.
    if validator.is_valid(body) {
        return Ok(());
    }
    validator.validate(body).map_err(|error| validation_refusal(innermost_error(&error)))
}

/// The schema of an optional field is "its type, or null". The error from the first of the two says what is wrong.
fn innermost_error<'a, 'body>(mut error: &'a ValidationError<'body>) -> &'a ValidationError<'body> {
    while let ValidationErrorKind::AnyOf { context } = error.kind()
        && let Some(inner) = context.first().and_then(|errors| errors.first())
    {
        error = inner;
    }
    error
}

fn validation_refusal(error: &ValidationError) -> Refusal {
    let mut refusal = Refusal::invalid(&field_at_fault(error), describe_problem(error));
    if matches!(error.kind(), ValidationErrorKind::MaxLength { .. } | ValidationErrorKind::MaxItems { .. }) {
        refusal.code = Code::TooLarge;
    }
    refusal
}

/// The path of the field that an error is about, such as `options.0.label`.
fn field_at_fault(error: &ValidationError) -> String {
    let mut path: Vec<&str> = error.instance_path().as_str().split('/').skip(1).collect();
    // For a missing or unknown field, the error's own path leads only to the object.
    let field_in_object = match error.kind() {
        ValidationErrorKind::Required { property } => property.as_str(),
        ValidationErrorKind::AdditionalProperties { unexpected } => unexpected.first().map(String::as_str),
        _ => None,
    };
    if let Some(field) = field_in_object {
        path.push(field);
    }
    if path.is_empty() { WHOLE_BODY.to_owned() } else { shorten(&path.join("."), 100) }
}

fn describe_problem(error: &ValidationError) -> String {
    match error.kind() {
        ValidationErrorKind::Required { .. } => "this field is required".to_owned(),
        ValidationErrorKind::AdditionalProperties { .. } => "there is no such field; see the verb's schema".to_owned(),
        ValidationErrorKind::Enum { options } => {
            let options: Vec<_> = options.as_array().into_iter().flatten().filter_map(Value::as_str).collect();
            format!("{} is not one of {}", shorten(&error.instance().to_string(), 60), options.join(", "))
        }
        _ => {
            let message = error.to_string();
            if message.len() > MAX_VALIDATION_MESSAGE_BYTES { error.masked_with("it").to_string() } else { message }
        }
    }
}

/// Deserializes a JSON value. The refusal names the field that could not be read.
pub fn read<T: DeserializeOwned>(body: &Value) -> Result<T, Refusal> {
    let path = ErrorPath::default();
    match T::deserialize(ValueReader::new(body, &path)) {
        Ok(value) => Ok(value),
        Err(error) => Err(deserialize_refusal(error, path)),
    }
}

fn deserialize_refusal(error: serde_json::Error, path: ErrorPath) -> Refusal {
    let field = path.into_field();
    let problem = shorten(&error.to_string(), MAX_DESERIALIZE_MESSAGE_CHARS);
    Refusal::invalid(field.as_deref().unwrap_or(WHOLE_BODY), problem)
}
