//! The part of a manifest, such as `pyproject.toml` or `package.json`, that holds a test runner's settings. The rest of
//! the file belongs to the code, so a new dependency is not a change to the tests.

use serde_json::{Map, Value};
use toml_edit::{DocumentMut, Item};

use crate::{
    outline::{javascript::test_property, syntax::Syntax},
    paths::file_name,
};

const PYPROJECT_KEYS: [&[&str]; 5] = [
    &["tool", "pytest"],
    &["tool", "tox"],
    &["tool", "coverage"],
    &["tool", "hatch", "envs", "hatch-test"],
    &["project", "entry-points", "pytest11"],
];
const CARGO_KEYS: [&[&str]; 7] = [
    &["test"],
    &["lib", "test"],
    &["lib", "doctest"],
    &["lib", "harness"],
    &["package", "autotests"],
    &["profile", "test"],
    &["workspace", "default-members"],
];
const PACKAGE_JSON_KEYS: [&str; 4] = ["jest", "vitest", "mocha", "ava"];
const SETUP_CFG_SECTIONS: [&str; 2] = ["[tool:pytest]", "[coverage:"];

#[derive(Clone, Copy, PartialEq)]
pub enum Manifest {
    Pyproject,
    SetupCfg,
    PackageJson,
    ViteConfig,
    Cargo,
}

impl Manifest {
    pub fn at(path: &str) -> Option<Self> {
        match file_name(path) {
            "pyproject.toml" => Some(Self::Pyproject),
            "setup.cfg" => Some(Self::SetupCfg),
            "package.json" => Some(Self::PackageJson),
            "Cargo.toml" => Some(Self::Cargo),
            name if name.starts_with("vite.config.") => Some(Self::ViteConfig),
            _ => None,
        }
    }

    /// The text of `new` with the runner's settings of `old`, or `None` if it has those already. An empty text stands
    /// for a file that does not exist.
    pub fn with_settings_of(self, new: &str, old: &str) -> Option<String> {
        let new = new.trim_start_matches('\u{feff}');
        let old = old.trim_start_matches('\u{feff}');
        match self {
            Self::Pyproject => restore_toml(new, old, &PYPROJECT_KEYS),
            Self::Cargo => restore_toml(new, old, &CARGO_KEYS),
            Self::SetupCfg => restore_setup_cfg(new, old),
            Self::PackageJson => restore_package_json(new, old),
            Self::ViteConfig => restore_vite_config(new, old),
        }
    }
}

fn restore_toml(new: &str, old: &str, keys: &[&[&str]]) -> Option<String> {
    let old: DocumentMut = old.parse().unwrap_or_default();
    let mut new: DocumentMut = new.parse().unwrap_or_default();
    let mut is_changed = false;
    for key in keys {
        let old_item = find(old.as_item(), key);
        if old_item.map(meaning) != find(new.as_item(), key).map(meaning) {
            is_changed = true;
            put(new.as_item_mut(), key, old_item);
        }
    }
    is_changed.then(|| new.to_string())
}

fn find<'a>(top: &'a Item, key: &[&str]) -> Option<&'a Item> {
    key.iter().try_fold(top, |item, part| item.get(part))
}

/// Sets or removes a key, and makes the tables above it if need be.
fn put(item: &mut Item, key: &[&str], value: Option<&Item>) {
    let Some(table) = item.as_table_like_mut() else { return };
    match (key, value) {
        ([], _) => {}
        ([last], Some(value)) => _ = table.insert(last, value.clone()),
        ([last], None) => _ = table.remove(last),
        ([first, rest @ ..], _) => put(table.entry(first).or_insert(toml_edit::table()), rest, value),
    }
}

