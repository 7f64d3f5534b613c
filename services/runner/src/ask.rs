//! The verb `ask`: one call to a model on an agent's behalf.
//!
//! The `conversation` service approves the call before it is made, and records how it ended. The version of the prompt
//! is fetched for each call, so a rollback applies to the very next one.

use std::time::{Duration, Instant};

use chrono::{TimeDelta, Utc};
use crewbus_nats::Client;
use crewbus_protocol::{
    Code, Label, Refusal,
    conversation::{Begin, End, History, MAX_MESSAGE_BYTES, Message, MessageRole, ModelCallReply},
    decision::RecordDecision,
    limits,
    prompts::Serve,
    runner::{Ask, DEFAULT_TIMEOUT_MS, ModelAnswer},
    secret, shorten, truncate_to_json_bytes,
    usage::{Sample, TokenUsage},
};
use crewbus_providers::{Failure, FailureKind, Providers, Request, Response};
use serde_json::{Map, Value};

use crate::convert::{provider_request, usage_sample};

/// A repeated request that arrives this soon after the call's end gets no reply. The first copy is about to be
/// answered, and its answer is complete, while the stored one may be truncated.
const FIRST_REPLY_WINDOW: TimeDelta = TimeDelta::seconds(3);
/// How long an answer is held back in order to record it as a decision.
const RECORD_DECISION_TIMEOUT: Duration = Duration::from_secs(2);
const MAX_ERROR_CHARS: usize = 1_000;
const MAX_DECISION_SUMMARY_CHARS: usize = 200;

/// Returns `None` for a repeated request whose first copy will be answered.
pub async fn ask_model(
    call_id: String,
    ask: Ask,
    client: &Client,
    providers: &Providers,
) -> Result<Option<ModelAnswer>, Refusal> {
    let session_id = ask.session_id.clone().unwrap_or_else(|| new_session_id(&call_id));
    let timeout_ms = ask.timeout_ms.unwrap_or(DEFAULT_TIMEOUT_MS);
    let begun = client.call(&Begin { call_id: call_id.clone(), session_id: session_id.clone(), timeout_ms }).await?;
    if begun.is_repeat {
        return answer_repeat(begun);
    }

    let call = ModelCall {
        id: call_id,
        session_id,
        user_message: user_message(&ask),
        kind: ask.kind.clone().unwrap_or_else(|| "ask".parse().expect("it is a valid label")),
        timeout: Duration::from_millis(timeout_ms),
        started_at: Instant::now(),
        ask,
        client,
    };
    let answer = call.run(providers).await?;
    Ok(Some(answer))
}

fn new_session_id(call_id: &str) -> Label {
    format!("s-{call_id:.12}").parse().expect("it is a valid label")
}

fn user_message(ask: &Ask) -> String {
    if ask.context.is_empty() {
        return ask.prompt.clone();
    }
    format!("{}\n\nContext: {}", ask.prompt, Value::Object(ask.context.clone()))
}

/// Answers a repeated request from the record of its first copy, without calling the model again.
fn answer_repeat(ModelCallReply { call, content, .. }: ModelCallReply) -> Result<Option<ModelAnswer>, Refusal> {
    let first_copy_will_reply = call.ended_at.is_none_or(|ended_at| (Utc::now() - ended_at).abs() < FIRST_REPLY_WINDOW);
    if first_copy_will_reply {
        return Ok(None);
    }
    if let Some(refusal) = call.error {
        return Err(refusal);
    }

    let answer = basic_answer(content.unwrap_or_default(), call.sample, call.session_id);
    Ok(Some(ModelAnswer { from_record: true, ..answer }))
}

/// A call that the `conversation` service has approved.
struct ModelCall<'a> {
    id: String,
    session_id: Label,
    ask: Ask,
    /// The agent's prompt, with its context.
    user_message: String,
    /// The kind of decision that the call is recorded as.
    kind: Label,
    timeout: Duration,
    started_at: Instant,
    /// Acts as the agent that asked.
    client: &'a Client,
}

struct PreparedRequest {
    request: Request,
    /// The deployed prompt that is in the request, as `id@version`.
    prompt_version: Option<String>,
}

