//! `crewbus why`: what something is waiting for. The word is tried as a task, an agent, an escalation and a resource.

use anyhow::Result;
use crewbus_nats::Client;
use crewbus_protocol::{
    Code, Name, Refusal, Resource, TaskId,
    delegation::{self, Reasons, WatchBoard},
    escalation, lease, registry,
    resource::summarize_resources,
    status::{self, Snapshot},
    task::TaskState,
};
use crewbus_views::text::{ago, lease_term};

use crate::{
    output::{BOLD, paint, sanitize_line, wrap},
    paths,
    session::{Intent, Session},
};

#[derive(clap::Args)]
pub struct Args {
    /// A task's id, an agent's name, an escalation's id, a path or class:id
    id: String,
}

/// `None` if the bus knows no such thing.
fn known<T>(result: Result<T, Refusal>) -> Result<Option<T>, Refusal> {
    match result {
        Err(Refusal { code: Code::NotFound | Code::UnknownAgent | Code::Invalid | Code::TooLarge, .. }) => Ok(None),
        result => result.map(Some),
    }
}

pub async fn run(Args { id }: Args, session: &Session) -> Result<()> {
    let reasons = explain(&id, &session.connect(Intent::Read).await?).await?.ok_or_else(|| {
        Code::NotFound.because(format!(
            "{id} is no task, agent, escalation or file; `crewbus status` and `crewbus task list` show what there is"
        ))
    })?;
    session.show(&Reasons { reasons }, |why| {
        why.reasons.iter().fold(paint(BOLD, sanitize_line(&id)), |text, reason| {
            format!("{text}\n{}", wrap(&format!("  - {}", sanitize_line(reason)), 4))
        })
    })
}

async fn explain(word: &str, client: &Client) -> Result<Option<Vec<String>>> {
    if let Ok(id) = word.parse()
        && let Some(reasons) = about_task(id, client).await?
    {
        return Ok(Some(reasons));
    }
    if let Ok(name) = word.parse::<Name>()
        && let Some(reply) = known(client.call(&registry::Show { name }).await)?
    {
        return about_agent(&reply.agent, client).await.map(Some);
    }
    if let Some(reply) = known(client.call(&escalation::Show { id: word.to_owned() }).await)? {
        return Ok(Some(vec![about_question(&reply.escalation)]));
    }
    let Ok(resources) = paths::resources(&[word.to_owned()]) else { return Ok(None) };
    let reasons = about_resources(resources, client).await?;
    let exists = Resource::has_class(word) || std::path::Path::new(word).exists();
    Ok(if reasons.is_empty() {
        exists.then(|| vec!["nobody holds it or waits for it".to_owned()])
    } else {
        Some(reasons)
    })
}

async fn about_task(id: TaskId, client: &Client) -> Result<Option<Vec<String>>> {
    let Some(Reasons { mut reasons }) = known(client.call(&delegation::Why { id: id.clone() }).await)? else {
        return Ok(None);
    };
    // An isolated judge may ask why, and may not be shown the task.
    let task = client.call(&delegation::Show { id }).await.ok().map(|reply| reply.task);
    let Some(task) = task else { return Ok(Some(reasons)) };
    match (task.state, task.holder, task.history.last()) {
        (TaskState::Claimed, Some(holder), _) => {
            reasons.extend(snapshot_of(&holder, client).await?.as_ref().and_then(about_activity));
        }
        (TaskState::Ready, _, Some(last)) => {
            let health = snapshot_of(&last.agent, client).await?.as_ref().and_then(about_health);
            reasons.extend(health.map(|health| format!("{} had it last, and {health}", last.agent)));
        }
        _ => {}
    }
    Ok(Some(reasons))
}

async fn snapshot_of(agent: &Name, client: &Client) -> Result<Option<Snapshot>> {
    Ok(known(client.call(&status::Show { agent_id: agent.to_string() }).await)?.map(|reply| reply.agent))
}

fn about_activity(worker: &Snapshot) -> Option<String> {
    let at = worker.last_activity()?;
    Some(format!("its command was last active {}, at {}", ago(at), at.with_timezone(&chrono::Local).format("%T")))
}

