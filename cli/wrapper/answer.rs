//! An attempt by a model alone. It has no files and no tools, so its answer is the result.

use anyhow::Result;
use crewbus_nats::Client;
use crewbus_protocol::{
    Code, Refusal, clip,
    delegation::{Fail, Hindered, Release, Renew, Submit},
    limits, prompts,
    registry::ShowDefinition,
    role::AgentTask,
    runner::{Answer, Ask, LONGEST_TIMEOUT_MS},
    task::Task,
};

use super::{attempt::Attempted, brief, keeper::Keeper, presence::Presence};
use crate::commands::ask::ask;

const RESULT_BYTES: usize = 16 * limits::KIB;

/// The first of its definition's prompts that has been deployed is its system prompt.
async fn put(
    task: &Task,
    role: Option<&AgentTask>,
    provider: &str,
    me: ShowDefinition,
    client: &Client,
) -> Result<Answer, Refusal> {
    let (defined, deployed) = (client.call(&me).await?, client.all(|cursor| prompts::List { cursor }).await?);
    let prompt_id = defined
        .revision
        .definition
        .prompt_set
        .iter()
        .find(|id| deployed.iter().any(|one| one.prompt_id == **id))
        .cloned();
    let (provider, prompt) = (provider.to_owned(), brief::for_model(task, role, &defined));
    let (kind, task_id, timeout_ms) = ("answer".parse().ok(), Some(task.id.clone()), Some(LONGEST_TIMEOUT_MS));
    ask(client, &Ask { provider, prompt, prompt_id, kind, task_id, timeout_ms, ..Ask::default() }).await
}

pub async fn attempt(
    task: Task,
    role: Option<&AgentTask>,
    provider: &str,
    presence: &mut Presence,
) -> Result<Attempted> {
    let (id, fence, client) =
        (task.id.clone(), task.fence.expect("a claimed task has a fence"), presence.client.clone());
    presence.say(format!("{id}: {} (attempt {})", task.title, task.attempts));
    let _keeper = Keeper::start(&client, Renew { id: id.clone(), fence }, presence.pace);
    let me = ShowDefinition { name: presence.name().clone(), revision: None };
    let release = |reason: &str| Release { id: id.clone(), fence, reason: Some(reason.to_owned()), commit: None };
    let fail = |reason: &str| Fail { id: id.clone(), fence, reason: reason.to_owned(), commit: None };
    let (told, attempted, what) = match presence.unless_stopped(put(&task, role, provider, me, &client)).await {
        Err(stop) => {
            _ = client.clone().with_patience(presence.pace.heartbeat).call(&release("its worker was stopped")).await;
            return Ok(Attempted::Stopped(stop));
        }
        Ok(Ok(answer)) if answer.content.trim().is_empty() => (
            client.call(&fail("the model's answer was empty")).await.err(),
            Attempted::Failed,
            "its answer was empty".to_owned(),
        ),
        Ok(Ok(answer)) => {
            let submit = Submit {
                id: id.clone(),
                fence,
                commit: None,
                summary: Some(clip(&crewbus_protocol::secret::redact(&answer.content), RESULT_BYTES)),
                evidence: None,
            };
            (
                client.call(&submit).await.err(),
                Attempted::Submitted,
                "submitted its answer, for a person to verify".to_owned(),
            )
        }
        Ok(Err(Refusal { code, message, details, .. })) => {
            let (told, attempted) = match details.get("error_code").and_then(|code| code.as_str()) {
                Some("rate_limited") => {
                    let until = details.get("retry_at").and_then(|at| at.as_str()?.parse().ok());
                    (client.call(&release(&message)).await.err(), Attempted::RateLimited(until))
                }
                Some("failed" | "timeout" | "lost") => (client.call(&fail(&message)).await.err(), Attempted::Failed),
                None if code.is_passing() || code == Code::BudgetExceeded => {
                    (client.call(&release(&message)).await.err(), Attempted::Unprepared)
                }
                Some("unreachable") => (client.call(&release(&message)).await.err(), Attempted::RateLimited(None)),
                _ => (
                    client.call(&Hindered { id: id.clone(), fence, reason: message.clone(), commit: None }).await.err(),
                    Attempted::Ended,
                ),
            };
            (told, attempted, message)
        }
    };
    presence.say(format!("{id}: {}", told.as_ref().map_or(&what, |refusal| &refusal.message)));
    match told {
        Some(refusal) if matches!(refusal.code, Code::Invalid | Code::Forbidden) => {
            Ok(client.call(&fail(&refusal.message)).await.map(|_| Attempted::Failed)?)
        }
        Some(_) => Ok(Attempted::Ended),
        None => Ok(attempted),
    }
}
