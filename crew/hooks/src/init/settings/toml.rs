//! Edits the syntax tree of a TOML settings file.

use crewbus_harness::json::to_toml;
use serde_json::Value;
use toml_edit::{Item, Table, TableLike};

use super::{Fields, OUR_ENTRY};

pub fn add(table: &mut dyn TableLike, fields: &Fields) {
    for (key, value) in fields {
        let Value::Object(inner_fields) = value else {
            table.insert(key, to_toml(value).into());
            continue;
        };

        if let Some(inner_table) = table.get_mut(key).and_then(Item::as_table_like_mut) {
            add(inner_table, inner_fields);
        } else {
            let mut new_table = Table::new();
            // An implicit table gets no heading if it holds only other tables.
            new_table.set_implicit(true);
            add(&mut new_table, inner_fields);
            table.insert(key, new_table.into());
        }
    }
}

pub fn remove(table: &mut dyn TableLike, fields: &Fields) {
    for (key, value) in fields {
        let Some(item) = table.get_mut(key) else { continue };
        let has_nothing_of_the_users = if key == OUR_ENTRY {
            true
        } else if let Value::Object(inner_fields) = value {
            let Some(inner_table) = item.as_table_like_mut() else { continue };
            remove(inner_table, inner_fields);
            inner_table.is_empty()
        } else {
            // Outside our own entry, we add only strings.
            item.as_str() == value.as_str()
        };

        if has_nothing_of_the_users {
            table.remove(key);
        }
    }
}