/// What an agent says stands in its way, such as a rate limit or a vendor that is down.
fn about_health(agent: &Snapshot) -> Option<String> {
    let health = &agent.health_self_reported;
    let detail = agent.activity.as_ref().map(|activity| format!(" ({activity})")).unwrap_or_default();
    (agent.is_present() && !matches!(health.as_str(), "healthy" | "unknown"))
        .then(|| format!("it reports that it is {health}{detail}"))
}

fn about_question(escalation: &escalation::Escalation) -> String {
    let (id, summary) = (escalation.question.short_id(), &escalation.question.situation.summary);
    match (&escalation.decision, escalation.state) {
        (Some(decision), _) => format!("the Chief chose {:?} {}: {summary}", decision.label, ago(decision.decided_at)),
        (None, escalation::EscalationState::Open) => {
            format!("a question asked {} waits for `crewbus decide {id} LABEL`: {summary}", ago(escalation.raised_at))
        }
        (None, _) => format!("the question was withdrawn: {summary}"),
    }
}

async fn about_resources(resources: Vec<Resource>, client: &Client) -> Result<Vec<String>> {
    let all = client.call(&lease::List { resources, ..lease::List::default() }).await?;
    let held = all.leases.iter().map(|lease| {
        format!("{} holds {} for {}", lease.holder, summarize_resources(&lease.resources), lease_term(lease))
    });
    Ok(held
        .chain(
            all.waiters
                .iter()
                .map(|waiter| format!("{} is in line for {}", waiter.agent, summarize_resources(&waiter.resources))),
        )
        .collect())
}

async fn about_agent(agent: &registry::Agent, client: &Client) -> Result<Vec<String>> {
    let (name, mut reasons) = (&agent.agent_id, Vec::new());
    reasons.extend(agent.liveness.require_working(name).err().map(|refusal| refusal.message));
    if agent.liveness == crewbus_protocol::liveness::Liveness::Degraded {
        reasons.push(format!(
            "it is degraded, so its autonomy is {}; `crewbus agent show {name}` says why",
            agent.autonomy
        ));
    }
    reasons.extend(
        agent.over_budget.iter().map(|reason| format!("a budget is spent: {reason}; see `crewbus budget list`")),
    );
    if agent.paused {
        let why = agent.reason.as_ref().map(|reason| format!(" ({reason})")).unwrap_or_default();
        reasons.push(format!("it is paused{why}; `crewbus agent resume {name}` ends that"));
    }
    if agent.governance == "quarantined" {
        reasons
            .push(format!("it is quarantined; `crewbus agent history {name}` says why, and `agent release` ends that"));
    }
    let snapshot = snapshot_of(name, client).await?;
    if let Some(gone) = snapshot.as_ref().filter(|snapshot| !snapshot.is_present()) {
        reasons.push(format!("it is {}; start it again with `crewbus work {name} -- COMMAND`", gone.lifecycle));
    }
    reasons.extend(snapshot.as_ref().and_then(about_health));
    let board = client.call(&WatchBoard::default()).await?;
    let own = board.claimed.iter().filter(|card| card.holder.as_ref() == Some(name));
    reasons.extend(own.map(|card| format!("it is working on {}: {}", card.id, card.title)));
    reasons.extend(snapshot.as_ref().and_then(about_activity));
    for waiter in client.call(&lease::List { holder: Some(name.clone()), ..lease::List::default() }).await?.waiters {
        let (wanted, obstacles) =
            (summarize_resources(&waiter.resources), about_resources(waiter.resources, client).await?);
        reasons.push(format!("it began waiting for {wanted} {}; {}", ago(waiter.since), obstacles.join("; ")));
    }
    let questions = client.list_all(|cursor| escalation::List { all: false, cursor }).await?;
    reasons.extend(
        questions.iter().filter(|open| open.askers.iter().any(|asker| asker.agent == *name)).map(about_question),
    );
    if reasons.is_empty() {
        reasons.push("it has no task, and waits for no lease or decision".to_owned());
    }
    Ok(reasons)
}
