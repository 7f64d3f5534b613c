//! Parses a JSON-RPC or REST request, of either version, into a method with the parameters of A2A 1.0.

use a2a::A2AError;
use crewbus_protocol::{a2a::Dialect, shorten};
use serde_json::{Map, Value};

use crate::dialect::{Shape, upgrade};

/// How much of an unknown method's name an error quotes.
const MAX_QUOTED_METHOD_CHARS: usize = 60;
/// The query parameters that are numbers or booleans. In a query they are text, like all the others.
const NON_TEXT_PARAMETERS: [&str; 3] = ["pageSize", "historyLength", "includeArtifacts"];

#[derive(Clone, Copy)]
pub enum Method {
    SendMessage,
    SendStreamingMessage,
    GetTask,
    ListTasks,
    CancelTask,
    SubscribeToTask,
    SetPushConfig,
    GetPushConfig,
    ListPushConfigs,
    DeletePushConfig,
    GetExtendedCard,
}

impl Method {
    /// Accepts a method's JSON-RPC name in 1.0 or in 0.3.
    fn from_json_rpc_name(name: &str) -> Option<Self> {
        let method = match name {
            "SendMessage" | "message/send" => Self::SendMessage,
            "SendStreamingMessage" | "message/stream" => Self::SendStreamingMessage,
            "GetTask" | "tasks/get" => Self::GetTask,
            "ListTasks" => Self::ListTasks,
            "CancelTask" | "tasks/cancel" => Self::CancelTask,
            "SubscribeToTask" | "tasks/resubscribe" => Self::SubscribeToTask,
            "CreateTaskPushNotificationConfig" | "tasks/pushNotificationConfig/set" => Self::SetPushConfig,
            "GetTaskPushNotificationConfig" | "tasks/pushNotificationConfig/get" => Self::GetPushConfig,
            "ListTaskPushNotificationConfigs" | "tasks/pushNotificationConfig/list" => Self::ListPushConfigs,
            "DeleteTaskPushNotificationConfig" | "tasks/pushNotificationConfig/delete" => Self::DeletePushConfig,
            "GetExtendedAgentCard" | "agent/getAuthenticatedExtendedCard" => Self::GetExtendedCard,
            _ => return None,
        };
        Some(method)
    }
}

/// A method, with its parameters as A2A 1.0 has them.
pub struct Call {
    pub method: Method,
    pub params: Value,
}

impl Call {
    fn from_dialect(method: Method, params: Map<String, Value>, dialect: Dialect) -> Self {
        let shape = match method {
            Method::SendMessage | Method::SendStreamingMessage => Shape::SendRequest,
            Method::SetPushConfig => Shape::PushConfig,
            _ => Shape::Other,
        };
        let mut params = Value::Object(params);
        upgrade(&mut params, shape, dialect);
        Self { method, params }
    }
}

/// Only the methods of 0.3 have a slash in their names. So a client that forgets the version header is still understood.
pub fn json_rpc_dialect(body: &Value) -> Dialect {
    if body["method"].as_str().is_some_and(|name| name.contains('/')) { Dialect::OldJsonRpc } else { Dialect::JsonRpc }
}

/// The request's id, if it has a valid one.
pub fn json_rpc_id(body: &Value) -> Option<&Value> {
    body.get("id").filter(|id| id.is_string() || id.is_number())
}

pub fn parse_json_rpc(mut body: Value) -> Result<Call, A2AError> {
    let name = match body["method"].as_str() {
        Some(name) if body["jsonrpc"] == "2.0" && json_rpc_id(&body).is_some() => name,
        _ => return Err(A2AError::invalid_request("send one object with jsonrpc \"2.0\", an id and a method")),
    };
    let method = Method::from_json_rpc_name(name).ok_or_else(|| method_not_found(name))?;
    let dialect = json_rpc_dialect(&body);
    let mut params = match body["params"].take() {
        Value::Object(params) => params,
        Value::Null => Map::new(),
        _ => return Err(A2AError::invalid_params("params must be an object")),
    };

    // In 0.3 these methods' `id` is the task's. In 1.0 it is the push configuration's.
    if dialect.is_old() && matches!(method, Method::GetPushConfig | Method::ListPushConfigs | Method::DeletePushConfig)
    {
        let task_id = params.remove("id").unwrap_or_default();
        let config_id = params.remove("pushNotificationConfigId").unwrap_or("".into());
        params.insert("taskId".to_owned(), task_id);
        params.insert("id".to_owned(), config_id);
    }
    Ok(Call::from_dialect(method, params, dialect))
}

