//! Sends push notifications. A caller chooses the address, so only those on the operator's allowlist are called.

use std::time::Duration;

use a2a::TaskPushNotificationConfig;
use crewbus_http::outgoing::{self, OutgoingError};
use crewbus_nats::Client;
use crewbus_protocol::{
    Refusal, TaskId,
    a2a::{Dialect, InboundTask, MarkPushed, PushConfig, Show},
    address::Address,
};
use futures_util::future::join_all;
use reqwest::{Method, header};
use serde_json::Value;

use crate::{
    dialect::{Shape, downgrade},
    settings::Setting,
    task_json::{TaskView, render_task, render_updates},
};

const PUSH_TIMEOUT: Duration = Duration::from_secs(10);

/// Sends a task's new changes to each of its push addresses, and records that. An address that fails misses them.
pub async fn push_changes(id: &TaskId, client: &Client, settings: &Setting) -> Result<(), Refusal> {
    let task = client.call(&Show { id: id.clone(), revision: None }).await?.task;
    if !task.needs_push() {
        return Ok(());
    }

    let results = join_all(task.pushes.iter().map(|push| push_to_address(&task, push, settings))).await;
    for result in results {
        if let Err(error) = result {
            tracing::warn!("a push address of {id} {error}; it misses this change");
        }
    }
    client.call(&MarkPushed { id: id.clone(), revision: task.latest().revision }).await?;
    Ok(())
}

async fn push_to_address(task: &InboundTask, push: &PushConfig, settings: &Setting) -> Result<(), OutgoingError> {
    let Some(target) = settings.seal.decrypt(push, &task.caller) else { return Ok(()) };

    // Version 0.3 is sent the task as it is now, and 1.0 is sent each change.
    if target.is_old {
        let mut body = render_task(task, TaskView::FULL);
        downgrade(&mut body, Shape::Task, Dialect::OldJsonRpc);
        return post(&target.config, &body, "application/json", settings).await;
    }
    for change in task.changes_after(task.pushed) {
        for update in render_updates(task, change) {
            post(&target.config, &update, "application/a2a+json", settings).await?;
        }
    }
    Ok(())
}

async fn post(
    config: &TaskPushNotificationConfig,
    body: &Value,
    content_type: &str,
    settings: &Setting,
) -> Result<(), OutgoingError> {
    // The allowlist may have changed since the caller set this address.
    let Some(url) = settings.allowed.parse_if_allowed(&config.url) else {
        return Err(OutgoingError::NotDelivered("it is no longer allowed".to_owned()));
    };
    let address = Address { url: url.into(), credential: None, auth_header: None };

    let mut request = settings.http.request(Method::POST, &address.url, &address)?.timeout(PUSH_TIMEOUT);
    if let Some(token) = &config.token {
        request = request.header("X-A2A-Notification-Token", token);
    }
    if let Some(authentication) = &config.authentication
        && let Some(credentials) = &authentication.credentials
    {
        request = request.header(header::AUTHORIZATION, format!("{} {credentials}", authentication.scheme));
    }
    request = request.header(header::CONTENT_TYPE, content_type).body(body.to_string());

    outgoing::send(request).await?.error_for_status()?;
    Ok(())
}
