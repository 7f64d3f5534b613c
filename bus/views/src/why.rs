//! Explains what a task, an agent, an escalation or a resource is waiting for. Each reason is one sentence.

use crewbus_nats::Client;
use crewbus_protocol::{
    Code, Name, Refusal, Resource, TaskId,
    delegation::{self, Reasons, WatchBoard},
    escalation::{self, Escalation, EscalationState},
    lease,
    liveness::Liveness,
    registry,
    resource::summarize_resources,
    status::{self, Snapshot},
    task::TaskState,
};

use crate::text::{ago, in_parentheses, lease_term};

/// Explains the task, the agent or the escalation that has this id, tried in that order. Returns `None` if the bus
/// knows none of them.
pub async fn explain_id(id: &str, client: &Client) -> Result<Option<Vec<String>>, Refusal> {
    if let Ok(task_id) = id.parse()
        && let Some(reasons) = explain_task(task_id, client).await?
    {
        return Ok(Some(reasons));
    }
    if let Ok(name) = id.parse()
        && let Some(reply) = none_if_unknown(client.call(&registry::Show { name }).await)?
    {
        return Ok(Some(explain_agent(&reply.agent, client).await?));
    }
    if let Some(reply) = none_if_unknown(client.call(&escalation::Show { id: id.to_owned() }).await)? {
        return Ok(Some(vec![explain_escalation(&reply.escalation)]));
    }
    Ok(None)
}

/// Says who holds these resources, and who waits for them. The list is empty if nobody does.
pub async fn explain_resources(resources: Vec<Resource>, client: &Client) -> Result<Vec<String>, Refusal> {
    let listed = client.call(&lease::List { resources, ..lease::List::default() }).await?;
    let mut reasons = Vec::new();
    for lease in &listed.leases {
        let held = summarize_resources(&lease.resources);
        reasons.push(format!("{} holds {held} for {}", lease.holder, lease_term(lease)));
    }
    for waiter in &listed.waiters {
        reasons.push(format!("{} is in line for {}", waiter.agent, summarize_resources(&waiter.resources)));
    }
    Ok(reasons)
}

/// Gives `None` in place of a refusal which means that the bus knows no such thing.
fn none_if_unknown<T>(result: Result<T, Refusal>) -> Result<Option<T>, Refusal> {
    match result {
        Ok(reply) => Ok(Some(reply)),
        Err(Refusal { code: Code::NotFound | Code::UnknownAgent | Code::Invalid | Code::TooLarge, .. }) => Ok(None),
        Err(refusal) => Err(refusal),
    }
}

/// Adds what is known about the task's agent to the reasons that the `delegation` service gives.
async fn explain_task(id: TaskId, client: &Client) -> Result<Option<Vec<String>>, Refusal> {
    let Some(Reasons { mut reasons }) = none_if_unknown(client.call(&delegation::Why { id: id.clone() }).await)? else {
        return Ok(None);
    };
    // An isolated judge is allowed to ask why, but not to see the task. It gets the reasons so far.
    let Ok(reply) = client.call(&delegation::Show { id }).await else { return Ok(Some(reasons)) };
    let task = reply.task;

    if task.state == TaskState::Claimed
        && let Some(holder) = &task.holder
        && let Some(snapshot) = snapshot_of(holder, client).await?
        && let Some(activity) = describe_last_activity(&snapshot)
    {
        reasons.push(activity);
    }
    if task.state == TaskState::Ready
        && let Some(last_attempt) = task.history.last()
        && let Some(snapshot) = snapshot_of(&last_attempt.agent, client).await?
        && let Some(problem) = describe_health_problem(&snapshot)
    {
        reasons.push(format!("{} had it last, and {problem}", last_attempt.agent));
    }
    Ok(Some(reasons))
}

