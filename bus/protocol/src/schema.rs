//! JSON Schemas from types, and refusals that name the field at fault.

use jsonschema::Validator;
use schemars::JsonSchema;
use serde::de::DeserializeOwned;
use serde_json::Value;

use crate::{Code, Refusal, shorten};

/// A quoted value longer than this is left out of a refusal.
const QUOTED_CHARS: usize = 300;

pub fn of<T: JsonSchema>() -> Value {
    schemars::schema_for!(T).to_value()
}

pub fn compile(schema: &Value) -> Validator {
    jsonschema::options().should_validate_formats(true).build(schema).expect("generated schemas are valid")
}

/// In the published formats an optional field may be absent but never `null`.
pub fn forbid_null(schema: &mut Value) {
    match schema {
        Value::Array(items) => {
            items.retain(|item| !item.is_null() && item != "null" && item["type"] != "null");
            items.iter_mut().for_each(forbid_null);
        }
        Value::Object(keywords) => {
            keywords.values_mut().for_each(forbid_null);
            if let Some([only]) = keywords.get("type").and_then(Value::as_array).map(Vec::as_slice) {
                keywords.insert("type".to_owned(), only.clone());
            }
            if let Some([Value::Object(only)]) = keywords.get("anyOf").and_then(Value::as_array).map(Vec::as_slice) {
                keywords.extend(only.clone());
                keywords.shift_remove("anyOf");
            }
        }
        _ => {}
    }
}

pub fn validate(validator: &Validator, body: &Value) -> Result<(), Refusal> {
    use jsonschema::error::ValidationErrorKind as Kind;

    if validator.is_valid(body) {
        return Ok(());
    }
    let Err(first) = validator.validate(body) else { return Ok(()) };
    let mut error = &first;
    // An optional field is "its type, or null". The first of the two says what is wrong.
    while let Kind::AnyOf { context } = error.kind()
        && let Some(inner) = context.first().and_then(|errors| errors.first())
    {
        error = inner;
    }
    let mut path: Vec<String> = error.instance_path().as_str().split('/').skip(1).map(str::to_owned).collect();
    let mut problem = error.to_string();
    match error.kind() {
        Kind::Required { property } => {
            path.extend(property.as_str().map(str::to_owned));
            problem = "this field is required".to_owned();
        }
        Kind::AdditionalProperties { unexpected } => {
            path.extend(unexpected.first().cloned());
            problem = "there is no such field; see the verb's schema".to_owned();
        }
        Kind::Enum { options } => {
            let options: Vec<_> = options.as_array().into_iter().flatten().filter_map(Value::as_str).collect();
            problem = format!("{} is not one of {}", shorten(&error.instance().to_string(), 60), options.join(", "));
        }
        _ if problem.len() > QUOTED_CHARS => problem = error.masked_with("it").to_string(),
        _ => {}
    }
    let field = if path.is_empty() { "body".to_owned() } else { shorten(&path.join("."), 100) };
    let refusal = Refusal::invalid(&field, problem);
    let too_large = matches!(error.kind(), Kind::MaxLength { .. } | Kind::MaxItems { .. });
    Err(Refusal { code: if too_large { Code::TooLarge } else { Code::Invalid }, ..refusal })
}

/// Reads a typed value, naming the field that will not parse.
pub fn read<T: DeserializeOwned>(body: &Value) -> Result<T, Refusal> {
    T::deserialize(body).or_else(|_| serde_path_to_error::deserialize(body)).map_err(|error| {
        let field = error.path().to_string();
        Refusal::invalid(
            if field == "." { "body" } else { &field },
            shorten(&error.inner().to_string(), 2 * QUOTED_CHARS),
        )
    })
}
