//! Migrations: the steps from each version of saved state to the next. `docs/ledger.md` says how to add one.
//!
//! A step edits JSON, so no old Rust type has to be kept. Only checkpoints are migrated. A snapshot or an archive index
//! of an older version is rebuilt from the checkpoint and the records.

use serde_json::Value;

use crate::error::LedgerError;

/// Turns saved state of one version into the next. Once released, a step never changes.
pub type Migration = fn(&mut SavedState);

/// The steps for what the replica saves beside each service's state. Each sees a whole checkpoint as it is stored.
pub(crate) const REPLICA_MIGRATIONS: &[Migration] = &[];

/// The steps that state of `version` has yet to take. `what` names the state in an error.
pub(crate) fn remaining_steps<'a>(
    version: usize,
    steps: &'a [Migration],
    what: &str,
) -> Result<&'a [Migration], LedgerError> {
    let Some(steps_taken) = version.checked_sub(1) else {
        return Err(LedgerError::damaged(what, "versions start at 1"));
    };
    match steps.get(steps_taken..) {
        Some(remaining) => Ok(remaining),
        None => Err(LedgerError::NewerState { what: what.to_owned(), version, known: steps.len() + 1 }),
    }
}

/// Saved state as JSON. A service's step sees `{"state": …, "finished": {"<key>": …}}`, where `finished` holds the
/// archived items.
///
/// A path is keys and array positions with `/` between them, such as `state/live/*/since`. A part that ends in `*`
/// matches all that begin with the rest of it, as in `finished/session */agent`. A path that matches nothing changes
/// nothing, since any collection may be empty.
pub struct SavedState(pub(crate) Value);

impl SavedState {
    /// Gives the field at `path` a new name. This also renames an enum's variant that holds data.
    pub fn rename(&mut self, path: &str, new_name: &str) {
        self.edit_parents(path, |fields, name| {
            if let Some(value) = fields.shift_remove(name) {
                fields.insert(new_name.to_owned(), value);
            }
        });
    }

    /// Adds the field at `path` wherever it is missing.
    pub fn add(&mut self, path: &str, value: Value) {
        self.edit_parents(path, |fields, name| {
            fields.entry(name).or_insert_with(|| value.clone());
        });
    }

    /// Drops the field at `path` on purpose.
    pub fn remove(&mut self, path: &str) {
        self.edit_parents(path, |fields, name| {
            fields.shift_remove(name);
        });
    }

    /// Changes each value at `path` in any way.
    pub fn edit(&mut self, path: &str, mut change: impl FnMut(&mut Value)) {
        visit(&mut self.0, path, &mut change);
    }

    /// Calls `change` with each object that could hold the field at `path`, and with that field's name.
    fn edit_parents(&mut self, path: &str, change: impl Fn(&mut serde_json::Map<String, Value>, &str)) {
        let (parents, name) = path.rsplit_once('/').unwrap_or(("", path));
        self.edit(parents, |parent| {
            if let Value::Object(fields) = parent {
                change(fields, name);
            }
        });
    }
}

/// Calls `change` on each value that `path` reaches from `value`.
fn visit(value: &mut Value, path: &str, change: &mut dyn FnMut(&mut Value)) {
    if path.is_empty() {
        change(value);
        return;
    }
    let (pattern, rest) = path.split_once('/').unwrap_or((path, ""));
    match value {
        Value::Object(fields) => {
            for (key, field) in fields {
                if key_matches(pattern, key) {
                    visit(field, rest, change);
                }
            }
        }
        Value::Array(items) => {
            for (position, item) in items.iter_mut().enumerate() {
                if key_matches(pattern, &position.to_string()) {
                    visit(item, rest, change);
                }
            }
        }
        _ => {}
    }
}

fn key_matches(pattern: &str, key: &str) -> bool {
    match pattern.strip_suffix('*') {
        Some(prefix) => key.starts_with(prefix),
        None => key == pattern,
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_path_reaches_every_match_and_nothing_else() {
        let mut saved = SavedState(json!({
            "old": 1,
            "live": { "a": { "since": 1, "kind": "x" }, "b": { "since": null, "rank": 7 }, "c": null },
            "pairs": [[{ "n": 1 }, { "n": 2 }]],
            "finished": { "call 1": { "by": "ana" }, "session 1": { "by": "bo" } },
        }));
        saved.rename("old", "new");
        saved.rename("live/*/since", "entered");
        saved.add("live/*/rank", json!(0));
        saved.remove("live/*/kind");
        saved.edit("pairs/*/1/n", |n| *n = json!("two"));
        saved.rename("finished/session */by", "agent");
        saved.rename("absent/*/by", "agent");
        let expected = json!({
            "new": 1,
            "live": { "a": { "entered": 1, "rank": 0 }, "b": { "entered": null, "rank": 7 }, "c": null },
            "pairs": [[{ "n": 1 }, { "n": "two" }]],
            "finished": { "call 1": { "by": "ana" }, "session 1": { "agent": "bo" } },
        });
        assert_eq!(saved.0, expected);
    }
}
