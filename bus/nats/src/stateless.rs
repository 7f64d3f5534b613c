//! Runs a service that has no state. Every process that runs it shares the work through a queue group.

use anyhow::Result;
use crewbus_protocol::{
    Refusal, ServiceName, Workspace,
    between::Caller,
    limits::Quotas,
    verb::{Parsed, Requests},
};
use futures_util::StreamExt;

use crate::{
    Links,
    door::{Arrival, Door, reply},
};

const AT_ONCE: usize = 1_024;

/// Answers until it is dropped. `answer` gives `None` for a repeat that its first copy will answer.
pub async fn serve_stateless<R: Requests, Answering: Future<Output = Result<Option<String>, Refusal>>>(
    links: &Links,
    workspace: &Workspace,
    service: ServiceName,
    quotas: &Quotas,
    answer: impl Fn(Caller, Parsed<R>) -> Answering,
) -> Result<()> {
    let (mut door, answer) = (Door::new(workspace.clone(), quotas), &answer);
    let messages = links.crew.queue_subscribe(workspace.commands(service), service.to_string()).await?;
    let respond = |arrival| async move {
        let (reply_to, result) = match arrival {
            Arrival::Request(request) => (request.reply_to, answer(request.caller, request.parsed).await),
            Arrival::Refused { reply_to, refusal } => (Some(reply_to), Err(refusal)),
            Arrival::Nothing => return,
        };
        if let Some((to, body)) = reply_to.zip(result.unwrap_or_else(|refusal| Some(refusal.to_json()))) {
            reply(&links.crew, to, body).await;
        }
    };
    messages.map(|message| door.open::<R>(&message, |_, _| Ok(()))).for_each_concurrent(AT_ONCE, respond).await;
    Ok(())
}
