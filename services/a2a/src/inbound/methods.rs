//! A2A's methods, each as requests that are made with the caller's own token.

use std::time::Duration;

use a2a::{
    A2AError, CancelTaskRequest, GetTaskPushNotificationConfigRequest, GetTaskRequest,
    ListTaskPushNotificationConfigsRequest, ListTasksRequest, SendMessageRequest, TaskPushNotificationConfig,
    TaskState, error_code,
};
use axum::http::HeaderValue;
use crewbus_http::JOB_RETRY_DELAY;
use crewbus_nats::Client;
use crewbus_protocol::{
    Code, Name, Refusal, TaskId,
    a2a::{Cancel, Dialect, InboundTask, List, MAX_PAGE_SIZE, PushConfig, Send, SetPush, Show, Stage},
    json_encoded_len, limits, schema, shorten,
};
use futures_util::{
    StreamExt,
    stream::{self, BoxStream},
};
use serde_json::{Value, json};
use tokio::time::{Instant, sleep};

use super::{
    bindings::{Call, Method},
    problem::Problem,
    view,
};
use crate::{
    Setting,
    dialect::{Shape, old_state, words},
    push::Hook,
};

/// How long a stream, or a send that blocks, outlasts a service that is away.
const OUTAGE: Duration = Duration::from_secs(60);
const LONG: Duration = Duration::from_secs(3_600);

pub enum Answer {
    One(Shape, Value),
    /// Each item says whether it is the last.
    Stream(BoxStream<'static, Result<(Value, bool), Refusal>>),
}

pub struct Visit<'a> {
    pub client: Client,
    /// The exposed agent whose address was used.
    pub agent: Option<Name>,
    pub dialect: Dialect,
    pub setting: &'a Setting,
}

fn task_id(id: &str) -> Result<TaskId, A2AError> {
    id.parse().map_err(|_| A2AError::task_not_found(&shorten(id, 60)))
}

fn length(history: Option<i32>) -> Result<Option<usize>, A2AError> {
    history.map(usize::try_from).transpose().map_err(|_| A2AError::invalid_params("historyLength is not negative"))
}

fn given(text: Option<String>) -> Option<String> {
    text.filter(|text| !text.is_empty())
}

fn is_at_rest(stage: Stage) -> bool {
    stage.is_final() || stage == Stage::InputRequired
}

/// The hire once it has changed.
async fn next(client: &Client, hire: &InboundTask) -> Result<InboundTask, Refusal> {
    let (show, mut failing_since) = (Show { id: hire.id.clone(), revision: Some(hire.latest().revision) }, None);
    loop {
        match client.wait(&show, LONG).await {
            Ok(reply) if Some(reply.task.latest().revision) == show.revision => failing_since = None,
            Err(refusal)
                if refusal.code == Code::Unavailable
                    && failing_since.get_or_insert(Instant::now()).elapsed() < OUTAGE => {}
            reply => return reply.map(|reply| reply.task),
        }
        sleep(JOB_RETRY_DELAY).await;
    }
}

/// The task, and then each change up to one that ends it or asks for input.
fn follow(client: Client, hire: InboundTask, history: Option<usize>, is_over: bool) -> Answer {
    let first = Ok((json!({ "task": view::task(&hire, history, true) }), is_over));
    let rest = stream::unfold((client, Some(hire).filter(|_| !is_over)), async |(client, seen)| {
        let (seen, mut items) = (seen?, Vec::new());
        let hire = match next(&client, &seen).await {
            Ok(hire) => hire,
            Err(refusal) => return Some((vec![Err(refusal)], (client, None))),
        };
        for change in hire.changes_after(seen.latest().revision) {
            let is_last = is_at_rest(change.status.stage);
            items.extend(view::updates(&hire, change).into_iter().map(|item| Ok((item, is_last))));
            if is_last {
                return Some((items, (client, None)));
            }
        }
        Some((items, (client, Some(hire))))
    });
    Answer::Stream(stream::iter([first]).chain(rest.flat_map(stream::iter)).boxed())
}

