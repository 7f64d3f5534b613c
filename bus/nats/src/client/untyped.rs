//! Calls whose verb is chosen at run time, and whose request and reply stay plain JSON.

use crewbus_protocol::{Refusal, error::read_reply, verb::VerbSpec};
use serde_json::{Map, Value};

use super::{Client, exchange::RequestId};

impl Client {
    /// Sends unchecked JSON as the body of a verb. The bus validates it.
    ///
    /// If the body has a `request_id`, that is used, so that whoever we relay for can repeat the request safely.
    ///
    /// Returns the fields that the verb's reply type has, which are those of the reply without `ok`.
    pub async fn call_untyped(&self, spec: &'static VerbSpec, body: &Value) -> Result<Value, Refusal> {
        let json = body.to_string().into_bytes();
        let request_id = if body["request_id"].is_string() { RequestId::InBody } else { RequestId::Ours };
        let reply = self.exchange_with_id(spec, json, request_id).await?;
        let mut fields: Map<String, Value> = read_reply(&reply)?;
        fields.shift_remove("ok");
        Ok(Value::Object(fields))
    }
}
