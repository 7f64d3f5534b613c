//! JSON-RPC and REST, of either version, read into one method with the parameters of 1.0.

use a2a::A2AError;
use crewbus_protocol::a2a::Dialect;
use serde_json::{Map, Value};

use crate::dialect::{Shape, raise};

#[derive(Clone, Copy, PartialEq)]
pub enum Method {
    Send,
    Stream,
    Get,
    List,
    Cancel,
    Subscribe,
    SetPush,
    GetPush,
    ListPushes,
    DeletePush,
    Card,
}

/// With their names in 1.0 and 0.3.
const METHODS: [(Method, &str, &str); 11] = [
    (Method::Send, "SendMessage", "message/send"),
    (Method::Stream, "SendStreamingMessage", "message/stream"),
    (Method::Get, "GetTask", "tasks/get"),
    (Method::List, "ListTasks", "ListTasks"),
    (Method::Cancel, "CancelTask", "tasks/cancel"),
    (Method::Subscribe, "SubscribeToTask", "tasks/resubscribe"),
    (Method::SetPush, "CreateTaskPushNotificationConfig", "tasks/pushNotificationConfig/set"),
    (Method::GetPush, "GetTaskPushNotificationConfig", "tasks/pushNotificationConfig/get"),
    (Method::ListPushes, "ListTaskPushNotificationConfigs", "tasks/pushNotificationConfig/list"),
    (Method::DeletePush, "DeleteTaskPushNotificationConfig", "tasks/pushNotificationConfig/delete"),
    (Method::Card, "GetExtendedAgentCard", "agent/getAuthenticatedExtendedCard"),
];

pub struct Call {
    pub method: Method,
    pub params: Value,
}

fn raised(method: Method, params: Map<String, Value>, dialect: Dialect) -> Value {
    let mut params = params.into();
    match method {
        Method::Send | Method::Stream => raise(&mut params, Shape::Send, dialect),
        Method::SetPush => raise(&mut params, Shape::Push, dialect),
        _ => {}
    }
    params
}

/// A method's name says which version it is of, so a client that forgets the header is understood all the same.
pub fn rpc_dialect(body: &Value) -> Dialect {
    if body["method"].as_str().is_some_and(|name| name.contains('/')) { Dialect::OldJsonRpc } else { Dialect::JsonRpc }
}

pub fn rpc(mut body: Value) -> Result<Call, A2AError> {
    let is_sound = body["jsonrpc"] == "2.0" && (body["id"].is_string() || body["id"].is_number());
    let (name, dialect) = (body["method"].as_str().filter(|_| is_sound), rpc_dialect(&body));
    let name =
        name.ok_or_else(|| A2AError::invalid_request("send one object with jsonrpc \"2.0\", an id and a method"))?;
    let found = METHODS.iter().find(|(_, new, old)| [*new, *old].contains(&name));
    let (method, ..) = *found.ok_or_else(|| A2AError::method_not_found(&crewbus_protocol::shorten(name, 60)))?;
    let mut params = match body["params"].take() {
        Value::Object(params) => params,
        Value::Null => Map::new(),
        _ => return Err(A2AError::invalid_params("params is an object")),
    };
    if dialect.is_old() && matches!(method, Method::GetPush | Method::ListPushes | Method::DeletePush) {
        let (task_id, id) = (params.remove("id"), params.remove("pushNotificationConfigId"));
        params.extend([("taskId".to_owned(), task_id.into()), ("id".to_owned(), id.unwrap_or("".into()))]);
    }
    Ok(Call { method, params: raised(method, params, dialect) })
}

/// A query's values are all text.
fn typed((name, text): (String, String)) -> (String, Value) {
    let is_text = !["pageSize", "historyLength", "includeArtifacts"].contains(&name.as_str());
    (name, text.parse().ok().filter(|_| !is_text).unwrap_or(Value::String(text)))
}

/// `path` is what follows the interface's address and any `v1`.
pub fn rest(
    verb: &str,
    path: &[&str],
    query: Vec<(String, String)>,
    body: Value,
    dialect: Dialect,
) -> Result<Call, A2AError> {
    let (action, push) = (path.last().and_then(|last| last.rsplit_once(':')), "pushNotificationConfigs");
    let (method, ids) = match (verb, path, action) {
        ("POST", ["message:send"], _) => (Method::Send, vec![]),
        ("POST", ["message:stream"], _) => (Method::Stream, vec![]),
        ("POST", ["tasks", _], Some((id, "cancel"))) => (Method::Cancel, vec![("id", id)]),
        ("POST" | "GET", ["tasks", _], Some((id, "subscribe"))) => (Method::Subscribe, vec![("id", id)]),
        ("GET", ["tasks"], _) if !dialect.is_old() => (Method::List, vec![]),
        ("GET", ["tasks", id], _) => (Method::Get, vec![("id", *id)]),
        ("POST", ["tasks", task, word], _) if *word == push => (Method::SetPush, vec![("taskId", *task)]),
        ("GET", ["tasks", task, word], _) if *word == push => (Method::ListPushes, vec![("taskId", *task)]),
        ("GET", ["tasks", task, word, id], _) if *word == push => {
            (Method::GetPush, vec![("taskId", *task), ("id", *id)])
        }
        ("DELETE", ["tasks", task, word, id], _) if *word == push => {
            (Method::DeletePush, vec![("taskId", *task), ("id", *id)])
        }
        ("GET", ["extendedAgentCard" | "card"], _) => (Method::Card, vec![]),
        _ => {
            return Err(A2AError::method_not_found(&crewbus_protocol::shorten(
                &format!("{verb} {}", path.join("/")),
                60,
            )));
        }
    };
    let Value::Object(mut params) = body else { return Err(A2AError::invalid_params("the body is an object")) };
    params.extend(query.into_iter().map(typed));
    params.extend(ids.into_iter().map(|(key, id)| (key.to_owned(), id.into())));
    Ok(Call { method, params: raised(method, params, dialect) })
}
