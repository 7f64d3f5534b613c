//! Adding to a settings file, and taking that out again, with the rest of its text left as it is.

use crewbus_local::input::{error_at_line, json_problem, parse_toml};
use crewbus_protocol::{Code, Refusal};
use jsonc_parser::{
    ParseOptions,
    cst::{CstInputValue, CstObject, CstRootNode},
};
use serde_json::{Map, Value};
use toml_edit::{DocumentMut, Item, Table, TableLike};

/// An entry under this name is ours as a whole, or the user's own version of ours.
const OURS: &str = "crewbus";

type Fields = Map<String, Value>;

pub enum Document {
    Json(CstRootNode),
    Toml(DocumentMut),
}

fn is_our_hook(group: &Value) -> bool {
    let command = group["hooks"][0]["command"].as_str().filter(|_| group["hooks"][1].is_null());
    command.and_then(|command| command.rsplit_once(" hook ")).is_some_and(|(program, _)| program.contains(OURS))
}

/// A hook of ours stays ours when the user changes its time-out.
fn is_like(one: &Value, other: &Value) -> bool {
    one == other || (is_our_hook(one) && is_our_hook(other))
}

/// The part of `wanted` that is not there. What the user has set is never replaced.
pub fn missing(present: &Value, wanted: &Fields, file: &str) -> Result<Fields, Refusal> {
    let mut lacking = Fields::new();
    for (key, value) in wanted {
        let part = match (present.get(key), value) {
            (None, _) => Some(value.clone()),
            (Some(Value::Object(_)), _) if key == OURS => None,
            (Some(own @ Value::Object(_)), Value::Object(fields)) => {
                Some(missing(own, fields, file)?).filter(|fields| !fields.is_empty()).map(Value::Object)
            }
            (Some(Value::Array(own)), Value::Array(items)) => {
                let new = items.iter().filter(|item| !own.iter().any(|own| is_like(own, item)));
                Some(Vec::from_iter(new.cloned())).filter(|items| !items.is_empty()).map(Value::Array)
            }
            (Some(_), Value::Object(_) | Value::Array(_)) => {
                let shape = if value.is_array() { "a list" } else { "an object" };
                return Err(Code::Invalid
                    .because(format!("{file}: `{key}` should be {shape}"))
                    .with_detail("file", file));
            }
            (Some(_), _) => None,
        };
        lacking.extend(part.map(|part| (key.clone(), part)));
    }
    Ok(lacking)
}

/// What we added, without a server of our name that is the user's own, or that they have changed.
pub fn unchanged_part(present: &Value, ours: &Fields) -> Fields {
    let part = |(key, value): (&String, &Value)| match value {
        _ if key == OURS => (present[key] == *value).then(|| (key.clone(), value.clone())),
        Value::Object(fields) => Some((key.clone(), unchanged_part(&present[key], fields).into())),
        _ => Some((key.clone(), value.clone())),
    };
    ours.iter().filter_map(part).collect()
}

fn json_node(value: &Value) -> CstInputValue {
    match value {
        Value::Null => CstInputValue::Null,
        Value::Bool(flag) => (*flag).into(),
        Value::Number(number) => CstInputValue::Number(number.to_string()),
        Value::String(text) => text.as_str().into(),
        Value::Array(items) => CstInputValue::Array(items.iter().map(json_node).collect()),
        Value::Object(fields) => {
            CstInputValue::Object(fields.iter().map(|(key, value)| (key.clone(), json_node(value))).collect())
        }
    }
}

fn add_json(object: &CstObject, fields: &Fields) {
    for (key, value) in fields {
        match (object.object_value(key), object.array_value(key), value) {
            (Some(inner), _, Value::Object(fields)) => add_json(&inner, fields),
            (_, Some(list), Value::Array(items)) => items.iter().for_each(|item| _ = list.append(json_node(item))),
            _ => _ = object.append(key, json_node(value)),
        }
    }
}

fn remove_json(object: &CstObject, fields: &Fields) {
    for (key, value) in fields {
        let Some(property) = object.get(key) else { continue };
        let is_spent = match (property.object_value(), property.array_value(), value) {
            _ if key == OURS => true,
            (Some(inner), _, Value::Object(fields)) => {
                remove_json(&inner, fields);
                inner.properties().is_empty()
            }
            (_, Some(list), Value::Array(items)) => {
                let is_ours = |own: Value| items.iter().any(|item| is_like(&own, item));
                list.elements()
                    .into_iter()
                    .filter(|own| own.to_serde_value().is_some_and(is_ours))
                    .for_each(|own| own.remove());
                list.elements().is_empty()
            }
            _ => property.to_serde_value().as_ref() == Some(value),
        };
        if is_spent {
            property.remove();
        }
    }
}

