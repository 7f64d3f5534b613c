//! Runs an attempt with one call to a model. The model has no files and no tools, so its answer is the result.

use anyhow::Result;
use async_trait::async_trait;
use crewbus_nats::Client;
use crewbus_protocol::{
    Code, Refusal,
    runner::{ATTEMPT_KIND, Ask, ListProviders, MAX_TIMEOUT_MS},
};

use super::{
    Assignment, Executor,
    link::AttemptLink,
    report::{RunEnd, RunReport},
};
use crate::brief;

pub struct ModelExecutor {
    /// It has the form `NAME` or `NAME:MODEL`.
    pub provider: String,
    pub system_prompt: Option<String>,
}

/// Fails if no call to this provider could succeed.
pub async fn require_provider(name: &str, client: &Client) -> Result<()> {
    let providers = client.call(&ListProviders {}).await?.providers;
    let Some(provider) = providers.iter().find(|provider| provider.has_name(name)) else {
        let names: Vec<_> = providers.iter().map(|provider| provider.name.to_string()).collect();
        let missing = if name.is_empty() { "default provider".to_owned() } else { format!("provider {name}") };
        let message = format!("there is no {missing}; use one of {}", names.join(", "));
        return Err(Code::NotFound.because(message).into());
    };
    if matches!(provider.status.as_str(), "key_missing" | "unavailable") {
        return Err(Code::ProviderFailed.because(format!("{}: {}", provider.name, provider.detail)).into());
    }
    Ok(())
}

#[async_trait(?Send)]
impl Executor for ModelExecutor {
    /// The error of a failed call is the bus's [`Refusal`], whose details say what the provider answered.
    async fn run(&self, assignment: Assignment<'_>, link: &mut AttemptLink<'_>) -> Result<RunReport> {
        let client = link.session.client.clone();
        match link.unless_stopped(self.ask(assignment, &client)).await {
            Ok(answer) => Ok(RunReport::new(RunEnd::success(), answer?)),
            Err(end) => Ok(RunReport::without_output(end)),
        }
    }
}

impl ModelExecutor {
    async fn ask(&self, assignment: Assignment<'_>, client: &Client) -> Result<String, Refusal> {
        let request = Ask {
            provider: self.provider.clone(),
            prompt: assignment.brief + &brief::last_section_for_model(),
            system: self.system_prompt.clone(),
            kind: ATTEMPT_KIND.parse().ok(),
            task_id: Some(assignment.task.id.clone()),
            timeout_ms: Some(MAX_TIMEOUT_MS),
            ..Ask::default()
        };
        let answer = client.wait(&request, request.reply_timeout()).await?;
        Ok(answer.content)
    }
}