async fn explain_agent(agent: &registry::Agent, client: &Client) -> Result<Vec<String>, Refusal> {
    let name = &agent.agent_id;
    let mut reasons = describe_restrictions(agent);

    let snapshot = snapshot_of(name, client).await?;
    if let Some(snapshot) = &snapshot {
        if !snapshot.is_present() {
            let lifecycle = &snapshot.lifecycle;
            reasons.push(format!("it is {lifecycle}; start it again with `crewbus work {name} -- COMMAND`"));
        } else if let Some(problem) = describe_health_problem(snapshot) {
            reasons.push(problem);
        }
    }

    let board = client.call(&WatchBoard::default()).await?;
    for task in board.claimed.iter().filter(|task| task.holder.as_ref() == Some(name)) {
        reasons.push(format!("it is working on {}: {}", task.id, task.title));
    }
    if let Some(activity) = snapshot.as_ref().and_then(describe_last_activity) {
        reasons.push(activity);
    }

    let leases = client.call(&lease::List { holder: Some(name.clone()), ..lease::List::default() }).await?;
    for waiter in leases.waiters {
        let wanted = summarize_resources(&waiter.resources);
        let obstacles = explain_resources(waiter.resources, client).await?;
        reasons.push(format!("it began waiting for {wanted} {}; {}", ago(waiter.since), obstacles.join("; ")));
    }

    for escalation in client.list_all(|cursor| escalation::List { all: false, cursor }).await? {
        if escalation.askers.iter().any(|asker| asker.agent == *name) {
            reasons.push(explain_escalation(&escalation));
        }
    }

    if reasons.is_empty() {
        reasons.push("it has no task, and waits for no lease or decision".to_owned());
    }
    Ok(reasons)
}

/// The ways in which the bus keeps an agent from working.
fn describe_restrictions(agent: &registry::Agent) -> Vec<String> {
    let name = &agent.agent_id;
    let mut reasons = Vec::new();
    if let Err(refusal) = agent.liveness.require_working(name) {
        reasons.push(refusal.message);
    }
    if agent.liveness == Liveness::Degraded {
        let autonomy = agent.autonomy;
        reasons.push(format!("it is degraded, so its autonomy is {autonomy}; `crewbus agent show {name}` says why"));
    }
    if let Some(reason) = &agent.over_budget {
        reasons.push(format!("a budget is spent: {reason}; see `crewbus budget list`"));
    }
    if agent.paused {
        let reason = in_parentheses(agent.reason.as_ref());
        reasons.push(format!("it is paused{reason}; resume it with `crewbus agent resume {name}`"));
    }
    if agent.governance == "quarantined" {
        reasons.push(format!(
            "it is quarantined; `crewbus agent history {name}` says why, and `crewbus agent release {name}` ends that"
        ));
    }
    reasons
}

fn explain_escalation(escalation: &Escalation) -> String {
    let summary = &escalation.question.situation.summary;
    if let Some(decision) = &escalation.decision {
        format!("the Chief chose {:?} {}: {summary}", decision.label, ago(decision.decided_at))
    } else if escalation.state == EscalationState::Open {
        let id = escalation.question.short_id();
        format!("a question asked {} waits for `crewbus decide {id} LABEL`: {summary}", ago(escalation.raised_at))
    } else {
        format!("the question was withdrawn: {summary}")
    }
}

/// Returns `None` if the agent has never reported its status.
async fn snapshot_of(agent: &Name, client: &Client) -> Result<Option<Snapshot>, Refusal> {
    let reply = none_if_unknown(client.call(&status::Show { agent_id: agent.to_string() }).await)?;
    Ok(reply.map(|reply| reply.agent))
}

fn describe_last_activity(worker: &Snapshot) -> Option<String> {
    let active_at = worker.last_activity()?;
    let local_time = active_at.with_timezone(&chrono::Local).format("%T");
    Some(format!("its command was last active {}, at {local_time}", ago(active_at)))
}

/// What a running agent reports as being in its way, such as a rate limit or a vendor that is down.
fn describe_health_problem(agent: &Snapshot) -> Option<String> {
    let health = agent.health_self_reported.as_str();
    if !agent.is_present() || matches!(health, "healthy" | "unknown") {
        return None;
    }
    Some(format!("it reports that it is {health}{}", in_parentheses(agent.activity.as_ref())))
}
