//! An attempt by a model alone. It has no files and no tools, so its answer is the result.

use crewbus_nats::Client;
use crewbus_protocol::{
    Code, Fence, Refusal, TaskId, clip,
    delegation::{Fail, Hindered, Release, Renew, Submit},
    limits, prompts,
    registry::ShowDefinition,
    role::AgentTask,
    runner::{Answer, Ask, LONGEST_TIMEOUT_MS, ListProviders},
    secret,
    task::Task,
};

use crate::{attempt::AttemptOutcome, brief, renewer::LeaseRenewer, session::AgentSession};

const RESULT_BYTES: usize = 16 * limits::KIB;

/// Refuses a name that no call could reach, before any work depends on it.
pub async fn require_provider(client: &Client, provider: &str) -> Result<(), Refusal> {
    let all = client.call(&ListProviders {}).await?.providers;
    let name = provider.split(':').next().unwrap_or_default();
    match all.iter().find(|one| one.name == name) {
        Some(one) if matches!(one.status.as_str(), "key_missing" | "unavailable") => {
            Err(Code::ProviderFailed.because(format!("{name}: {}", one.detail)))
        }
        Some(_) => Ok(()),
        None => {
            let names: Vec<_> = all.iter().map(|one| one.name.to_string()).collect();
            Err(Code::NotFound.because(format!("there is no provider {name}; use one of {}", names.join(", "))))
        }
    }
}

/// The first of its definition's prompts that has been deployed is its system prompt.
async fn ask(task: &Task, role: Option<&AgentTask>, provider: &str, client: &Client) -> Result<Answer, Refusal> {
    let defined = client.call(&ShowDefinition { name: client.me().clone(), revision: None }).await?;
    let deployed = client.all(|cursor| prompts::List { cursor }).await?;
    let mut own_prompts = defined.revision.definition.prompt_set.iter();
    let request = Ask {
        provider: provider.to_owned(),
        prompt: brief::for_model(task, role, &defined),
        prompt_id: own_prompts.find(|id| deployed.iter().any(|one| one.prompt_id == **id)).cloned(),
        kind: "answer".parse().ok(),
        task_id: Some(task.id.clone()),
        timeout_ms: Some(LONGEST_TIMEOUT_MS),
        ..Ask::default()
    };
    client.wait(&request, request.patience()).await
}

/// Tells the bus how one attempt went.
struct Report {
    client: Client,
    id: TaskId,
    fence: Fence,
}

impl Report {
    async fn fail(&self, reason: &str) -> Result<AttemptOutcome, Refusal> {
        self.client
            .call(&Fail { id: self.id.clone(), fence: self.fence, reason: reason.to_owned(), commit: None })
            .await?;
        Ok(AttemptOutcome::Failed)
    }

    async fn release(&self, reason: &str, outcome: AttemptOutcome) -> Result<AttemptOutcome, Refusal> {
        let release = Release { id: self.id.clone(), fence: self.fence, reason: Some(reason.to_owned()), commit: None };
        self.client.call(&release).await.map(|_| outcome)
    }

    async fn answer(&self, answer: &Answer) -> Result<AttemptOutcome, Refusal> {
        if answer.content.trim().is_empty() {
            return self.fail("the model's answer was empty").await;
        }
        let summary = Some(clip(&secret::redact(&answer.content), RESULT_BYTES));
        let submit = Submit { id: self.id.clone(), fence: self.fence, commit: None, summary, evidence: None };
        self.client.call(&submit).await.map(|_| AttemptOutcome::Submitted)
    }

    async fn refusal(&self, Refusal { code, message, details, .. }: &Refusal) -> Result<AttemptOutcome, Refusal> {
        match details.get("error_code").and_then(|code| code.as_str()) {
            Some("rate_limited") => {
                let until = details.get("retry_at").and_then(|at| at.as_str()?.parse().ok());
                self.release(message, AttemptOutcome::RateLimited(until)).await
            }
            Some("failed" | "timeout" | "lost") => self.fail(message).await,
            None if code.is_transient() || *code == Code::BudgetExceeded => {
                self.release(message, AttemptOutcome::NotStarted).await
            }
            Some("unreachable") => self.release(message, AttemptOutcome::Outage).await,
            _ => {
                let hindered =
                    Hindered { id: self.id.clone(), fence: self.fence, reason: message.clone(), commit: None };
                self.client.call(&hindered).await.map(|_| AttemptOutcome::Ended)
            }
        }
    }
}

pub async fn attempt(
    task: Task,
    role: Option<&AgentTask>,
    provider: &str,
    session: &mut AgentSession,
) -> AttemptOutcome {
    let id = task.id.clone();
    let fence = task.fence.expect("a claimed task has a fence");
    let report = Report { client: session.client.clone(), id: id.clone(), fence };
    session.log(format!("{id}: {} (attempt {})", task.title, task.attempts));
    let _renewer = LeaseRenewer::start(&report.client, Renew { id: id.clone(), fence }, session.heartbeat);
    let mut told = match session.unless_stopped(ask(&task, role, provider, &report.client)).await {
        Ok(Ok(answer)) => report.answer(&answer).await,
        Ok(Err(refusal)) => {
            session.log(format!("{id}: {}", refusal.message));
            report.refusal(&refusal).await
        }
        Err(stop) => {
            let hasty = Report { client: report.client.clone().with_patience(session.heartbeat.interval), ..report };
            // If this is lost, the claim ends with the run.
            _ = hasty.release("its worker was stopped", AttemptOutcome::Ended).await;
            return AttemptOutcome::Stopped(stop);
        }
    };
    if let Err(Refusal { code: Code::Invalid | Code::Forbidden, message, .. }) = &told {
        told = report.fail(message).await;
    }
    match &told {
        Ok(AttemptOutcome::Submitted) => session.log(format!("{id}: submitted its answer, for a person to verify")),
        Ok(AttemptOutcome::Failed) => session.log(format!("{id}: the attempt has failed")),
        Ok(_) => {}
        Err(refusal) => session.log(format!("{id}: {}", refusal.message)),
    }
    told.unwrap_or(AttemptOutcome::Ended)
}
