//! The message of a task's commit: its title, the agent's account of the work, and trailers.

use crewbus_protocol::{Name, fingerprint, sanitize_line, secret, shorten, task::Task};

const TASK_TRAILER: &str = "Task: ";
const AGENT_TRAILER: &str = "Agent: ";
/// Its value differs for each result of each task in each ledger, which a task's id alone does not. It survives a
/// replay, a rebase, a cherry-pick and the usual message of a squash.
pub(super) const CHANGE_TRAILER: &str = "Crewbus-Change: ";
const MAX_ACCOUNT_CHARS: usize = 4_000;

/// The message of the commit that goes on the stack. `accounts` are the agent's own words, the most important first.
pub fn message_for_task(task: &Task, agent: &Name, accounts: &[&str]) -> String {
    let id = sanitize_line(&task.id);
    let change = fingerprint(format!("{id} {} {}", task.created_at.to_rfc3339(), task.fence.unwrap_or_default()));
    let text = title_and_account(task, accounts);
    format!("{text}\n\n{TASK_TRAILER}{id}\n{AGENT_TRAILER}{agent}\n{CHANGE_TRAILER}{change:016x}")
}

/// The task's title, and then each of `accounts` that adds something.
pub fn title_and_account(task: &Task, accounts: &[&str]) -> String {
    let title = secret::redact(&sanitize_line(task.title.trim())).into_owned();
    let mut paragraphs: Vec<String> = Vec::new();
    for account in accounts {
        let text = clean(account);
        let text =
            text.strip_prefix(&title).filter(|rest| rest.is_empty() || rest.starts_with('\n')).unwrap_or(&text).trim();
        if !text.is_empty() && !paragraphs.iter().any(|earlier| is_same_account(earlier, text)) {
            paragraphs.push(text.to_owned());
        }
    }
    let account = shorten(&paragraphs.join("\n\n"), MAX_ACCOUNT_CHARS);
    format!("{title}\n\n{account}").trim_end().to_owned()
}

/// An account that has been in a message before may have been shortened.
fn is_same_account(first: &str, second: &str) -> bool {
    first == second || second.strip_suffix('…').is_some_and(|start| first.starts_with(start))
}

/// Removes secrets, a terminal's control sequences, and the lines that would pass for our trailers.
fn clean(account: &str) -> String {
    let plain = anstream::adapter::strip_str(account).to_string();
    let redacted = secret::redact(&plain);
    let lines = redacted.lines().filter(|line| !is_trailer(line)).map(|line| sanitize_line(line.trim_end()));
    lines.collect::<Vec<_>>().join("\n").trim().to_owned()
}

fn is_trailer(line: &str) -> bool {
    let starts_line = [TASK_TRAILER, AGENT_TRAILER].iter().any(|trailer| line.trim_start().starts_with(trailer));
    starts_line || line.contains(CHANGE_TRAILER)
}

/// The agent's account in the message of a task's commit.
pub fn account_in(message: &str) -> String {
    let lines = message.lines().skip(1).filter(|line| !is_trailer(line));
    lines.collect::<Vec<_>>().join("\n").trim().to_owned()
}

/// The values of the change trailers in a message. A squash has several, which may be indented.
pub(super) fn change_ids(message: &str) -> impl Iterator<Item = &str> {
    message.lines().filter_map(|line| line.trim().strip_prefix(CHANGE_TRAILER))
}

/// Whether this is the message of a commit that a judge has made for this task.
pub(super) fn is_commit_of(message: &str, task: &Task) -> bool {
    let trailer = format!("{TASK_TRAILER}{}", sanitize_line(&task.id));
    change_ids(message).next().is_some() && message.lines().any(|line| line == trailer)
}
