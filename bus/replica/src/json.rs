//! Writes JSON for types whose serialisation cannot fail.

use serde::Serialize;
use serde_json::value::{RawValue, to_raw_value};

const CANNOT_FAIL: &str = "ledger types are plain data with string keys";

pub(crate) fn to_json(value: &impl Serialize) -> String {
    serde_json::to_string(value).expect(CANNOT_FAIL)
}

pub(crate) fn to_raw_json(value: &impl Serialize) -> Box<RawValue> {
    to_raw_value(value).expect(CANNOT_FAIL)
}

pub(crate) fn append_json(buffer: &mut Vec<u8>, value: &impl Serialize) {
    serde_json::to_writer(buffer, value).expect(CANNOT_FAIL);
}
