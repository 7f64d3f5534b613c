//! A parsed YAML or JSON file that is read into a type, with errors that name the line and say how to fix it.

use crewbus_local::input::error_at_line;
use crewbus_protocol::{Refusal, schema};
use schemars::JsonSchema;
use serde::de::DeserializeOwned;
use serde_json::{Map, Value};

use super::yaml::{self, LineIndex};

/// For an unknown field we suggest a known one, if it is within this many edits.
const MAX_SUGGESTION_EDITS: usize = 3;

/// The top-level fields of a file, and the line of each.
pub struct Document {
    /// The file's name, for error messages.
    pub file: String,
    pub fields: Map<String, Value>,
    lines: LineIndex,
}

impl Document {
    /// Parses a text. If it is not a mapping, it has no fields. `$schema` and keys with no value are left out.
    pub fn parse(text: &str, file: &str) -> Result<Self, Refusal> {
        let mut fields = match yaml::parse(text, file)? {
            Value::Object(fields) => fields,
            _ => Map::new(),
        };
        fields.retain(|key, value| !value.is_null() && key != "$schema");

        let lines = LineIndex::parse(text, yaml::bounded_options(text));
        Ok(Self { file: file.to_owned(), fields, lines })
    }

    pub fn empty(file: &str) -> Self {
        Self { file: file.to_owned(), fields: Map::new(), lines: LineIndex::default() }
    }

    pub fn insert(&mut self, key: String, value: Value, line: usize) {
        self.lines.insert(key.clone(), line);
        self.fields.insert(key, value);
    }

    /// The value of a top-level key, ignoring the key's case.
    pub fn get(&self, key: &str) -> Option<&Value> {
        let (_, value) = self.fields.iter().find(|(written, _)| written.eq_ignore_ascii_case(key))?;
        Some(value)
    }

    /// Whether there is this top-level key, ignoring case.
    pub fn has(&self, key: &str) -> bool {
        self.get(key).is_some()
    }

    /// Replaces the values at these dotted paths with the text that `rewrite` returns, if it returns any.
    ///
    /// Where a path meets a list, it goes on into each item.
    pub fn rewrite(&mut self, paths: &[&str], rewrite: fn(&Value) -> Option<String>) {
        for path in paths {
            let keys: Vec<_> = path.split('.').collect();
            if let Some(value) = self.fields.get_mut(keys[0]) {
                rewrite_at(value, &keys[1..], rewrite);
            }
        }
    }

    /// Trims and lower-cases the texts at these paths, so that a keyword can be written in any case.
    pub fn lowercase(&mut self, paths: &[&str]) {
        self.rewrite(paths, |value| Some(value.as_str()?.trim().to_lowercase()));
    }

    /// Turns the whole numbers at these paths into texts, so that `version: 1` needs no quotes.
    ///
    /// A number with a fraction is left alone, because the parser cannot tell 1.10 from 1.1.
    pub fn stringify_integers(&mut self, paths: &[&str]) {
        self.rewrite(paths, |value| Some(value.as_u64()?.to_string()));
    }

    /// Adds the file's name to a refusal, and the line of the field that it is about.
    pub fn locate(&self, refusal: Refusal) -> Refusal {
        let field = field_of(&refusal);
        error_at_line(&self.file, self.lines.line_of(field), &refusal.message).with_detail("field", field)
    }

    /// Checks the fields against the schema of `T`, and converts them.
    pub fn read<T: DeserializeOwned + JsonSchema>(&self) -> Result<T, Refusal> {
        let value = self.validate(&schema::of::<T>())?;
        schema::read(&value).map_err(|refusal| self.locate(refusal))
    }

    /// The part of [`Self::read`] that does not depend on the type, and so is compiled only once.
    fn validate(&self, schema: &Value) -> Result<Value, Refusal> {
        let value = Value::Object(self.fields.clone());
        match schema::validate(&schema::compile(schema), &value) {
            Ok(()) => Ok(value),
            Err(refusal) => Err(self.locate(with_suggested_fix(refusal, schema))),
        }
    }
}

/// The path of the field that a refusal is about. It is empty if the refusal names none.
pub fn field_of(refusal: &Refusal) -> &str {
    refusal.details.get("field").and_then(Value::as_str).unwrap_or_default()
}

fn rewrite_at(value: &mut Value, keys: &[&str], rewrite: fn(&Value) -> Option<String>) {
    if let Value::Array(items) = value {
        for item in items {
            rewrite_at(item, keys, rewrite);
        }
    } else if let [key, rest @ ..] = keys {
        if let Some(child) = value.get_mut(*key) {
            rewrite_at(child, rest, rewrite);
        }
    } else if let Some(text) = rewrite(value) {
        *value = text.into();
    }
}

/// Ends the schema validator's message with what to do about it.
fn with_suggested_fix(refusal: Refusal, schema: &Value) -> Refusal {
    let key = field_of(&refusal).rsplit('.').next().unwrap_or_default().to_lowercase();
    let problem = refusal.message.trim_end_matches("; see the verb's schema");
    let message = format!("{problem}; {}", suggest_fix(problem, &key, schema));
    Refusal { message, ..refusal }
}

/// `key` is the last part of the field's path, in lower case.
fn suggest_fix(problem: &str, key: &str, schema: &Value) -> String {
    if problem.contains("no such field") {
        return match closest_property(key, schema) {
            Some(name) => format!("take it out, or write {name}"),
            None => "take it out".to_owned(),
        };
    }

    let breaks_pattern = problem.contains("does not match");
    let expects_type = |name: &str| problem.contains("not of type") && problem.contains(name);
    let fix = if problem.contains("is required") {
        "add it"
    } else if breaks_pattern && key == "slug" {
        "use lower-case letters, digits and hyphens"
    } else if breaks_pattern && key.ends_with("id") {
        "write a UUID, as 8-4-4-4-12 hex digits"
    } else if expects_type("string") {
        "write it as text, in quotes if necessary"
    } else if expects_type("boolean") {
        "write true or false"
    } else if expects_type("array") {
        "write a list, such as [a, b]"
    } else {
        "change the value"
    };
    fix.to_owned()
}

/// The property, anywhere in the schema, of which `key` is probably a misspelling.
fn closest_property<'a>(key: &str, schema: &'a Value) -> Option<&'a str> {
    let mut names = Vec::new();
    collect_property_names(schema, &mut names);

    let distance = |name: &str| strsim::osa_distance(&name.to_lowercase(), key);
    let closest = names.into_iter().min_by_key(|name| distance(name))?;
    (distance(closest) <= MAX_SUGGESTION_EDITS).then_some(closest)
}

fn collect_property_names<'a>(schema: &'a Value, names: &mut Vec<&'a str>) {
    if let Some(properties) = schema["properties"].as_object() {
        names.extend(properties.keys().map(String::as_str));
    }
    if let Some(definitions) = schema["$defs"].as_object() {
        for definition in definitions.values() {
            collect_property_names(definition, names);
        }
    }
}