/// What a value says, without its comments, its layout or the order of its keys.
fn meaning(item: &Item) -> String {
    if let Some(table) = item.as_table_like() {
        let mut entries: Vec<_> = table.iter().map(|(key, value)| format!("{key:?}={}", meaning(value))).collect();
        entries.sort();
        return format!("{entries:?}");
    }
    match item.clone().into_value() {
        Ok(toml_edit::Value::Array(values)) => {
            format!("{:?}", Vec::from_iter(values.into_iter().map(|value| meaning(&Item::Value(value)))))
        }
        Ok(toml_edit::Value::String(text)) => format!("{:?}", text.value().replace('\r', "")),
        Ok(value) => value.decorated("", "").to_string(),
        Err(_) => String::new(),
    }
}

/// Whether a `Cargo.toml` no longer lists a member of its workspace or a default feature. That may switch tests off.
pub fn narrows_cargo_build(new: &str, old: &str) -> bool {
    let listed = |text: &str, key: &[&str]| -> Vec<String> {
        let document: DocumentMut = text.parse().unwrap_or_default();
        let values = find(document.as_item(), key).and_then(Item::as_array).into_iter().flatten();
        values.filter_map(|value| value.as_str().map(str::to_owned)).collect()
    };
    let lacks_some = |text: &str, other: &str, key: &[&str]| {
        let entries = listed(text, key);
        listed(other, key).iter().any(|entry| !entries.contains(entry))
    };
    lacks_some(new, old, &["workspace", "members"])
        || lacks_some(new, old, &["features", "default"])
        || lacks_some(old, new, &["workspace", "exclude"])
}

/// The lines of a `setup.cfg`, sorted by whether they are in a section for the tests.
#[derive(Default)]
struct SetupCfgLines<'a> {
    for_tests: Vec<&'a str>,
    others: Vec<&'a str>,
}

impl<'a> SetupCfgLines<'a> {
    fn of(text: &'a str) -> Self {
        let mut lines = Self::default();
        let mut is_for_tests = false;
        for line in text.lines() {
            if line.starts_with('[') {
                is_for_tests = SETUP_CFG_SECTIONS.iter().any(|section| line.starts_with(section));
            }
            if !is_for_tests {
                lines.others.push(line);
            } else if !line.trim().is_empty() {
                lines.for_tests.push(line.trim_end());
            }
        }
        lines
    }
}

fn restore_setup_cfg(new: &str, old: &str) -> Option<String> {
    let new = SetupCfgLines::of(new);
    let old = SetupCfgLines::of(old);
    (new.for_tests != old.for_tests).then(|| [new.others, old.for_tests].concat().join("\n") + "\n")
}

fn restore_package_json(new: &str, old: &str) -> Option<String> {
    let old: Map<String, Value> = serde_json::from_str(old).unwrap_or_default();
    let original: Map<String, Value> = serde_json::from_str(new).unwrap_or_default();
    let mut restored = original.clone();
    for key in PACKAGE_JSON_KEYS {
        match old.get(key) {
            Some(value) => restored.insert(key.to_owned(), value.clone()),
            None => restored.shift_remove(key),
        };
    }

    let old_scripts = old.get("scripts").and_then(Value::as_object).into_iter().flatten();
    for (name, command) in old_scripts.filter(|(name, _)| name.contains("test")) {
        if let Value::Object(scripts) = restored.entry("scripts").or_insert_with(|| Map::new().into()) {
            scripts.insert(name.clone(), command.clone());
        }
    }
    (restored != original).then(|| format!("{:#}\n", Value::Object(restored)))
}

fn restore_vite_config(new: &str, old: &str) -> Option<String> {
    let find_settings = |text| test_property(&Syntax::parse("vite.config.ts", text)?);
    let old_settings = find_settings(old).map(|range| &old[range]);
    let Some(range) = find_settings(new) else { return old_settings.map(|_| old.to_owned()) };

    let old_settings = old_settings.unwrap_or("{}");
    let is_same = old_settings.split_whitespace().eq(new[range.clone()].split_whitespace());
    (!is_same).then(|| [&new[..range.start], old_settings, &new[range.end..]].concat())
}
