//! Adds settings to a JSON or TOML file, and takes them out again, while the rest of its text stays as it is.

mod compare;
mod json;
mod toml;

use crewbus_local::input::{error_at_line, parse_toml};
use crewbus_protocol::Refusal;
use jsonc_parser::cst::CstRootNode;
use serde_json::{Map, Value};
use toml_edit::DocumentMut;

pub use self::compare::{missing_fields, removable_fields};

/// The name of our MCP server's entry. An entry of this name is never merged: it is either ours as a whole, or the
/// user's own version of ours.
const OUR_ENTRY: &str = "crewbus";

/// Settings by their keys. They are held as JSON, whatever the file's format.
pub type Fields = Map<String, Value>;

/// A settings file's syntax tree, which keeps its comments and layout.
pub enum Document {
    Json(CstRootNode),
    Toml(DocumentMut),
}

impl Document {
    /// Returns the document, and the settings in it. The file's name decides the format.
    pub fn parse(text: &str, file_name: &str) -> Result<(Self, Value), Refusal> {
        if file_name.ends_with(".toml") {
            let settings = parse_toml(text, file_name)?;
            let document = text.parse().map_err(|error| error_at_line(file_name, 1, error))?;
            return Ok((Self::Toml(document), settings));
        }

        let root = json::parse(text, file_name)?;
        let settings = root.object_value_or_create().and_then(|object| object.to_serde_value());
        let settings = settings.ok_or_else(|| error_at_line(file_name, 1, "it must hold one JSON object"))?;
        Ok((Self::Json(root), settings))
    }

    /// Adds settings, which must come from [`missing_fields`].
    pub fn add(&mut self, fields: &Fields) {
        match self {
            Self::Json(root) => json::add(&root.object_value_or_set(), fields),
            Self::Toml(document) => toml::add(document.as_table_mut(), fields),
        }
    }

    /// Removes settings, and any object or list that this leaves empty. A value that the user has changed stays.
    pub fn remove(&mut self, fields: &Fields) {
        match self {
            Self::Json(root) => json::remove(&root.object_value_or_set(), fields),
            Self::Toml(document) => toml::remove(document.as_table_mut(), fields),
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
    use crewbus_harness::json::to_toml;
    use proptest::prelude::*;

    use super::*;

    /// One or two settings, with keys that match a regular expression.
    fn fields(keys: &'static str) -> impl Strategy<Value = Fields> {
        let text = ".{0,9}".prop_map(Value::from);
        let list = prop::collection::vec(".{0,9}", 1..3).prop_map(Value::from);
        prop::collection::btree_map(keys, prop_oneof![text, list], 1..3).prop_map(Fields::from_iter)
    }

    proptest! {
        #![proptest_config(crate::properties::seeded())]

        #[test]
        fn what_is_added_is_there_and_what_is_removed_leaves_the_users_own(
            users_fields in fields("[a-c]"),
            our_fields in fields("[d-f]"),
        ) {
            let users_value = Value::from(users_fields);
            let wanted = Fields::from_iter([("shared".to_owned(), our_fields.into())]);
            let json_text = format!("// Mine.\n{{ \"shared\": {users_value:#} }}");
            let toml_text = format!("# Mine.\nshared = {}\n", to_toml(&users_value));

            for (file, text) in [(".gemini/a.json", json_text), ("a.toml", toml_text)] {
                let (mut document, original) = Document::parse(&text, file).unwrap();
                let addition = missing_fields(&original, &wanted, file).unwrap();
                document.add(&addition);

                let (mut document, with_addition) = Document::parse(&document.text(), file).unwrap();
                prop_assert!(missing_fields(&with_addition, &wanted, file).unwrap().is_empty());
                document.remove(&addition);

                let (document, restored) = Document::parse(&document.text(), file).unwrap();
                prop_assert_eq!(restored, original);
                prop_assert!(document.text().contains("Mine."));
            }
        }
    }
}
