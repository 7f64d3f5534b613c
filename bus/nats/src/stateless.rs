//! Runs a service that has no state. All the processes that run it share its requests through a queue group.

use anyhow::Result;
use async_nats::Message;
use crewbus_protocol::{
    Refusal, ServiceName, Workspace,
    limits::Quotas,
    service_message::Caller,
    verb::{self, ParsedRequest, ServiceRequest},
};
use crewbus_replica::VerbTable;
use futures_util::{FutureExt, StreamExt, future::BoxFuture};

use crate::{
    connections::ServiceConnections,
    publish::send_reply,
    request_decoder::{Decoded, RawRequest, RequestDecoder},
};

const MAX_CONCURRENT_REQUESTS: usize = 1_024;

/// The future JSON of a reply, or `None` if no reply is to be sent.
type PendingAnswer<'a> = BoxFuture<'a, Result<Option<String>, Refusal>>;

/// Parses a request and starts to answer it.
type Handler<'a> = Box<dyn Fn(RawRequest<'_>) -> Result<PendingAnswer<'a>, Refusal> + Send + Sync + 'a>;

/// Answers the service's commands until the future is dropped.
///
/// `answer` returns the JSON of the reply, or `None` for a repeated request whose first copy will be answered.
pub fn serve_stateless<'a, R: ServiceRequest, Answer>(
    connections: &'a ServiceConnections,
    workspace: &'a Workspace,
    service: ServiceName,
    quotas: &Quotas,
    answer: impl Fn(Caller, ParsedRequest<R>) -> Answer + Send + Sync + 'a,
) -> BoxFuture<'a, Result<()>>
where
    Answer: Future<Output = Result<Option<String>, Refusal>> + Send + 'a,
{
    let decoder = RequestDecoder::new(workspace.clone(), VerbTable::of::<R>(), quotas);
    let handler: Handler<'a> = Box::new(move |request| {
        let parsed = verb::parse(request.verb, &request.body)?;
        Ok(answer(request.caller, parsed).boxed())
    });
    serve(&connections.crew, workspace, service, decoder, handler)
}

/// The part that is the same for every service, and so is compiled once.
fn serve<'a>(
    nats: &'a async_nats::Client,
    workspace: &'a Workspace,
    service: ServiceName,
    mut decoder: RequestDecoder,
    handler: Handler<'a>,
) -> BoxFuture<'a, Result<()>> {
    async move {
        let messages = nats.queue_subscribe(workspace.command_wildcard(service), service.to_string()).await?;
        let jobs = messages.map(|message| start_job(&message, &mut decoder, &handler));
        jobs.for_each_concurrent(MAX_CONCURRENT_REQUESTS, |job| job.finish(nats)).await;
        Ok(())
    }
    .boxed()
}

/// What remains to be done for one message.
enum Job<'a> {
    Answer { answer: PendingAnswer<'a>, reply_to: Option<String> },
    Refuse { refusal: Refusal, reply_to: Option<String> },
    Nothing,
}

fn start_job<'a>(message: &Message, decoder: &mut RequestDecoder, handler: &Handler<'a>) -> Job<'a> {
    // A stateless service does not know the callers' roles, so it cannot refuse a large body before it has all of it.
    match decoder.decode(message, |_, _| Ok(())) {
        Decoded::Request { request, reply_to } => match handler(request) {
            Ok(answer) => Job::Answer { answer, reply_to },
            Err(refusal) => Job::Refuse { refusal, reply_to },
        },
        Decoded::Refused { refusal, reply_to } => Job::Refuse { refusal, reply_to },
        Decoded::Nothing => Job::Nothing,
    }
}

impl Job<'_> {
    async fn finish(self, nats: &async_nats::Client) {
        let (result, reply_to) = match self {
            Self::Answer { answer, reply_to } => (answer.await, reply_to),
            Self::Refuse { refusal, reply_to } => (Err(refusal), reply_to),
            Self::Nothing => return,
        };
        let body = result.unwrap_or_else(|refusal| Some(refusal.to_json()));
        if let Some(reply_to) = reply_to
            && let Some(body) = body
        {
            send_reply(nats, reply_to, body).await;
        }
    }
}