/// On one line. Our settings have no null and no fraction.
pub fn toml_value(value: &Value) -> toml_edit::Value {
    match value {
        Value::Bool(flag) => (*flag).into(),
        Value::Array(items) => toml_edit::Array::from_iter(items.iter().map(toml_value)).into(),
        Value::Object(fields) => {
            toml_edit::InlineTable::from_iter(fields.iter().map(|(key, value)| (key, toml_value(value)))).into()
        }
        _ => value.as_i64().map_or_else(|| value.as_str().unwrap_or_default().into(), Into::into),
    }
}

fn add_toml(table: &mut dyn TableLike, fields: &Fields) {
    for (key, value) in fields {
        match (table.get_mut(key).and_then(Item::as_table_like_mut), value) {
            (Some(inner), Value::Object(fields)) => add_toml(inner, fields),
            (None, Value::Object(fields)) => {
                let mut inner = Table::new();
                inner.set_implicit(true);
                add_toml(&mut inner, fields);
                table.insert(key, inner.into());
            }
            _ => _ = table.insert(key, toml_value(value).into()),
        }
    }
}

fn remove_toml(table: &mut dyn TableLike, fields: &Fields) {
    for (key, value) in fields {
        let is_spent = match (table.get_mut(key), value) {
            _ if key == OURS => true,
            (Some(own), Value::Object(fields)) => own.as_table_like_mut().is_some_and(|inner| {
                remove_toml(inner, fields);
                inner.is_empty()
            }),
            (own, _) => own.is_some_and(|own| own.as_str() == value.as_str()),
        };
        if is_spent {
            table.remove(key);
        }
    }
}

impl Document {
    /// Also gives what it says. Of the harnesses only Gemini CLI allows comments in JSON.
    pub fn parse(text: &str, file: &str) -> Result<(Self, Value), Refusal> {
        if file.ends_with(".toml") {
            let value = parse_toml(text, file)?;
            return Ok((Self::Toml(text.parse().map_err(|why| error_at_line(file, 1, why))?), value));
        }
        let text = if text.trim().is_empty() { "{}\n" } else { text };
        if !file.contains(".gemini") {
            serde_json::from_str::<Value>(text)
                .map_err(|error| error_at_line(file, error.line(), json_problem(&error)))?;
        }
        let options = ParseOptions {
            allow_loose_object_property_names: false,
            allow_trailing_commas: false,
            allow_missing_commas: false,
            allow_single_quoted_strings: false,
            ..ParseOptions::default()
        };
        let root = CstRootNode::parse(text, &options)
            .map_err(|error| error_at_line(file, error.line_display(), error.kind()))?;
        let value = root.object_value_or_create().and_then(|object| object.to_serde_value());
        Ok((Self::Json(root), value.ok_or_else(|| error_at_line(file, 1, "it must hold one JSON object"))?))
    }

    /// `fields` are [`missing`] ones.
    pub fn add(&mut self, fields: &Fields) {
        match self {
            Self::Json(root) => add_json(&root.object_value_or_set(), fields),
            Self::Toml(document) => add_toml(document.as_table_mut(), fields),
        }
    }

    /// A value that the user has changed since stays.
    pub fn remove(&mut self, fields: &Fields) {
        match self {
            Self::Json(root) => remove_json(&root.object_value_or_set(), fields),
            Self::Toml(document) => remove_toml(document.as_table_mut(), fields),
        }
    }

    pub fn text(&self) -> String {
        match self {
            Self::Json(root) => root.to_string(),
            Self::Toml(document) => document.to_string(),
        }
    }
}

#[cfg(test)]
mod properties {
    use proptest::prelude::*;

    use super::*;

    fn fields(keys: &'static str) -> impl Strategy<Value = Fields> {
        let value =
            prop_oneof![".{0,9}".prop_map(Value::from), prop::collection::vec(".{0,9}", 1..3).prop_map(Value::from)];
        prop::collection::btree_map(keys, value, 1..3).prop_map(Fields::from_iter)
    }

    proptest! {
        #![proptest_config(crate::properties::seeded())]

        #[test]
        fn what_is_added_is_there_and_what_is_removed_leaves_the_users_own(own in fields("[a-c]"), ours in fields("[d-f]")) {
            let (own, ours) = (Value::from(own), Fields::from_iter([("shared".to_owned(), ours.into())]));
            let theirs = format!("shared = {}\n", toml_value(&own));
            for (file, text) in [(".gemini/a.json", format!("// Mine.\n{{ \"shared\": {own:#} }}")), ("a.toml", format!("# Mine.\n{theirs}"))] {
                let (mut document, before) = Document::parse(&text, file).unwrap();
                let added = missing(&before, &ours, file).unwrap();
                document.add(&added);
                let (mut document, between) = Document::parse(&document.text(), file).unwrap();
                prop_assert!(missing(&between, &ours, file).unwrap().is_empty());
                document.remove(&added);
                prop_assert_eq!(Document::parse(&document.text(), file).unwrap().1, before);
                prop_assert!(document.text().contains("Mine."));
            }
        }
    }
}
