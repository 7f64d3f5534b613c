//! A YAML or JSON file, and the line of each field in it.

use std::fmt;

use crewbus_local::input::error_at_line;
use crewbus_protocol::{Code, Refusal, limits, schema, secret};
use schemars::JsonSchema;
use serde::{
    Deserialize, Deserializer,
    de::{DeserializeOwned, MapAccess, SeqAccess, Visitor},
};
use serde_json::{Map, Value};
use serde_saphyr::{Error, Options, Spanned, UserMessageFormatter};

pub struct Document {
    pub file: String,
    pub fields: Map<String, Value>,
    lines: Lines,
}

/// The keys or positions inside a value, each with its line.
#[derive(Default)]
struct Lines(Vec<(String, usize, Lines)>);

impl<'de> Deserialize<'de> for Lines {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(Self::default())
    }
}

macro_rules! leaves {
    ($($visit:ident $kind:ty),+) => { $(fn $visit<E>(self, _: $kind) -> Result<Self, E> { Ok(self) })+ };
}

impl<'de> Visitor<'de> for Lines {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("any value")
    }

    leaves!(visit_bool bool, visit_i64 i64, visit_u64 u64, visit_f64 f64, visit_str & str);

    fn visit_unit<E>(self) -> Result<Self, E> {
        Ok(self)
    }

    fn visit_seq<A: SeqAccess<'de>>(mut self, mut items: A) -> Result<Self, A::Error> {
        while let Some(item) = items.next_element::<Spanned<Self>>()? {
            self.0.push((self.0.len().to_string(), item.referenced.line() as usize, item.value));
        }
        Ok(self)
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut fields: A) -> Result<Self, A::Error> {
        while let Some((key, value)) = fields.next_entry::<Spanned<String>, Self>()? {
            self.0.push((key.value, key.referenced.line() as usize, value));
        }
        Ok(self)
    }
}

/// Aliases may repeat a little, and no more.
fn bounded(text: &str) -> Options {
    let room = limits::MIB.max(2 * text.len());
    serde_saphyr::options! {
        budget: serde_saphyr::budget! { max_depth: 24, max_aliases: 200, max_total_scalar_bytes: room, max_nodes: room / 4, max_events: room },
        alias_limits: serde_saphyr::alias_limits! { max_total_replayed_events: 5_000 },
        strict_booleans: true,
    }
}

fn is_a_bomb(error: &Error) -> bool {
    let text = error.without_snippet().to_string().to_lowercase();
    ["budget breached", "limit exceeded"].iter().any(|words| text.contains(words))
}

/// The parser's default wording speaks of Rust types and of its own options.
pub fn in_plain_words(error: &Error) -> String {
    error.without_snippet().render_with_formatter(&UserMessageFormatter)
}

fn unreadable(error: &Error, file: &str) -> Refusal {
    let line = error.location().map_or(1, |at| at.line() as usize);
    match is_a_bomb(error) {
        true => Refusal {
            code: Code::TooLarge,
            ..error_at_line(
                file,
                line,
                "its aliases or nesting make it too large (24 deep, 200 aliases); write it out plainly",
            )
        },
        false => error_at_line(file, line, format!("this is not valid YAML: {}", in_plain_words(error))),
    }
}

pub fn yaml(text: &str, file: &str) -> Result<Value, Refusal> {
    serde_saphyr::from_str_with_options(text, bounded(text)).map_err(|error| unreadable(&error, file))
}

pub fn refuse_secrets(text: &str, file: &str) -> Result<(), Refusal> {
    match secret::find_line(text) {
        Some(line) => {
            Err(error_at_line(file, line, "this looks like a secret; take it out, revoke it, and refer to it by name"))
        }
        None => Ok(()),
    }
}

fn property_names<'a>(schema: &'a Value, names: &mut Vec<&'a str>) {
    names.extend(schema["properties"].as_object().into_iter().flat_map(Map::keys).map(String::as_str));
    schema["$defs"].as_object().into_iter().flat_map(Map::values).for_each(|inner| property_names(inner, names));
}

