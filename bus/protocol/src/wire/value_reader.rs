//! A serde deserializer for a parsed JSON value, which records where an error happened.
//!
//! `serde_path_to_error` does the same, but it allocates for every field that it reads. Using it only after a first
//! attempt has failed means compiling each type's deserializer twice, which doubles a large part of this crate's build.
//! This reader does nothing extra until there is an error, so one copy is enough.
//!
//! It walks arrays and objects itself, and leaves every other value to `serde_json`. A map's keys are always read as
//! strings, and a path ends at a newtype struct or an externally tagged enum.

use std::{cell::RefCell, fmt};

use serde::de::{
    DeserializeSeed, Deserializer, Error as _, Expected, MapAccess, SeqAccess, Visitor, value::BorrowedStrDeserializer,
};
use serde_json::{Error, Map, Value};

/// The path to the value that failed, such as `.tasks[2].id`. Each level adds its step as the error passes through it.
#[derive(Default)]
pub struct ErrorPath(RefCell<String>);

impl ErrorPath {
    /// The path without its leading dot, or `None` if the error was about the whole value.
    pub fn into_field(self) -> Option<String> {
        let path = self.0.into_inner();
        if path.is_empty() {
            return None;
        }
        Some(path.strip_prefix('.').unwrap_or(&path).to_owned())
    }

    #[cold]
    fn prepend_key(&self, key: &str) {
        self.0.borrow_mut().insert_str(0, &format!(".{key}"));
    }

    #[cold]
    fn prepend_index(&self, index: usize) {
        self.0.borrow_mut().insert_str(0, &format!("[{index}]"));
    }
}

#[derive(Clone, Copy)]
pub struct ValueReader<'a> {
    value: &'a Value,
    path: &'a ErrorPath,
}

impl<'a> ValueReader<'a> {
    pub fn new(value: &'a Value, path: &'a ErrorPath) -> Self {
        Self { value, path }
    }

    fn visit_array<V: Visitor<'a>>(self, items: &'a [Value], visitor: V) -> Result<V::Value, Error> {
        let mut reader = ArrayReader { items, next_index: 0, path: self.path };
        let result = visitor.visit_seq(&mut reader);
        if result.is_ok() && reader.next_index < items.len() {
            return Err(Error::invalid_length(items.len(), &"fewer elements in array"));
        }
        result
    }

    fn object_reader(self, fields: &'a Map<String, Value>) -> ObjectReader<'a> {
        ObjectReader { fields: fields.iter(), current: None, path: self.path }
    }

    /// The error that `serde_json` gives when this value is not of the expected type.
    #[cold]
    fn wrong_type(self, expected: &dyn Expected) -> Error {
        self.value.deserialize_any(RejectAll(expected)).expect_err("this visitor accepts nothing")
    }
}

/// Implements methods of `Deserializer` by passing the call to `serde_json`.
macro_rules! forward_to_serde_json {
    ($($method:ident($($argument:ident: $type:ty),*))+) => {
        $(fn $method<V: Visitor<'a>>(self, $($argument: $type,)* visitor: V) -> Result<V::Value, Error> {
            self.value.$method($($argument,)* visitor)
        })+
    };
}

impl<'a> Deserializer<'a> for ValueReader<'a> {
    type Error = Error;

    fn deserialize_any<V: Visitor<'a>>(self, visitor: V) -> Result<V::Value, Error> {
        match self.value {
            Value::Null => visitor.visit_unit(),
            Value::Bool(flag) => visitor.visit_bool(*flag),
            Value::Number(number) => number.deserialize_any(visitor),
            Value::String(text) => visitor.visit_borrowed_str(text),
            Value::Array(items) => self.visit_array(items, visitor),
            Value::Object(fields) => visitor.visit_map(self.object_reader(fields)),
        }
    }

    fn deserialize_option<V: Visitor<'a>>(self, visitor: V) -> Result<V::Value, Error> {
        if self.value.is_null() { visitor.visit_none() } else { visitor.visit_some(self) }
    }

    fn deserialize_seq<V: Visitor<'a>>(self, visitor: V) -> Result<V::Value, Error> {
        match self.value {
            Value::Array(items) => self.visit_array(items, visitor),
            _ => Err(self.wrong_type(&visitor)),
        }
    }

    fn deserialize_tuple<V: Visitor<'a>>(self, _len: usize, visitor: V) -> Result<V::Value, Error> {
        self.deserialize_seq(visitor)
    }

    fn deserialize_tuple_struct<V: Visitor<'a>>(self, _name: &str, _len: usize, visitor: V) -> Result<V::Value, Error> {
        self.deserialize_seq(visitor)
    }

    fn deserialize_map<V: Visitor<'a>>(self, visitor: V) -> Result<V::Value, Error> {
        match self.value {
            Value::Object(fields) => visitor.visit_map(self.object_reader(fields)),
            _ => Err(self.wrong_type(&visitor)),
        }
    }

    fn deserialize_struct<V: Visitor<'a>>(self, _name: &str, _fields: &[&str], visitor: V) -> Result<V::Value, Error> {
        match self.value {
            Value::Object(fields) => visitor.visit_map(self.object_reader(fields)),
            // As in `serde_json`, an array gives the fields in order. JSON-RPC's positional parameters are one.
            Value::Array(items) => self.visit_array(items, visitor),
            _ => Err(self.wrong_type(&visitor)),
        }
    }

    forward_to_serde_json! {
        deserialize_bool() deserialize_char() deserialize_str() deserialize_string()
        deserialize_i8() deserialize_i16() deserialize_i32() deserialize_i64() deserialize_i128()
        deserialize_u8() deserialize_u16() deserialize_u32() deserialize_u64() deserialize_u128()
        deserialize_f32() deserialize_f64() deserialize_bytes() deserialize_byte_buf()
        deserialize_unit() deserialize_identifier() deserialize_ignored_any()
        deserialize_unit_struct(name: &'static str)
        deserialize_newtype_struct(name: &'static str)
        deserialize_enum(name: &'static str, variants: &'static [&'static str])
    }
}

struct ArrayReader<'a> {
    items: &'a [Value],
    next_index: usize,
    path: &'a ErrorPath,
}

impl<'a> SeqAccess<'a> for ArrayReader<'a> {
    type Error = Error;

    fn next_element_seed<S: DeserializeSeed<'a>>(&mut self, seed: S) -> Result<Option<S::Value>, Error> {
        let index = self.next_index;
        let Some(item) = self.items.get(index) else { return Ok(None) };
        self.next_index += 1;

        match seed.deserialize(ValueReader::new(item, self.path)) {
            Ok(item) => Ok(Some(item)),
            Err(error) => {
                self.path.prepend_index(index);
                Err(error)
            }
        }
    }

    fn size_hint(&self) -> Option<usize> {
        Some(self.items.len() - self.next_index)
    }
}

