//! Follows an inbound task's changes, for a caller that streams them or that waits for the result.

use std::time::Duration;

use crewbus_http::JOB_RETRY_DELAY;
use crewbus_nats::Client;
use crewbus_protocol::{
    Code, Refusal,
    a2a::{InboundTask, Show, Stage},
};
use futures_util::{
    StreamExt,
    stream::{self, BoxStream},
};
use serde_json::{Value, json};
use tokio::time::{Instant, sleep};

use crate::{
    LONG_POLL_TIMEOUT,
    task_json::{TaskView, render_task, render_updates},
};

/// How long the `a2a` service may be unavailable before a stream, or a send that blocks, fails.
const MAX_OUTAGE: Duration = Duration::from_secs(60);

/// The task as it is now, and then each change, up to one that ends the task or asks the caller for input.
pub type TaskStream = BoxStream<'static, Result<StreamItem, Refusal>>;

pub struct StreamItem {
    pub json: Value,
    /// Whether it belongs to the change that ends the stream.
    pub is_last: bool,
}

/// The stream that answers a send. It has only one item if the task has stopped already.
pub fn stream_after_send(client: Client, task: InboundTask, view: TaskView) -> TaskStream {
    let is_finished = has_stopped(task.stage());
    Follower { client, task, is_finished }.into_stream(view)
}

/// The stream that answers a subscription. It stays open even if the task is waiting for input now.
pub fn stream_for_subscriber(client: Client, task: InboundTask) -> TaskStream {
    Follower { client, task, is_finished: false }.into_stream(TaskView::FULL)
}

/// Waits until the task has ended or asks the caller for input, and returns it.
pub async fn wait_until_stopped(client: &Client, mut task: InboundTask) -> Result<InboundTask, Refusal> {
    while !has_stopped(task.stage()) {
        task = wait_for_change(client, &task).await?;
    }
    Ok(task)
}

/// Whether the crew has stopped work on the task, for good or until the caller answers.
fn has_stopped(stage: Stage) -> bool {
    stage.is_final() || stage == Stage::InputRequired
}

/// Returns the task once it has a later revision than this one.
async fn wait_for_change(client: &Client, task: &InboundTask) -> Result<InboundTask, Refusal> {
    let known_revision = task.latest().revision;
    let request = Show { id: task.id.clone(), revision: Some(known_revision) };
    let mut failing_since = None;
    loop {
        match client.wait(&request, LONG_POLL_TIMEOUT).await {
            Ok(reply) if reply.task.latest().revision != known_revision => return Ok(reply.task),
            Ok(_) => failing_since = None,
            Err(refusal) => {
                let outage = failing_since.get_or_insert_with(Instant::now).elapsed();
                if refusal.code != Code::Unavailable || outage >= MAX_OUTAGE {
                    return Err(refusal);
                }
            }
        }
        sleep(JOB_RETRY_DELAY).await;
    }
}

/// The state of one stream.
struct Follower {
    client: Client,
    /// The task as far as the stream has reported it.
    task: InboundTask,
    is_finished: bool,
}

impl Follower {
    fn into_stream(self, view: TaskView) -> TaskStream {
        let first = StreamItem { json: json!({ "task": render_task(&self.task, view) }), is_last: self.is_finished };
        let batches = stream::unfold(self, async |mut follower| {
            if follower.is_finished {
                return None;
            }
            let items = follower.next_items().await;
            Some((items, follower))
        });
        stream::iter([Ok(first)]).chain(batches.flat_map(stream::iter)).boxed()
    }

    /// Waits for the task to change, and returns the items that report it. A failure ends the stream.
    async fn next_items(&mut self) -> Vec<Result<StreamItem, Refusal>> {
        let task = match wait_for_change(&self.client, &self.task).await {
            Ok(task) => task,
            Err(refusal) => {
                self.is_finished = true;
                return vec![Err(refusal)];
            }
        };

        let mut items = Vec::new();
        for change in task.changes_after(self.task.latest().revision) {
            let is_last = has_stopped(change.status.stage);
            for json in render_updates(&task, change) {
                items.push(Ok(StreamItem { json, is_last }));
            }
            if is_last {
                self.is_finished = true;
                break;
            }
        }
        self.task = task;
        items
    }
}
