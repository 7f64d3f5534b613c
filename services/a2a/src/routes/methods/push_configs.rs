//! The methods for a task's push configurations, which say where its changes are to be pushed.

use a2a::{
    A2AError, GetTaskPushNotificationConfigRequest, ListTaskPushNotificationConfigsRequest, TaskPushNotificationConfig,
    error_code,
};
use axum::http::HeaderValue;
use crewbus_protocol::a2a::{Dialect, InboundTask, PushConfig, SetPush};
use serde_json::{Value, json};
use uuid::Uuid;

use super::{MethodHandler, parse_task_id};
use crate::{
    dialect::Shape,
    push_cipher::PushTarget,
    routes::{error::RequestError, non_empty, response::MethodResult},
};

impl MethodHandler<'_> {
    pub(super) async fn set_push_config(
        &self,
        config: TaskPushNotificationConfig,
    ) -> Result<MethodResult, RequestError> {
        let task_id = parse_task_id(&config.task_id)?;
        let PushConfig { id, sealed } = self.validate_and_encrypt(config)?;

        let request = SetPush { task_id, id, sealed: Some(sealed) };
        let task = self.client.call(&request).await?.task;
        self.show_push_config(&task, &request.id)
    }

    pub(super) async fn get_push_config(
        &self,
        request: GetTaskPushNotificationConfigRequest,
    ) -> Result<MethodResult, RequestError> {
        let task = self.read_task(&request.task_id).await?;
        self.show_push_config(&task, &request.id)
    }

    pub(super) async fn list_push_configs(
        &self,
        request: ListTaskPushNotificationConfigsRequest,
    ) -> Result<MethodResult, RequestError> {
        let task = self.read_task(&request.task_id).await?;
        Ok(MethodResult::Single(Shape::PushConfigList, json!({ "configs": self.render_push_configs(&task) })))
    }

    /// A deletion names its configuration just as a request to get it does.
    pub(super) async fn delete_push_config(
        &self,
        request: GetTaskPushNotificationConfigRequest,
    ) -> Result<MethodResult, RequestError> {
        let task_id = parse_task_id(&request.task_id)?;
        self.client.call(&SetPush { task_id, id: request.id, sealed: None }).await?;

        let empty_result = if self.dialect == Dialect::OldJsonRpc { Value::Null } else { json!({}) };
        Ok(MethodResult::Single(Shape::Other, empty_result))
    }

    /// Turns a caller's configuration into the form that the ledger stores, and gives it an id if it has none.
    pub(super) fn validate_and_encrypt(&self, config: TaskPushNotificationConfig) -> Result<PushConfig, A2AError> {
        if self.settings.allowed.is_empty() {
            return Err(A2AError::push_notification_not_supported());
        }
        if self.settings.allowed.parse_if_allowed(&config.url).is_none() {
            return Err(A2AError::invalid_params("url: the operator's CREWBUS_A2A_PUSH does not list this address"));
        }
        if !has_valid_header_values(&config) {
            return Err(A2AError::invalid_params("the token, the scheme and the credentials must each be one line"));
        }

        let id = config.id.clone().and_then(non_empty).unwrap_or_else(|| Uuid::new_v4().to_string());
        let target = PushTarget { config, is_old: self.dialect.is_old() };
        Ok(PushConfig { id, sealed: self.settings.seal.encrypt(&target, self.client.me()) })
    }

    /// With an empty `id`, which 0.3 allows, it shows the task's first configuration.
    fn show_push_config(&self, task: &InboundTask, id: &str) -> Result<MethodResult, RequestError> {
        let configs = self.render_push_configs(task);
        let Some(config) = configs.into_iter().find(|config| id.is_empty() || config["id"] == id) else {
            let problem = format!("{} has no such push configuration", task.id);
            return Err(A2AError::new(error_code::TASK_NOT_FOUND, problem).into());
        };
        Ok(MethodResult::Single(Shape::PushConfig, config))
    }

    /// The task's configurations as the caller gave them, but without their credentials.
    fn render_push_configs(&self, task: &InboundTask) -> Vec<Value> {
        let mut configs = Vec::new();
        for push in &task.pushes {
            let Some(PushTarget { mut config, .. }) = self.settings.seal.decrypt(push, &task.caller) else { continue };
            config.id = Some(push.id.clone());
            config.task_id = task.id.to_string();
            config.tenant = None;
            if let Some(authentication) = &mut config.authentication {
                authentication.credentials = None;
            }
            configs.push(json!(config));
        }
        configs
    }
}

/// Whether the fields that a push sends as HTTP headers can be sent that way.
fn has_valid_header_values(config: &TaskPushNotificationConfig) -> bool {
    let is_valid = |text: &str| HeaderValue::from_str(text).is_ok();
    let is_authentication_valid = config.authentication.as_ref().is_none_or(|authentication| {
        is_valid(&authentication.scheme) && authentication.credentials.as_deref().is_none_or(is_valid)
    });
    is_authentication_valid && config.token.as_deref().is_none_or(is_valid)
}