struct ObjectReader<'a> {
    fields: serde_json::map::Iter<'a>,
    /// The field whose key has been read, and whose value comes next.
    current: Option<(&'a String, &'a Value)>,
    path: &'a ErrorPath,
}

impl<'a> MapAccess<'a> for ObjectReader<'a> {
    type Error = Error;

    fn next_key_seed<S: DeserializeSeed<'a>>(&mut self, seed: S) -> Result<Option<S::Value>, Error> {
        self.current = self.fields.next();
        let Some((key, _)) = self.current else { return Ok(None) };

        match seed.deserialize(BorrowedStrDeserializer::new(key)) {
            Ok(key) => Ok(Some(key)),
            Err(error) => {
                self.path.prepend_key(key);
                Err(error)
            }
        }
    }

    fn next_value_seed<S: DeserializeSeed<'a>>(&mut self, seed: S) -> Result<S::Value, Error> {
        let (key, value) = self.current.expect("serde reads a key before its value");
        let result = seed.deserialize(ValueReader::new(value, self.path));
        if result.is_err() {
            self.path.prepend_key(key);
        }
        result
    }

    fn size_hint(&self) -> Option<usize> {
        Some(self.fields.len())
    }
}

/// A visitor that fails for every value, with the message "invalid type: .., expected ..".
struct RejectAll<'a>(&'a dyn Expected);

impl Visitor<'_> for RejectAll<'_> {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.0.fmt(f)
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use serde::Deserialize;
    use serde_json::json;

    use super::*;
    use crate::{Fence, Name, Priority};

    #[derive(Debug, PartialEq, Deserialize)]
    #[serde(deny_unknown_fields)]
    struct Body {
        name: Name,
        fence: Option<Fence>,
        pair: (u8, f64),
        by_name: BTreeMap<Name, Priority>,
        items: Vec<Item>,
        steps: Vec<Step>,
        anything: Value,
    }

    #[derive(Debug, PartialEq, Deserialize)]
    struct Item {
        flag: bool,
        #[serde(flatten)]
        other: Map<String, Value>,
    }

    #[derive(Debug, PartialEq, Deserialize)]
    #[serde(tag = "action")]
    enum Step {
        Retry { times: u8 },
    }

    fn good_body() -> Value {
        json!({
            "name": "ana", "fence": 7, "pair": [1, 2.5], "by_name": { "bo": "high" },
            "items": [{ "flag": true }, { "flag": false, "more": [1] }],
            "steps": [{ "action": "Retry", "times": 2 }], "anything": { "a": [null] },
        })
    }

    /// The JSON pointer of `value` and of everything inside it.
    fn pointers(value: &Value, pointer: String) -> Vec<String> {
        let mut all = Vec::new();
        for (index, item) in value.as_array().into_iter().flatten().enumerate() {
            all.extend(pointers(item, format!("{pointer}/{index}")));
        }
        for (key, field) in value.as_object().into_iter().flatten() {
            all.extend(pointers(field, format!("{pointer}/{key}")));
        }
        all.push(pointer);
        all
    }

    fn assert_reads_like_the_library(body: &Value) {
        let path = ErrorPath::default();
        let ours = Body::deserialize(ValueReader::new(body, &path));
        let ours = ours.map_err(|error| format!("{}: {error}", path.into_field().as_deref().unwrap_or(".")));

        let expected = serde_path_to_error::deserialize::<_, Body>(body);
        let expected = expected.map_err(|error| format!("{}: {}", error.path(), error.inner()));
        assert_eq!(ours, expected, "{body}");
    }

    #[test]
    fn values_errors_and_paths_are_those_of_serde_path_to_error() {
        let replacements =
            json!([null, true, -1, 300, 1.5, "", "two words", [], [1, 2, 3], ["ana"], {}, { "bad key": "low" }]);
        assert_reads_like_the_library(&good_body());
        for pointer in pointers(&good_body(), String::new()) {
            for replacement in replacements.as_array().unwrap() {
                let mut body = good_body();
                *body.pointer_mut(&pointer).unwrap() = replacement.clone();
                assert_reads_like_the_library(&body);
            }
        }
    }
}
