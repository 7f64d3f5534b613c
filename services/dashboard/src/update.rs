//! One update of the feed: the status, and what else the page shows in every view.

use std::time::Duration;

use axum::response::sse::Event;
use crewbus_nats::Client;
use crewbus_protocol::{
    Name, Refusal, ServiceName,
    delegation::TaskSummary,
    escalation::{Action, Choice, Escalation},
    liveness::Liveness,
    mail::{EngSystemMessage, Inbox},
    task::TaskState,
    usage::{Budget, ListBudgets},
};
use crewbus_views::{
    file_waits::{self, FileWait},
    questions::{OpenQuestion, describe_actions, describe_source},
    status::{Changes, Status},
    target::TargetFilter,
};
use serde::Serialize;

use crate::feed_event::{FeedEvent, MAX_EVENTS};

const MAX_MAIL: usize = 100;
/// The rest of the page does not wait long for the `usage` service.
const BUDGETS_TIMEOUT: Duration = Duration::from_secs(1);

/// What an update has besides the status. It is `Update` in `page/types.d.ts`.
#[derive(Serialize)]
struct Update<'a> {
    questions: Vec<OpenEscalation<'a>>,
    reviews: &'a [TaskSummary],
    registered: Vec<Registration<'a>>,
    /// The viewer's oldest unread messages.
    mail: Vec<EngSystemMessage>,
    /// The budgets that stop work, and that no open question is about.
    spent_budgets: Vec<Budget>,
    file_waits: Vec<FileWait>,
    /// Newest first.
    events: Vec<FeedEvent>,
    /// Whether events are missing just before these, and just after them.
    has_gap_before: bool,
    has_gap_after: bool,
    /// Where a new connection should go on from.
    cursor: &'a str,
    moves_tasks: bool,
}

/// `Registration` in `page/types.d.ts`.
#[derive(Serialize)]
struct Registration<'a> {
    name: &'a Name,
    liveness: Liveness,
    over_budget: Option<&'a String>,
}

/// `OpenEscalation` in `page/types.d.ts`.
#[derive(Serialize)]
struct OpenEscalation<'a> {
    asked: &'a OpenQuestion,
    /// Who asked and about which branch, in words.
    by: String,
    /// One for each option.
    options: Vec<OptionDetails>,
}

#[derive(Serialize)]
struct OptionDetails {
    /// What the bus does if it is chosen.
    effect: Option<String>,
    is_irreversible: bool,
    needs_note: bool,
}

impl<'a> OpenEscalation<'a> {
    fn new(open: &'a OpenQuestion) -> Self {
        let describe = |option: &Choice| OptionDetails {
            effect: describe_actions(&option.carries_out),
            is_irreversible: option.carries_out.iter().any(is_irreversible),
            needs_note: option.needs_note(),
        };
        let options = open.escalation.question.options.iter().map(describe).collect();
        Self { asked: open, by: describe_source(&open.escalation), options }
    }
}

fn is_irreversible(action: &Action) -> bool {
    use Action::*;
    matches!(action, Merge { .. } | Cancel { .. } | Abandon { .. } | Retire { .. } | Settle { .. } | Verify { .. })
}

/// The event's data is a JSON array of two objects: the status, and an [`Update`].
pub async fn build(client: &Client, changes: &Changes, cursor: &str) -> Result<Event, Refusal> {
    let filter = TargetFilter::default();
    let (status, budgets) = tokio::join!(Status::gather(client, &filter), stopping_budgets(client));
    let mut status = status?;
    let mut spent_budgets = budgets.unwrap_or_else(|refusal| {
        status.warnings.push(format!("the budgets cannot be read: {}", refusal.message));
        Vec::new()
    });
    spent_budgets.retain(|budget| !status.questions.iter().any(|open| is_about(&open.escalation, budget)));

    let mut mail = Vec::new();
    if status.unread.contains_key(client.me()) {
        mail = client.call(&Inbox::default()).await?.messages;
        mail.truncate(MAX_MAIL);
    }
    let may_wait_for_files =
        !status.leases.is_empty() && status.tasks.get(&TaskState::Ready).is_some_and(|count| *count > 0);
    let file_waits = if may_wait_for_files { file_waits::find(client, &status.leases).await? } else { Vec::new() };

    let mut newest_first = changes.events.iter().rev().filter_map(FeedEvent::from_logged);
    let registered = status.registered.iter().map(|agent| Registration {
        name: &agent.agent_id,
        liveness: agent.liveness,
        over_budget: agent.over_budget.as_ref(),
    });
    let update = Update {
        questions: status.questions.iter().map(OpenEscalation::new).collect(),
        reviews: &status.to_review,
        registered: registered.collect(),
        mail,
        spent_budgets,
        file_waits,
        events: newest_first.by_ref().take(MAX_EVENTS).collect(),
        has_gap_before: newest_first.next().is_some(),
        has_gap_after: changes.has_skipped,
        cursor,
        moves_tasks: changes.has_skipped || changes.events.iter().any(|event| event.service == ServiceName::Delegation),
    };
    Ok(Event::default().event("update").json_data((&status, update)).expect("an update is plain data"))
}

async fn stopping_budgets(client: &Client) -> Result<Vec<Budget>, Refusal> {
    let mut budgets = client.clone().with_timeout(BUDGETS_TIMEOUT).list_all(|cursor| ListBudgets { cursor }).await?;
    budgets.retain(Budget::stops_work);
    Ok(budgets)
}

fn is_about(escalation: &Escalation, budget: &Budget) -> bool {
    escalation.question.actions().any(|action| matches!(action, Action::AmendBudget { id, .. } if *id == budget.id))
}
