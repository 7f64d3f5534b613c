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
    registry::ShowDefinition,
    runner::{ATTEMPT_KIND, Ask, DEFAULT_TIMEOUT_MS, ModelAnswer},
    secret, shorten, truncate_to_json_bytes,
    usage::Sample,
};
use crewbus_providers::{Failure, FailureKind, Preference, Providers, Request, Response, Usage, total_usage};
use serde_json::{Map, Value};

use crate::{
    USAGE_REPORT_TIMEOUT,
    convert::{preference_of, provider_request, usage_samples},
};

/// A repeated request that arrives this soon after the call's end gets no reply. The first copy is about to be
/// answered, and its answer is complete, while the stored one may be truncated.
const FIRST_REPLY_WINDOW: TimeDelta = TimeDelta::seconds(3);
/// How long an answer is held back in order to record it as a decision.
const RECORD_DECISION_TIMEOUT: Duration = Duration::from_secs(2);
const MAX_ERROR_CHARS: usize = 1_000;
const MAX_DECISION_TEXT_CHARS: usize = 200;

/// Returns `None` for a repeated request whose first copy will be answered.
pub async fn ask_model(
    call_id: String,
    ask: Ask,
    client: &Client,
    service_client: &Client,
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
        service_client,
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
    let samples = call.samples();
    if let Some(refusal) = call.error {
        return Err(refusal);
    }

    let answer = basic_answer(content.unwrap_or_default(), samples, call.session_id);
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
    /// Acts as the runner itself.
    service_client: &'a Client,
}

struct PreparedRequest {
    request: Request,
    /// The caller's system prompt, unless it is the last one that the conversation has logged.
    new_system_prompt: Option<String>,
    /// The deployed prompt that is in the request, as `id@version`.
    prompt_version: Option<String>,
}

