//! One agent's question. The prompt's version is asked for with each, so a rollback reaches the very next call.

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
    usage::Sample,
};
use crewbus_providers::{Failure, FailureKind, Providers, Response};
use serde_json::{Map, Value};

/// A repeat that comes this soon after the end is left to the first copy, which has the whole answer.
const REPLYING: TimeDelta = TimeDelta::seconds(3);
/// An answer does not wait longer for its decision's id.
const HASTE: Duration = Duration::from_secs(2);

/// Its `error_code`, and what it shows of the caller's ASP health.
fn words(trouble: FailureKind) -> (&'static str, Option<&'static str>) {
    match trouble {
        FailureKind::RateLimited => ("rate_limited", Some("rate-limited")),
        FailureKind::OutOfQuota => ("out_of_quota", Some("quota-exhausted")),
        FailureKind::Unauthenticated => ("unauthenticated", Some("auth-error")),
        FailureKind::Unreachable => ("unreachable", Some("dependency-down")),
        FailureKind::Missing => ("missing", None),
        FailureKind::TimedOut => ("timeout", None),
        FailureKind::Failed => ("failed", None),
    }
}

fn stored(role: MessageRole, content: &str) -> Message {
    Message { role, content: truncate_to_json_bytes(&secret::redact(content), MAX_MESSAGE_BYTES) }
}

fn answer(content: String, sample: Option<Sample>, session_id: Label) -> ModelAnswer {
    let (usage, model) = (
        sample.as_ref().map(|sample| sample.usage),
        sample.and_then(|sample| sample.model).map(|model| model.to_string()),
    );
    let tokens_used = usage.map_or(0, |usage| usage.tokens_in.saturating_add(usage.tokens_out));
    ModelAnswer {
        content,
        tokens_used,
        usage,
        model,
        session_id,
        prompt_version: None,
        decision_id: None,
        from_record: false,
        metadata: Map::new(),
    }
}

fn from_record(ModelCallReply { call, content, .. }: ModelCallReply) -> Result<Option<ModelAnswer>, Refusal> {
    if call.ended_at.is_none_or(|at| (Utc::now() - at).abs() < REPLYING) {
        return Ok(None);
    }
    call.error.map_or(Ok(()), Err)?;
    Ok(Some(ModelAnswer { from_record: true, ..answer(content.unwrap_or_default(), call.sample, call.session_id) }))
}

/// The request, and the version of the prompt that it has.
async fn prepare(ask: &Ask, said: &str, bus: &Client) -> Result<(crewbus_providers::Request, Option<String>), Refusal> {
    let served = match &ask.prompt_id {
        Some(id) => Some(bus.call(&Serve { prompt_id: id.clone() }).await?),
        None => None,
    };
    let mut messages = match &ask.session_id {
        Some(id) => match bus.call(&History { session_id: id.clone() }).await {
            Err(refusal) if refusal.code == Code::NotFound => Vec::new(),
            history => history?.messages,
        },
        None => Vec::new(),
    };
    messages.extend(ask.system.iter().map(|system| Message { role: MessageRole::System, content: system.clone() }));
    messages.push(Message { role: MessageRole::User, content: said.to_owned() });
    let mut request = crate::request(served.as_ref().map(|served| served.text.as_str()), &messages);
    (request.parameters, request.retries) = (ask.parameters.clone(), ask.retries);
    request.timeout = Some(Duration::from_millis(ask.timeout_ms.unwrap_or(DEFAULT_TIMEOUT_MS)));
    Ok((request, served.map(|served| served.prompt_version)))
}

pub async fn ask(
    call_id: String,
    ask: Ask,
    bus: &Client,
    providers: &Providers,
) -> Result<Option<ModelAnswer>, Refusal> {
    let session_id: Label =
        ask.session_id.clone().unwrap_or_else(|| format!("s-{call_id:.12}").parse().expect("it is a label"));
    let timeout_ms = ask.timeout_ms.unwrap_or(DEFAULT_TIMEOUT_MS);
    let begun = bus.call(&Begin { call_id: call_id.clone(), session_id: session_id.clone(), timeout_ms }).await?;
    if begun.is_repeat {
        return from_record(begun);
    }
    let said = if ask.context.is_empty() {
        ask.prompt.clone()
    } else {
        format!("{}\n\nContext: {}", ask.prompt, Value::Object(ask.context.clone()))
    };
    let (kind, began) = (ask.kind.clone().unwrap_or_else(|| "ask".parse().expect("it is a label")), Instant::now());
    let sample = |usage, model: Option<&str>| {
        crate::sample(usage, model, &ask.provider, kind.as_str())
            .map(|sample| Sample { task_id: ask.task_id.clone(), ..sample })
    };
    let mut end = End { call_id, messages: Vec::new(), error: None, sample: None, health: None };
    let outcome = match prepare(&ask, &said, bus).await {
        Err(refusal) => Err(refusal),
        Ok((request, prompt_version)) => match providers.call(&ask.provider, &request).await {
            Ok(response) => Ok((response, prompt_version)),
            Err(Failure { kind: trouble, message, retry_at, usage }) => {
                let (code, health) = words(trouble);
                (end.sample, end.health) = (sample(usage, None), health.map(str::to_owned));
                let refusal = Code::ProviderFailed.because(shorten(&secret::redact(&message), 1_000));
                Err(refusal.with_detail("error_code", code).with_detail("retry_at", retry_at))
            }
        },
    };
    match &outcome {
        Ok((Response { content, model, usage, .. }, _)) => {
            end.messages = vec![stored(MessageRole::User, &said), stored(MessageRole::Assistant, content)];
            (end.sample, end.health) = (sample(*usage, model.as_deref()), Some("healthy".to_owned()));
        }
        Err(refusal) => end.error = Some(refusal.clone()),
    }
    bus.call(&end).await?;
    let (Response { content, model, metadata, .. }, prompt_version) = outcome?;
    let record = RecordDecision {
        summary: Some(shorten(&secret::redact(&content), 200)),
        model: model.as_ref().and_then(|model| model.parse().ok()),
        prompt_version: prompt_version.clone(),
        latency_ms: Some(began.elapsed().as_millis() as u64),
        task_id: ask.task_id.clone(),
        ..RecordDecision::new(kind.clone())
    };
    let decision_id = bus.clone().with_timeout(HASTE).call(&record).await.ok().map(|reply| reply.decision.id);
    Ok(Some(ModelAnswer {
        model,
        prompt_version,
        decision_id,
        metadata,
        ..answer(truncate_to_json_bytes(&content, limits::MAX_PART_BYTES), end.sample, session_id)
    }))
}
