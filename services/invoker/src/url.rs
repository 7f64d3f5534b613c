//! Builds the URL of an API call from the tool's registered address and the caller's input.
//!
//! No input can lead the call away from the registered path, or override a registered query parameter.

use crewbus_protocol::{tools::Failure, value_to_text};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use reqwest::Url;
use serde_json::Value;

/// Every character but those that never have a special meaning in a URL.
const CHARACTERS_TO_ENCODE: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.').remove(b'~');

/// Replaces each `{field}` in the template with that field of the input, and removes the field from the input.
pub fn fill_template(template: &str, input: &mut Value) -> Result<Url, Failure> {
    let mut pieces = template.split('{');
    let mut url = pieces.next().unwrap_or_default().to_owned();
    for piece in pieces {
        let (field, text_after) = piece.split_once('}').unwrap_or((piece, ""));
        let value = take_path_value(input, field)?;
        url.extend(utf8_percent_encode(&value, CHARACTERS_TO_ENCODE));
        url.push_str(text_after);
    }
    Url::parse(&url).map_err(|error| Failure::new(Failure::INVALID_INPUT, error.to_string()))
}

/// Removes a field from the input, and returns it as text for a path.
fn take_path_value(input: &mut Value, field: &str) -> Result<String, Failure> {
    let value = input.as_object_mut().and_then(|fields| fields.shift_remove(field));
    match value.as_ref().map(value_to_text) {
        Some(text) if !has_empty_or_dot_segment(&text) => Ok(text),
        _ => {
            let message = format!("{field} goes in the URL's path, so it must not be missing, empty, `.` or `..`");
            Err(Failure::new(Failure::INVALID_INPUT, message))
        }
    }
}

/// A segment such as `..` would change the path. Slashes are encoded, but a server may decode them before it routes.
fn has_empty_or_dot_segment(text: &str) -> bool {
    text.split(['/', '\\']).any(|segment| segment.chars().all(|c| c == '.'))
}

/// Adds the input's fields to the query string, with one parameter for each item of an array. It leaves out those that
/// are `null`, and those that the registered address sets already.
pub fn add_query(url: &mut Url, input: &Value) {
    let Some(fields) = input.as_object() else { return };
    let registered_names: Vec<String> = url.query_pairs().map(|(name, _value)| name.into_owned()).collect();

    for (name, value) in fields {
        if value.is_null() || registered_names.contains(name) {
            continue;
        }
        let items = match value {
            Value::Array(items) => items.as_slice(),
            single => std::slice::from_ref(single),
        };
        url.query_pairs_mut().extend_pairs(items.iter().map(|item| (name, value_to_text(item))));
    }
}

#[cfg(test)]
mod tests {
    use percent_encoding::percent_decode_str;
    use serde_json::json;

    use super::*;

    fn url_with_id(id: Value) -> Option<Url> {
        fill_template("https://tools.example/leads/{id}/notes", &mut json!({ "id": id })).ok()
    }

    #[test]
    fn no_input_leads_away_from_the_registered_path() {
        assert_eq!(url_with_id(json!(7)).unwrap().as_str(), "https://tools.example/leads/7/notes");
        assert_eq!(
            url_with_id(json!("a/b?c#d@e%2e")).unwrap().as_str(),
            "https://tools.example/leads/a%2Fb%3Fc%23d%40e%252e/notes"
        );
        for id in ["..", ".", "", "../admin"] {
            assert_eq!(url_with_id(json!(id)), None, "{id:?}");
        }
    }

    #[test]
    fn any_field_fills_exactly_one_part_of_the_path() {
        let awkward_pieces = ["/", ".", "\\", "%2e", "?", "#", "{", "\t", "é"];
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..5_000 {
            let id: String = (0..3).filter_map(|_| random.choice(awkward_pieces)).collect();
            let Some(url) = url_with_id(json!(id)) else { continue };

            let segments: Vec<_> = url.path_segments().unwrap().collect();
            let ["leads", filled, "notes"] = segments[..] else { panic!("{id:?} gives {url}") };
            assert_eq!(percent_decode_str(filled).decode_utf8().unwrap(), id);
        }
    }

    #[test]
    fn the_input_cannot_override_a_registered_query_parameter() {
        let mut url = Url::parse("https://tools.example/leads?team=red").unwrap();
        add_query(&mut url, &json!({ "team": "blue", "tag": ["a", "b"], "owner": null, "page": 2 }));
        assert_eq!(url.query(), Some("team=red&tag=a&tag=b&page=2"));
    }
}
