//! Finds where two JSON values differ, to show that saved state was read whole.

use serde_json::Value;

/// One place at which the values differ. `None` means that the value has nothing there.
#[derive(Debug, PartialEq)]
pub struct Difference<'a> {
    /// Keys and array positions, with `/` between them.
    pub path: String,
    pub old: Option<&'a Value>,
    pub new: Option<&'a Value>,
}

impl Difference<'_> {
    /// Whether the old value had data here and the new one has nothing. A null or an empty collection is not data.
    pub fn is_loss(&self) -> bool {
        let holds_data = match self.old {
            None | Some(Value::Null) => false,
            Some(Value::Array(items)) => !items.is_empty(),
            Some(Value::Object(fields)) => !fields.is_empty(),
            Some(_) => true,
        };
        holds_data && self.new.is_none()
    }
}

/// The innermost places at which the values differ. The order of an object's fields does not count.
pub fn differences<'a>(old: &'a Value, new: &'a Value) -> Vec<Difference<'a>> {
    let mut found = Vec::new();
    compare(&mut Vec::new(), Some(old), Some(new), &mut found);
    found
}

fn compare<'a>(
    path: &mut Vec<String>,
    old: Option<&'a Value>,
    new: Option<&'a Value>,
    found: &mut Vec<Difference<'a>>,
) {
    if old == new {
        return;
    }
    match (old, new) {
        (Some(Value::Object(old)), Some(Value::Object(new))) => {
            let added_keys = new.keys().filter(|key| !old.contains_key(*key));
            for key in old.keys().chain(added_keys) {
                path.push(key.clone());
                compare(path, old.get(key), new.get(key), found);
                path.pop();
            }
        }
        (Some(Value::Array(old)), Some(Value::Array(new))) => {
            for position in 0..old.len().max(new.len()) {
                path.push(position.to_string());
                compare(path, old.get(position), new.get(position), found);
                path.pop();
            }
        }
        _ => found.push(Difference { path: path.join("/"), old, new }),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn only_data_that_is_gone_is_a_loss() {
        let old = json!({ "same": 1, "changed": 1, "null": null, "empty": [], "list": [{ "gone": false }, 2] });
        let new = json!({ "added": 1, "list": [{}], "changed": 2, "same": 1 });
        let found = differences(&old, &new);
        let found: Vec<_> = found.iter().map(|difference| (difference.path.as_str(), difference.is_loss())).collect();
        let expected = [
            ("changed", false),
            ("null", false),
            ("empty", false),
            ("list/0/gone", true),
            ("list/1", true),
            ("added", false),
        ];
        assert_eq!(found, expected);
    }
}
