//! The methods that send a message, which starts a task or answers its question.

use a2a::{A2AError, Message, Role, SendMessageRequest, error_code};
use crewbus_protocol::{
    a2a::{InboundTask, Send},
    json_encoded_len, limits,
};
use serde_json::json;

use super::{MethodHandler, parse_history_length, parse_task_id};
use crate::{
    dialect::Shape,
    parts::part_text,
    routes::{error::RequestError, non_empty, response::MethodResult, task_stream},
    task_json::{TaskView, render_task},
};

/// The task that a message began or answered, and how the caller wants to be told about it.
struct SentMessage {
    task: InboundTask,
    view: TaskView,
    returns_immediately: bool,
}

impl MethodHandler<'_> {
    pub(super) async fn send_message(&self, request: SendMessageRequest) -> Result<MethodResult, RequestError> {
        let SentMessage { mut task, view, returns_immediately } = self.send_to_crew(request).await?;
        if !returns_immediately {
            task = task_stream::wait_until_stopped(&self.client, task).await?;
        }
        Ok(MethodResult::Single(Shape::StreamItem, json!({ "task": render_task(&task, view) })))
    }

    pub(super) async fn send_streaming_message(
        &self,
        request: SendMessageRequest,
    ) -> Result<MethodResult, RequestError> {
        let sent = self.send_to_crew(request).await?;
        Ok(MethodResult::Stream(task_stream::stream_after_send(self.client.clone(), sent.task, sent.view)))
    }

    async fn send_to_crew(&self, request: SendMessageRequest) -> Result<SentMessage, RequestError> {
        let message = request.message;
        let text = message_text(&message)?;
        let task_id = match message.task_id.and_then(non_empty) {
            Some(id) => Some(parse_task_id(&id)?),
            None => None,
        };

        // The text becomes the answer to a task's question, or else a new task's context.
        let max_bytes = if task_id.is_some() { limits::MAX_TASK_TEXT_BYTES } else { limits::MAX_CONTEXT_CHARS };
        if json_encoded_len(&text) > max_bytes {
            let problem = format!("message: it is over {max_bytes} bytes of text; shorten it");
            return Err(A2AError::invalid_params(problem).into());
        }

        let mut view = TaskView::FULL;
        let mut returns_immediately = false;
        let mut push = None;
        if let Some(configuration) = request.configuration {
            view.history_length = parse_history_length(configuration.history_length)?;
            returns_immediately = configuration.return_immediately == Some(true);
            if let Some(config) = configuration.task_push_notification_config {
                push = Some(self.validate_and_encrypt(config)?);
            }
        }

        let send = Send {
            message_id: message.message_id,
            context_id: message.context_id.and_then(non_empty),
            task_id,
            to: self.agent.clone(),
            text,
            push,
        };
        let task = self.client.call(&send).await?.task;
        Ok(SentMessage { task, view, returns_immediately })
    }
}

/// The text of all the parts of a caller's message.
fn message_text(message: &Message) -> Result<String, A2AError> {
    if message.role != Role::User || message.parts.is_empty() {
        return Err(A2AError::invalid_params("message: it must have the user role and at least one part"));
    }

    let mut texts = Vec::new();
    for part in &message.parts {
        let Some(text) = part_text(part) else {
            let problem = "a binary file is not accepted; send the file as text, or give its url";
            return Err(A2AError::new(error_code::CONTENT_TYPE_NOT_SUPPORTED, problem));
        };
        texts.push(text);
    }
    Ok(texts.join("\n"))
}