/// The parameters come from the body, the query and the path. Of those, the later ones win.
///
/// `path` is what follows the interface's address and any `v1`.
pub fn parse_rest(
    http_method: &str,
    path: &[&str],
    query: Vec<(String, String)>,
    body: Value,
    dialect: Dialect,
) -> Result<Call, A2AError> {
    let Some(route) = match_rest_route(http_method, path, dialect) else {
        return Err(method_not_found(&format!("{http_method} {}", path.join("/"))));
    };
    let Value::Object(mut params) = body else { return Err(A2AError::invalid_params("the body must be an object")) };

    for (name, text) in query {
        let value = parse_query_value(&name, text);
        params.insert(name, value);
    }
    if let Some(task_id) = route.task_id {
        params.insert("taskId".to_owned(), task_id.into());
    }
    if let Some(id) = route.id {
        params.insert("id".to_owned(), id.into());
    }
    Ok(Call::from_dialect(route.method, params, dialect))
}

/// A REST method, with the ids in its path.
struct RestRoute<'a> {
    method: Method,
    /// The task, in a method that is about push configurations.
    task_id: Option<&'a str>,
    /// The task or the push configuration that the method is about.
    id: Option<&'a str>,
}

fn match_rest_route<'a>(http_method: &str, path: &[&'a str], dialect: Dialect) -> Option<RestRoute<'a>> {
    let route = |method, id| Some(RestRoute { method, task_id: None, id });
    let push_route = |method, task_id, id| Some(RestRoute { method, task_id: Some(task_id), id });

    if let ["tasks", id_and_action] = *path {
        match (http_method, id_and_action.rsplit_once(':')) {
            ("POST", Some((id, "cancel"))) => return route(Method::CancelTask, Some(id)),
            ("POST" | "GET", Some((id, "subscribe"))) => return route(Method::SubscribeToTask, Some(id)),
            _ => {}
        }
    }
    match (http_method, path) {
        ("POST", ["message:send"]) => route(Method::SendMessage, None),
        ("POST", ["message:stream"]) => route(Method::SendStreamingMessage, None),
        ("GET", ["tasks"]) if !dialect.is_old() => route(Method::ListTasks, None),
        ("GET", &["tasks", id]) => route(Method::GetTask, Some(id)),
        ("POST", &["tasks", task_id, "pushNotificationConfigs"]) => push_route(Method::SetPushConfig, task_id, None),
        ("GET", &["tasks", task_id, "pushNotificationConfigs"]) => push_route(Method::ListPushConfigs, task_id, None),
        ("GET", &["tasks", task_id, "pushNotificationConfigs", id]) => {
            push_route(Method::GetPushConfig, task_id, Some(id))
        }
        ("DELETE", &["tasks", task_id, "pushNotificationConfigs", id]) => {
            push_route(Method::DeletePushConfig, task_id, Some(id))
        }
        ("GET", ["extendedAgentCard" | "card"]) => route(Method::GetExtendedCard, None),
        _ => None,
    }
}

/// A value that cannot be parsed stays text, and is refused when the parameters are read.
fn parse_query_value(name: &str, text: String) -> Value {
    if NON_TEXT_PARAMETERS.contains(&name)
        && let Ok(value) = text.parse()
    {
        return value;
    }
    Value::String(text)
}

fn method_not_found(name: &str) -> A2AError {
    A2AError::method_not_found(&shorten(name, MAX_QUOTED_METHOD_CHARS))
}
