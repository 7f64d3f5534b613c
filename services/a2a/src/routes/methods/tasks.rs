//! The methods that read, list, follow and cancel a caller's tasks.

use a2a::{A2AError, CancelTaskRequest, GetTaskRequest, ListTasksRequest, TaskState};
use crewbus_protocol::{
    Code,
    a2a::{Cancel, List, MAX_PAGE_SIZE},
};
use serde_json::json;

use super::{MethodHandler, parse_history_length, parse_task_id};
use crate::{
    dialect::{Shape, old_state_name},
    routes::{error::RequestError, non_empty, response::MethodResult, task_stream},
    task_json::{TaskView, render_task},
};

const DEFAULT_PAGE_SIZE: usize = MAX_PAGE_SIZE / 2;

impl MethodHandler<'_> {
    pub(super) async fn get_task(&self, request: GetTaskRequest) -> Result<MethodResult, RequestError> {
        let task = self.read_task(&request.id).await?;
        let view = TaskView { history_length: parse_history_length(request.history_length)?, ..TaskView::FULL };
        Ok(MethodResult::Single(Shape::Task, render_task(&task, view)))
    }

    pub(super) async fn list_tasks(&self, request: ListTasksRequest) -> Result<MethodResult, RequestError> {
        let view = TaskView {
            history_length: parse_history_length(request.history_length)?,
            includes_artifacts: request.include_artifacts == Some(true),
        };
        let page_size = parse_page_size(request.page_size)?;
        let state = request.status.filter(|state| *state != TaskState::Unspecified);
        let list = List {
            context_id: request.context_id.and_then(non_empty),
            stage: state.as_ref().map(old_state_name),
            after: request.status_timestamp_after,
            page_size: Some(page_size),
            cursor: request.page_token.and_then(non_empty),
        };

        let page = self.client.call(&list).await?;
        let tasks: Vec<_> = page.tasks.iter().map(|task| render_task(task, view)).collect();
        let result = json!({
            "tasks": tasks,
            "nextPageToken": page.cursor.unwrap_or_default(),
            "pageSize": page_size,
            "totalSize": page.total,
        });
        Ok(MethodResult::Single(Shape::Other, result))
    }

    pub(super) async fn cancel_task(&self, request: CancelTaskRequest) -> Result<MethodResult, RequestError> {
        let cancel = Cancel { id: parse_task_id(&request.id)? };
        match self.client.call(&cancel).await {
            Ok(reply) => Ok(MethodResult::Single(Shape::Task, render_task(&reply.task, TaskView::FULL))),
            Err(refusal) if refusal.code == Code::TaskFinished => {
                Err(A2AError::task_not_cancelable(&request.id).into())
            }
            Err(refusal) => Err(refusal.into()),
        }
    }

    /// A subscription names its task just as `GetTask` does.
    pub(super) async fn subscribe_to_task(&self, request: GetTaskRequest) -> Result<MethodResult, RequestError> {
        let task = self.read_task(&request.id).await?;
        if task.stage().is_final() {
            let problem = format!("{} is {}, so it has no more updates; get the task instead", task.id, task.stage());
            return Err(A2AError::unsupported_operation(problem).into());
        }
        Ok(MethodResult::Stream(task_stream::stream_for_subscriber(self.client.clone(), task)))
    }
}

fn parse_page_size(requested: Option<i32>) -> Result<usize, A2AError> {
    let Some(requested) = requested else { return Ok(DEFAULT_PAGE_SIZE) };
    match usize::try_from(requested) {
        Ok(size @ 1..=MAX_PAGE_SIZE) => Ok(size),
        _ => Err(A2AError::invalid_params(format!("pageSize must be from 1 to {MAX_PAGE_SIZE}"))),
    }
}