impl Visit<'_> {
    async fn show(&self, id: &str) -> Result<InboundTask, Problem> {
        Ok(self.client.call(&Show { id: task_id(id)?, revision: None }).await?.task)
    }

    fn seal(&self, config: TaskPushNotificationConfig) -> Result<PushConfig, Problem> {
        if self.setting.allowed.is_empty() {
            return Err(A2AError::push_notification_not_supported().into());
        }
        if self.setting.allowed.parse_if_allowed(&config.url).is_none() {
            return Err(
                A2AError::invalid_params("url: the operator's CREWBUS_A2A_PUSH does not list this address").into()
            );
        }
        let auth = config.authentication.iter().flat_map(|auth| [&auth.scheme].into_iter().chain(&auth.credentials));
        if auth.chain(&config.token).any(|text| HeaderValue::from_str(text).is_err()) {
            return Err(A2AError::invalid_params("a token, a scheme and credentials are each one line").into());
        }
        let id = given(config.id.clone()).unwrap_or_else(|| uuid::Uuid::new_v4().to_string());
        let hook = Hook { config, is_old: self.dialect.is_old() };
        Ok(PushConfig { id, sealed: self.setting.seal.close(&hook, self.client.me()) })
    }

    /// As they were given, but for the credentials.
    fn pushes(&self, hire: &InboundTask) -> Vec<Value> {
        let open = |push: &PushConfig| {
            let mut config = self.setting.seal.open(push, &hire.caller)?.config;
            (config.id, config.task_id, config.tenant) = (Some(push.id.clone()), hire.id.to_string(), None);
            config.authentication.iter_mut().for_each(|auth| auth.credentials = None);
            Some(json!(config))
        };
        hire.pushes.iter().filter_map(open).collect()
    }

    /// With no `id`, as 0.3 allows, the first.
    fn push(&self, hire: &InboundTask, id: &str) -> Result<Answer, Problem> {
        let found = self.pushes(hire).into_iter().find(|push| id.is_empty() || push["id"] == id);
        let missing =
            || A2AError::new(error_code::TASK_NOT_FOUND, format!("{} has no such push configuration", hire.id));
        Ok(Answer::One(Shape::Push, found.ok_or_else(missing)?))
    }

    async fn send(&self, request: SendMessageRequest, streams: bool) -> Result<Answer, Problem> {
        let SendMessageRequest { message, configuration, .. } = request;
        if message.role != a2a::Role::User || message.parts.is_empty() {
            return Err(
                A2AError::invalid_params("message: its role is the user's, and it has at least one part").into()
            );
        }
        let unreadable =
            || A2AError::new(error_code::CONTENT_TYPE_NOT_SUPPORTED, "a file is taken only as text or by its url");
        let text = message.parts.iter().map(words).collect::<Option<Vec<_>>>().ok_or_else(unreadable)?.join("\n");
        let task_id = given(message.task_id).as_deref().map(task_id).transpose()?;
        let limit = if task_id.is_some() { limits::MAX_TASK_TEXT_BYTES } else { limits::MAX_CONTEXT_CHARS };
        if json_encoded_len(&text) > limit {
            return Err(
                A2AError::invalid_params(format!("message: it is over {limit} bytes of text; shorten it")).into()
            );
        }
        let (push, history, is_hurried) = configuration
            .map(|own| (own.task_push_notification_config, own.history_length, own.return_immediately == Some(true)))
            .unwrap_or_default();
        let (history, push) = (length(history)?, push.map(|config| self.seal(config)).transpose()?);
        let (message_id, context_id, to) = (message.message_id, given(message.context_id), self.agent.clone());
        let mut hire = self.client.call(&Send { message_id, context_id, task_id, to, text, push }).await?.task;
        if streams {
            let is_over = is_at_rest(hire.stage());
            return Ok(follow(self.client.clone(), hire, history, is_over));
        }
        while !is_hurried && !is_at_rest(hire.stage()) {
            hire = next(&self.client, &hire).await?;
        }
        Ok(Answer::One(Shape::Item, json!({ "task": view::task(&hire, history, true) })))
    }

    async fn list(&self, request: ListTasksRequest) -> Result<Answer, Problem> {
        let (history, size) = (length(request.history_length)?, request.page_size.unwrap_or(MAX_PAGE_SIZE as i32 / 2));
        if !(1..=MAX_PAGE_SIZE as i32).contains(&size) {
            return Err(A2AError::invalid_params(format!("pageSize is from 1 to {MAX_PAGE_SIZE}")).into());
        }
        let stage = request.status.filter(|state| *state != TaskState::Unspecified);
        let list = List {
            context_id: given(request.context_id),
            stage: stage.map(|state| old_state(json!(state).as_str().unwrap_or_default())),
            after: request.status_timestamp_after,
            page_size: Some(size as usize),
            cursor: given(request.page_token),
        };
        let (page, has_artifacts) = (self.client.call(&list).await?, request.include_artifacts == Some(true));
        let tasks: Vec<_> = page.tasks.iter().map(|hire| view::task(hire, history, has_artifacts)).collect();
        let token = page.cursor.unwrap_or_default();
        Ok(Answer::One(
            Shape::Other,
            json!({ "tasks": tasks, "nextPageToken": token, "pageSize": size, "totalSize": page.total }),
        ))
    }

    pub async fn perform(&self, Call { method, params }: Call) -> Result<Answer, Problem> {
        let one_task = |hire: InboundTask, history| Answer::One(Shape::Task, view::task(&hire, history, true));
        match method {
            Method::Send | Method::Stream => self.send(schema::read(&params)?, method == Method::Stream).await,
            Method::List => self.list(schema::read(&params)?).await,
            Method::Get => {
                let GetTaskRequest { id, history_length, .. } = schema::read(&params)?;
                Ok(one_task(self.show(&id).await?, length(history_length)?))
            }
            Method::Cancel => {
                let CancelTaskRequest { id, .. } = schema::read(&params)?;
                match self.client.call(&Cancel { id: task_id(&id)? }).await {
                    Err(refusal) if refusal.code == Code::TaskFinished => {
                        Err(A2AError::task_not_cancelable(&id).into())
                    }
                    reply => Ok(one_task(reply?.task, None)),
                }
            }
            Method::Subscribe => match self.show(&schema::read::<GetTaskRequest>(&params)?.id).await? {
                hire if hire.stage().is_final() => {
                    Err(A2AError::unsupported_operation(format!("{} is {}; get it instead", hire.id, hire.stage()))
                        .into())
                }
                hire => Ok(follow(self.client.clone(), hire, None, false)),
            },
            Method::SetPush => {
                let config: TaskPushNotificationConfig = schema::read(&params)?;
                let (task_id, PushConfig { id, sealed }) = (task_id(&config.task_id)?, self.seal(config)?);
                self.push(
                    &self.client.call(&SetPush { task_id, id: id.clone(), sealed: Some(sealed) }).await?.task,
                    &id,
                )
            }
            Method::GetPush => {
                let GetTaskPushNotificationConfigRequest { task_id, id, .. } = schema::read(&params)?;
                self.push(&self.show(&task_id).await?, &id)
            }
            Method::ListPushes => {
                let hire = self.show(&schema::read::<ListTaskPushNotificationConfigsRequest>(&params)?.task_id).await?;
                Ok(Answer::One(Shape::Pushes, json!({ "configs": self.pushes(&hire) })))
            }
            Method::DeletePush => {
                let GetTaskPushNotificationConfigRequest { task_id: task, id, .. } = schema::read(&params)?;
                self.client.call(&SetPush { task_id: task_id(&task)?, id, sealed: None }).await?;
                Ok(Answer::One(Shape::Other, if self.dialect == Dialect::OldJsonRpc { Value::Null } else { json!({}) }))
            }
            Method::Card => unreachable!("the route answers for cards"),
        }
    }
}
