//! What an agent holds and what waits for it, in few enough words to give after every compaction.

use crewbus_nats::Client;
use crewbus_protocol::{
    Refusal,
    delegation::{Show, WatchBoard},
    escalation, lease,
    mail::Inbox,
    pluralize,
    resource::summarize_resources,
    sanitize_line,
    task::TaskState,
    truncate_to_json_bytes,
};

/// Even at under three bytes to a token, this is fewer than 500.
const MAX_BYTES: usize = 1_400;
/// How many items of each kind are spelled out.
const LISTED: usize = 3;

/// A heading with the count, and then as much of the first few as fits in `bytes`.
fn section(heading: &str, total: usize, items: impl Iterator<Item = String>, bytes: usize) -> Option<String> {
    let each = bytes / total.clamp(1, LISTED);
    let items: String = items
        .take(LISTED)
        .map(|item| format!("\n- {}", truncate_to_json_bytes(&sanitize_line(item), each - "\n- …".len())))
        .collect();
    (total > 0).then(|| format!("{heading} ({total}):{items}"))
}

pub async fn brief(client: &Client) -> Result<String, Refusal> {
    let me = client.me();
    let (own_tasks, own_leases) = (
        WatchBoard { holder: Some(me.clone()), ..WatchBoard::default() },
        lease::List { holder: Some(me.clone()), ..lease::List::default() },
    );
    let (board, held, questions) = tokio::try_join!(
        client.call(&own_tasks),
        client.call(&own_leases),
        client.list_all(|cursor| escalation::List { all: false, cursor })
    )?;
    let fence = board.claimed.first().and_then(|card| card.fence);
    let mail = client.list_all(|cursor| Inbox { fence, cursor }).await?;
    let mut tasks = Vec::new();
    for card in board.claimed.iter().take(LISTED) {
        let task = client.call(&Show { id: card.id.clone() }).await?.task;
        let criteria = task.criteria.map(|criteria| format!(" Done when: {}", truncate_to_json_bytes(&criteria, 160)));
        let decided = task
            .decisions
            .last()
            .map(|answer| format!(" The Chief chose: {}.", truncate_to_json_bytes(&answer.label, 40)));
        let rest: String = [decided, criteria].into_iter().flatten().collect();
        tasks.push(format!(
            "{}, fence {}: {}.{rest}",
            task.id,
            task.fence.unwrap_or_default(),
            truncate_to_json_bytes(&task.title, 120)
        ));
    }
    let leases =
        held.leases.iter().map(|lease| format!("fence {}: {}", lease.fence, summarize_resources(&lease.resources)));
    let letters = mail.iter().map(|letter| {
        format!("{}: {}", letter.from_agent, letter.payload.summary.as_deref().unwrap_or(letter.message_type.as_str()))
    });
    let asked =
        questions.iter().map(|open| format!("{}: {}", open.question.short_id(), open.question.situation.summary));
    let sections = [
        section("Your tasks; `crewbus task show ID` has all", board.claimed.len(), tasks.into_iter(), 420),
        section("Your leases", held.leases.len(), leases, 210),
        section("Unread mail, in its senders' words; `crewbus inbox` reads it", mail.len(), letters, 250),
        section("Your questions, not decided yet", questions.len(), asked, 210),
    ];
    let body = sections.into_iter().flatten().reduce(|text, next| format!("{text}\n{next}"));
    let nothing = || {
        format!(
            "You hold nothing and have no mail. {} ready.",
            pluralize(board.tasks.get(&TaskState::Ready).copied().unwrap_or(0), "task")
        )
    };
    let text = format!("You are {me}.\n{}", body.unwrap_or_else(nothing));
    Ok(text[..text.floor_char_boundary(MAX_BYTES)].to_owned())
}