/// Adds the way out to what a schema has to say.
fn with_fix(mut refusal: Refusal, schema: &Value) -> Refusal {
    let (field, mut names) = (refusal.details["field"].as_str().unwrap_or_default().to_owned(), Vec::new());
    let last = field.rsplit('.').next().unwrap_or_default().to_lowercase();
    property_names(schema, &mut names);
    let distance = |name: &&str| strsim::osa_distance(&name.to_lowercase(), &last);
    let closest = names.into_iter().min_by_key(distance).filter(|name| distance(name) <= 3);
    let fix = match &refusal.message {
        text if text.contains("no such field") => {
            closest.map_or("take it out".to_owned(), |name| format!("take it out, or write {name}"))
        }
        text if text.contains("is required") => "add it".to_owned(),
        text if text.contains("does not match") && last == "slug" => {
            "use lower-case letters, digits and hyphens".to_owned()
        }
        text if text.contains("does not match") && last.ends_with("id") => {
            "write a UUID, as 8-4-4-4-12 hex digits".to_owned()
        }
        text if text.contains("not of type") && text.contains("string") => {
            "write a text, in quotes if need be".to_owned()
        }
        text if text.contains("not of type") && text.contains("boolean") => "write true or false".to_owned(),
        text if text.contains("not of type") && text.contains("array") => "write a list, such as [a, b]".to_owned(),
        _ => "change it to fit".to_owned(),
    };
    refusal.message = format!("{}; {fix}", refusal.message.trim_end_matches("; see the verb's schema"));
    refusal
}

fn change_text(value: &mut Value, path: &[&str], change: &impl Fn(&Value) -> Option<String>) {
    match (value, path) {
        (Value::Array(items), _) => items.iter_mut().for_each(|item| change_text(item, path, change)),
        (value, []) => change(value).into_iter().for_each(|text| *value = text.into()),
        (value, [first, rest @ ..]) => {
            value.get_mut(*first).into_iter().for_each(|inner| change_text(inner, rest, change))
        }
    }
}

impl Document {
    /// One that is no mapping has no fields, and neither does a key with no value count.
    pub fn parse(text: &str, file: &str) -> Result<Self, Refusal> {
        let mut fields = if let Value::Object(fields) = yaml(text, file)? { fields } else { Map::new() };
        fields.retain(|key, value| !value.is_null() && key != "$schema");
        Ok(Self {
            file: file.to_owned(),
            fields,
            lines: serde_saphyr::from_str_with_options(text, bounded(text)).unwrap_or_default(),
        })
    }

    pub fn of(file: &str, fields: Vec<(String, usize, Value)>) -> Self {
        let lines = Lines(fields.iter().map(|(key, line, _)| (key.clone(), *line, Lines::default())).collect());
        Self { file: file.to_owned(), fields: fields.into_iter().map(|(key, _, value)| (key, value)).collect(), lines }
    }

    pub fn has(&self, key: &str) -> bool {
        self.fields.keys().any(|own| own.eq_ignore_ascii_case(key))
    }

    /// Rewrites the values at these dotted paths, and inside any list on the way.
    pub fn change(&mut self, paths: &[&str], change: impl Fn(&Value) -> Option<String>) {
        for path in paths.iter().map(|path| Vec::from_iter(path.split('.'))) {
            self.fields.get_mut(path[0]).into_iter().for_each(|value| change_text(value, &path[1..], &change));
        }
    }

    /// Fixed words count in any case.
    pub fn fold(&mut self, paths: &[&str]) {
        self.change(paths, |word| Some(word.as_str()?.trim().to_lowercase()));
    }

    /// `version: 1` means the text. With a fraction, 1.10 could not be told from 1.1.
    pub fn spell_out(&mut self, paths: &[&str]) {
        self.change(paths, |number| Some(number.as_u64()?.to_string()));
    }

    /// Adds the file, and the line of the refusal's field or else of what would hold it.
    pub fn place(&self, refusal: Refusal) -> Refusal {
        let field = refusal.details.get("field").and_then(Value::as_str).unwrap_or_default();
        let (mut inside, mut line) = (&self.lines, self.lines.0.first().map_or(1, |(_, line, _)| *line));
        for step in field.split(['.', '[', ']']).filter(|step| !step.is_empty()) {
            let Some((_, own, lines)) = inside.0.iter().find(|(key, ..)| key == step) else { break };
            (inside, line) = (lines, *own);
        }
        error_at_line(&self.file, line, &refusal.message).with_detail("field", field)
    }

    pub fn read<T: DeserializeOwned + JsonSchema>(&self) -> Result<T, Refusal> {
        let (schema, value) = (schema::of::<T>(), Value::Object(self.fields.clone()));
        let checked = schema::validate(&schema::compile(&schema), &value).map_err(|refusal| with_fix(refusal, &schema));
        checked.and_then(|()| schema::read(&value)).map_err(|refusal| self.place(refusal))
    }
}