impl ModelCall<'_> {
    /// Calls the model. However that goes, it tells `conversation` that the call has ended before it returns.
    async fn run(self, providers: &Providers) -> Result<ModelAnswer, Refusal> {
        let PreparedRequest { request, new_system_prompt, prompt_version } = match self.prepare_request().await {
            Ok(prepared) => prepared,
            Err(refusal) => {
                self.report_end(End { error: Some(refusal.clone()), ..self.end_with(Vec::new()) }).await?;
                return Err(refusal);
            }
        };
        match providers.call(&self.ask.provider, &request).await {
            Ok(response) => self.finish(response, new_system_prompt, prompt_version).await,
            Err(failure) => Err(self.fail(failure, prompt_version).await?),
        }
    }

    async fn finish(
        self,
        response: Response,
        new_system_prompt: Option<String>,
        prompt_version: Option<String>,
    ) -> Result<ModelAnswer, Refusal> {
        let samples = self.samples(&response.usage);
        let mut messages = Vec::from_iter(new_system_prompt.map(|text| message_to_store(MessageRole::System, &text)));
        messages.push(message_to_store(MessageRole::User, &self.user_message));
        messages.push(message_to_store(MessageRole::Assistant, &response.content));
        self.report_end(End { messages, health: Some("healthy".to_owned()), ..self.end_with(samples.clone()) }).await?;

        let decision = RecordDecision {
            summary: Some(shorten(&secret::redact(&response.content), MAX_DECISION_TEXT_CHARS)),
            // A model's name that is not a valid label is left out.
            model: response.model.as_ref().and_then(|model| model.parse().ok()),
            ..self.decision(prompt_version.clone())
        };
        let decision_id = self.record_decision(&decision).await;

        let content = truncate_to_json_bytes(&response.content, limits::MAX_PART_BYTES);
        Ok(ModelAnswer {
            model: response.model,
            prompt_version,
            decision_id,
            metadata: response.metadata,
            ..basic_answer(content, samples, self.session_id)
        })
    }

    /// Records a call that gave no answer, and returns the refusal for its caller.
    async fn fail(self, failure: Failure, prompt_version: Option<String>) -> Result<Refusal, Refusal> {
        let refusal = provider_refusal(&failure);
        let end = End {
            error: Some(refusal.clone()),
            health: caller_health(failure.kind).map(str::to_owned),
            ..self.end_with(self.samples(&failure.usage))
        };
        let model = end.sample.as_ref().and_then(|sample| sample.model.clone());
        self.report_end(end).await?;

        let is_whole_attempt = self.kind.as_str() == ATTEMPT_KIND && self.ask.task_id.is_some();
        if is_whole_attempt || !is_callers_error(failure.kind) {
            return Ok(refusal);
        }
        let error = Some(shorten(&refusal.message, MAX_DECISION_TEXT_CHARS));
        let decision_id = self.record_decision(&RecordDecision { error, model, ..self.decision(prompt_version) }).await;
        Ok(refusal.with_detail("decision_id", decision_id))
    }

    async fn prepare_request(&self) -> Result<PreparedRequest, Refusal> {
        let prompt = match &self.ask.prompt_id {
            Some(prompt_id) => Some(self.client.call(&Serve { prompt_id: prompt_id.clone() }).await?),
            None => None,
        };

        let history = self.earlier_messages().await?;
        let last_logged = history.iter().rfind(|message| message.role == MessageRole::System);
        let is_new = |text: &String| last_logged != Some(&message_to_store(MessageRole::System, text));
        let new_system_prompt = self.ask.system.clone().filter(is_new);

        // A system prompt holds only for its own call. The history may begin in the middle of an exchange.
        let turns = history.into_iter().filter(|message| message.role != MessageRole::System);
        let mut messages: Vec<_> = turns.skip_while(|message| message.role != MessageRole::User).collect();
        if let Some(system) = &self.ask.system {
            messages.push(Message { role: MessageRole::System, content: system.clone() });
        }
        messages.push(Message { role: MessageRole::User, content: self.user_message.clone() });

        let system_prompt = prompt.as_ref().map(|prompt| prompt.text.as_str());
        let request = Request {
            parameters: self.ask.parameters.clone(),
            retries: self.ask.retries,
            timeout: Some(self.timeout),
            preference: self.preference().await?,
            ..provider_request(system_prompt, &messages)
        };
        Ok(PreparedRequest { request, new_system_prompt, prompt_version: prompt.map(|prompt| prompt.prompt_version) })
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

    /// What the caller's definition says about its model. It is not read for a call that leaves nothing out.
    async fn preference(&self) -> Result<Preference, Refusal> {
        let name = self.client.me();
        let is_complete = self.ask.provider.split_once(':').is_some_and(|(provider, _)| !provider.is_empty());
        if is_complete || name.is_reserved() {
            return Ok(Preference::default());
        }
        let reply = self.client.call(&ShowDefinition { name: name.clone(), revision: None }).await?;
        Ok(preference_of(reply.revision.definition))
    }

    fn samples(&self, usage: &Usage) -> Vec<Sample> {
        let samples = usage_samples(usage, self.kind.as_str());
        samples.into_iter().map(|sample| Sample { task_id: self.ask.task_id.clone(), ..sample }).collect()
    }

    /// A report of the call's end that has only its usage.
    fn end_with(&self, samples: Vec<Sample>) -> End {
        let mut samples = samples.into_iter();
        let sample = samples.next();
        let other_samples = samples.collect();
        End { call_id: self.id.clone(), messages: Vec::new(), error: None, sample, other_samples, health: None }
    }

    /// The runner sends this in its own name. The call has been paid for, even if its caller has since lost its token.
    async fn report_end(&self, end: End) -> Result<(), Refusal> {
        self.service_client.clone().with_timeout(USAGE_REPORT_TIMEOUT).call(&end).await?;
        Ok(())
    }

    /// The call as a decision, without its result.
    fn decision(&self, prompt_version: Option<String>) -> RecordDecision {
        RecordDecision {
            prompt_version,
            latency_ms: Some(self.started_at.elapsed().as_millis() as u64),
            task_id: self.ask.task_id.clone(),
            ..RecordDecision::new(self.kind.clone())
        }
    }

    /// Returns the id by which the decision can be marked. If it cannot be recorded, the agent still gets its reply.
    async fn record_decision(&self, request: &RecordDecision) -> Option<String> {
        match self.client.clone().with_timeout(RECORD_DECISION_TIMEOUT).call(request).await {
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
fn basic_answer(content: String, samples: Vec<Sample>, session_id: Label) -> ModelAnswer {
    let usage = total_usage(samples.iter().map(|sample| sample.usage));
    let model = samples.into_iter().next().and_then(|sample| sample.model);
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

/// Whether a failure counts in the caller's error rate. One that the owner's set-up causes does not, and nor does a
/// vendor's limit or outage: waiting one out would otherwise disable every agent.
fn is_callers_error(failure: FailureKind) -> bool {
    matches!(failure, FailureKind::Failed | FailureKind::TimedOut)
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
