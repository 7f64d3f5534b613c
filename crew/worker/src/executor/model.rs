//! Runs an attempt with one call to a model. The model has no files and no tools, so its answer is the result.

use anyhow::Result;
use async_trait::async_trait;
use crewbus_nats::Client;
use crewbus_protocol::{
    Code, Refusal, prompts,
    registry::ShowDefinition,
    runner::{Ask, ListProviders, MAX_TIMEOUT_MS},
};

use super::{
    Assignment, Executor,
    link::AttemptLink,
    report::{RunEnd, RunReport},
};
use crate::{brief, reviewer_kind::ReviewerKind};

pub struct ModelExecutor {
    /// It has the form `NAME` or `NAME:MODEL`.
    pub provider: String,
}

/// Returns the `NAME` of `NAME` or `NAME:MODEL`.
pub fn provider_name(provider: &str) -> &str {
    provider.split(':').next().unwrap_or_default()
}

#[async_trait(?Send)]
impl Executor for ModelExecutor {
    fn needs_slot(&self) -> bool {
        false
    }

    async fn ensure_available(&self, client: &Client) -> Result<()> {
        let name = provider_name(&self.provider);
        let providers = client.call(&ListProviders {}).await?.providers;
        let Some(provider) = providers.iter().find(|provider| provider.name == name) else {
            let names: Vec<_> = providers.iter().map(|provider| provider.name.to_string()).collect();
            let message = format!("there is no provider {name}; use one of {}", names.join(", "));
            return Err(Code::NotFound.because(message).into());
        };
        if matches!(provider.status.as_str(), "key_missing" | "unavailable") {
            return Err(Code::ProviderFailed.because(format!("{name}: {}", provider.detail)).into());
        }
        Ok(())
    }

    fn as_reviewer(&self) -> Option<ReviewerKind> {
        Some(ReviewerKind::Model(self.provider.clone()))
    }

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
        let defined = client.call(&ShowDefinition { name: client.me().clone(), revision: None }).await?;
        let prompt = assignment.brief + &brief::definition_sections(&defined) + &brief::last_section_for_model();

        // The system prompt is the first prompt in the agent's definition that has been deployed.
        let deployed = client.list_all(|cursor| prompts::List { cursor }).await?;
        let mut prompt_ids = defined.revision.definition.prompt_set.iter();
        let system_prompt = prompt_ids.find(|id| deployed.iter().any(|prompt| prompt.prompt_id == **id));

        let request = Ask {
            provider: self.provider.clone(),
            prompt,
            prompt_id: system_prompt.cloned(),
            kind: "answer".parse().ok(),
            task_id: Some(assignment.task.id.clone()),
            timeout_ms: Some(MAX_TIMEOUT_MS),
            ..Ask::default()
        };
        let answer = client.wait(&request, request.reply_timeout()).await?;
        Ok(answer.content)
    }
}
