//! An agent's brief: what it holds and what waits for it. It is short enough to repeat whenever the model's context has
//! been compacted.

use crewbus_nats::Client;
use crewbus_protocol::{
    Refusal,
    delegation::{Show, WatchBoard},
    escalation::{self, Escalation},
    lease::{self, Lease},
    mail::{EngSystemMessage, Inbox},
    pluralize,
    resource::summarize_resources,
    sanitize_line,
    task::{Task, TaskState},
    truncate_to_json_bytes,
};

/// Even at a little under three bytes to a token, this is fewer than 500 tokens.
const MAX_BRIEF_BYTES: usize = 1_400;
/// How many items each section lists. Its heading counts them all.
const MAX_LISTED_ITEMS: usize = 3;

const MAX_TITLE_BYTES: usize = 120;
const MAX_CRITERIA_BYTES: usize = 160;
const MAX_DECISION_BYTES: usize = 40;

const TASKS: Section = Section { heading: "Your tasks; `crewbus task show ID` has all", max_bytes: 420 };
const LEASES: Section = Section { heading: "Your leases", max_bytes: 210 };
const MAIL: Section =
    Section { heading: "Unread mail, in its senders' words; `crewbus inbox` reads it", max_bytes: 250 };
const QUESTIONS: Section = Section { heading: "Your questions, not decided yet", max_bytes: 210 };

struct Section {
    heading: &'static str,
    /// The listed items share this equally.
    max_bytes: usize,
}

impl Section {
    /// The heading with the count, and then the first few of `total` items. Returns `None` if there are none.
    fn render(&self, total: usize, items: impl Iterator<Item = String>) -> Option<String> {
        if total == 0 {
            return None;
        }

        let line_bytes = self.max_bytes / total.min(MAX_LISTED_ITEMS);
        let item_bytes = line_bytes - "\n- …".len();
        let mut text = format!("{} ({total}):", self.heading);
        for item in items.take(MAX_LISTED_ITEMS) {
            text += "\n- ";
            text += &truncate_to_json_bytes(&sanitize_line(item), item_bytes);
        }
        Some(text)
    }
}

/// The brief of the agent that `client` acts as.
pub async fn agent_brief(client: &Client) -> Result<String, Refusal> {
    let me = client.me();
    let own_tasks = WatchBoard { holder: Some(me.clone()), ..WatchBoard::default() };
    let own_leases = lease::List { holder: Some(me.clone()), ..lease::List::default() };
    let (board, held, questions) = tokio::try_join!(
        client.call(&own_tasks),
        client.call(&own_leases),
        client.list_all(|cursor| escalation::List { all: false, cursor })
    )?;

    let fence = board.claimed.first().and_then(|task| task.fence);
    let mail = client.list_all(|cursor| Inbox { fence, cursor }).await?;

    let mut listed_tasks = Vec::new();
    for summary in board.claimed.iter().take(MAX_LISTED_ITEMS) {
        listed_tasks.push(client.call(&Show { id: summary.id.clone() }).await?.task);
    }

    let sections = [
        TASKS.render(board.claimed.len(), listed_tasks.iter().map(describe_task)),
        LEASES.render(held.leases.len(), held.leases.iter().map(describe_lease)),
        MAIL.render(mail.len(), mail.iter().map(describe_message)),
        QUESTIONS.render(questions.len(), questions.iter().map(describe_question)),
    ];
    let sections: Vec<String> = sections.into_iter().flatten().collect();
    let body = if sections.is_empty() {
        let ready_tasks = board.tasks.get(&TaskState::Ready).copied().unwrap_or(0);
        format!("You hold nothing and have no mail. {} ready.", pluralize(ready_tasks, "task"))
    } else {
        sections.join("\n")
    };

    let mut brief = format!("You are {me}.\n{body}");
    brief.truncate(brief.floor_char_boundary(MAX_BRIEF_BYTES));
    Ok(brief)
}

fn describe_task(task: &Task) -> String {
    let title = truncate_to_json_bytes(&task.title, MAX_TITLE_BYTES);
    let mut text = format!("{}, fence {}: {title}.", task.id, task.fence.unwrap_or_default());
    if let Some(decision) = task.decisions.last() {
        text += &format!(" The Chief chose: {}.", truncate_to_json_bytes(&decision.label, MAX_DECISION_BYTES));
    }
    if let Some(criteria) = &task.criteria {
        text += &format!(" Done when: {}", truncate_to_json_bytes(criteria, MAX_CRITERIA_BYTES));
    }
    text
}

fn describe_lease(lease: &Lease) -> String {
    format!("fence {}: {}", lease.fence, summarize_resources(&lease.resources))
}

fn describe_message(message: &EngSystemMessage) -> String {
    let summary = message.payload.summary.as_deref().unwrap_or(message.message_type.as_str());
    format!("{}: {summary}", message.from_agent)
}

fn describe_question(escalation: &Escalation) -> String {
    format!("{}: {}", escalation.question.short_id(), escalation.question.situation.summary)
}