impl ModelCall<'_> {
    /// Calls the model. However that goes, it tells `conversation` that the call has ended before it returns.
    async fn run(self, providers: &Providers) -> Result<ModelAnswer, Refusal> {
        let PreparedRequest { request, prompt_version } = match self.prepare_request().await {
            Ok(prepared) => prepared,
            Err(refusal) => {
                self.end_with_error(&refusal, None, None).await?;
                return Err(refusal);
            }
        };
        let response = match providers.call(&self.ask.provider, &request).await {
            Ok(response) => response,
            Err(failure) => {
                let refusal = provider_refusal(&failure);
                let sample = self.sample(failure.usage, None);
                self.end_with_error(&refusal, sample, caller_health(failure.kind)).await?;
                return Err(refusal);
            }
        };

        let sample = self.sample(response.usage, response.model.as_deref());
        self.end_with_answer(&response.content, sample.clone()).await?;
        let decision_id = self.record_decision(&response, prompt_version.clone()).await;

        let content = truncate_to_json_bytes(&response.content, limits::MAX_PART_BYTES);
        Ok(ModelAnswer {
            model: response.model,
            prompt_version,
            decision_id,
            metadata: response.metadata,
            ..basic_answer(content, sample, self.session_id)
        })
    }

    async fn prepare_request(&self) -> Result<PreparedRequest, Refusal> {
        let prompt = match &self.ask.prompt_id {
            Some(prompt_id) => Some(self.client.call(&Serve { prompt_id: prompt_id.clone() }).await?),
            None => None,
        };

        let mut messages = self.earlier_messages().await?;
        if let Some(system) = &self.ask.system {
            messages.push(Message { role: MessageRole::System, content: system.clone() });
        }
        messages.push(Message { role: MessageRole::User, content: self.user_message.clone() });

        let system_prompt = prompt.as_ref().map(|prompt| prompt.text.as_str());
        let request = Request {
            parameters: self.ask.parameters.clone(),
            retries: self.ask.retries,
            timeout: Some(self.timeout),
            ..provider_request(system_prompt, &messages)
        };
        Ok(PreparedRequest { request, prompt_version: prompt.map(|prompt| prompt.prompt_version) })
    }

    /// The messages of the conversation that the call continues. There are none if it begins one.
    async fn earlier_messages(&self) -> Result<Vec<Message>, Refusal> {
        let Some(session_id) = &self.ask.session_id else { return Ok(Vec::new()) };
        match self.client.call(&History { session_id: session_id.clone() }).await {
            Ok(history) => Ok(history.messages),
            Err(refusal) if refusal.code == Code::NotFound => Ok(Vec::new()),
            Err(refusal) => Err(refusal),
        }
    }

    fn sample(&self, usage: Option<TokenUsage>, reported_model: Option<&str>) -> Option<Sample> {
        let sample = usage_sample(usage, reported_model, &self.ask.provider, self.kind.as_str())?;
        Some(Sample { task_id: self.ask.task_id.clone(), ..sample })
    }

    async fn end_with_answer(&self, content: &str, sample: Option<Sample>) -> Result<(), Refusal> {
        let messages = vec![
            message_to_store(MessageRole::User, &self.user_message),
            message_to_store(MessageRole::Assistant, content),
        ];
        let end = End { call_id: self.id.clone(), messages, error: None, sample, health: Some("healthy".to_owned()) };
        self.client.call(&end).await?;
        Ok(())
    }

    async fn end_with_error(
        &self,
        error: &Refusal,
        sample: Option<Sample>,
        health: Option<&str>,
    ) -> Result<(), Refusal> {
        let end = End {
            call_id: self.id.clone(),
            messages: Vec::new(),
            error: Some(error.clone()),
            sample,
            health: health.map(str::to_owned),
        };
        self.client.call(&end).await?;
        Ok(())
    }

    /// Records the answer as a decision that can be marked, and returns its id. If that fails, the agent still gets the
    /// answer.
    async fn record_decision(&self, response: &Response, prompt_version: Option<String>) -> Option<String> {
        let request = RecordDecision {
            summary: Some(shorten(&secret::redact(&response.content), MAX_DECISION_SUMMARY_CHARS)),
            // A model's name that is not a valid label is left out.
            model: response.model.as_ref().and_then(|model| model.parse().ok()),
            prompt_version,
            latency_ms: Some(self.started_at.elapsed().as_millis() as u64),
            task_id: self.ask.task_id.clone(),
            ..RecordDecision::new(self.kind.clone())
        };
        match self.client.clone().with_timeout(RECORD_DECISION_TIMEOUT).call(&request).await {
            Ok(reply) => Some(reply.decision.id),
            Err(refusal) => {
                tracing::debug!("the model call {} was not recorded as a decision: {refusal}", self.id);
                None
            }
        }
    }
}

/// The copy of a message that goes into the ledger, which has no secrets and may be truncated.
fn message_to_store(role: MessageRole, content: &str) -> Message {
    Message { role, content: truncate_to_json_bytes(&secret::redact(content), MAX_MESSAGE_BYTES) }
}

/// An answer with only the fields that the record of a call also has.
fn basic_answer(content: String, sample: Option<Sample>, session_id: Label) -> ModelAnswer {
    let usage = sample.as_ref().map(|sample| sample.usage);
    let model = sample.and_then(|sample| sample.model);
    ModelAnswer {
        content,
        tokens_used: usage.map_or(0, |usage| usage.tokens.total()),
        usage,
        model: model.map(|model| model.to_string()),
        session_id,
        prompt_version: None,
        decision_id: None,
        from_record: false,
        metadata: Map::new(),
    }
}

fn provider_refusal(failure: &Failure) -> Refusal {
    let error_code = match failure.kind {
        FailureKind::RateLimited => "rate_limited",
        FailureKind::OutOfQuota => "out_of_quota",
        FailureKind::Unauthenticated => "unauthenticated",
        FailureKind::Unreachable => "unreachable",
        FailureKind::Missing => "missing",
        FailureKind::TimedOut => "timeout",
        FailureKind::Failed => "failed",
    };
    let message = shorten(&secret::redact(&failure.message), MAX_ERROR_CHARS);
    Code::ProviderFailed
        .because(message)
        .with_detail("error_code", error_code)
        .with_detail("retry_at", failure.retry_at)
}

/// The ASP health state of the caller that a failure implies, if it implies one.
fn caller_health(failure: FailureKind) -> Option<&'static str> {
    match failure {
        FailureKind::RateLimited => Some("rate-limited"),
        FailureKind::OutOfQuota => Some("quota-exhausted"),
        FailureKind::Unauthenticated => Some("auth-error"),
        FailureKind::Unreachable => Some("dependency-down"),
        FailureKind::Missing | FailureKind::TimedOut | FailureKind::Failed => None,
    }
}
