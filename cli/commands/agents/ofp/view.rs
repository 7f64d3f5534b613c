//! Formats Open Floor conversations for a person to read.

use crewbus_protocol::ofp::{Disposition, ExternalAgent, Floor, TranscriptLine};
use crewbus_views::text::{ago, joined};

use crate::output::{BOLD, DIM, block, optional, paint, sanitize_line, table};

/// One sentence on a conversation's state, and who is in it.
pub fn headline(conversation: &Floor) -> String {
    let id = sanitize_line(&conversation.id);
    if let Some(reason) = &conversation.closed {
        return format!("{id} is closed, since {reason}.");
    }
    let participants = describe_participants(conversation);
    match &conversation.convener {
        Some(convener) if conversation.delegated.is_some() => {
            format!("{id} waits for {convener} to decide on an event. Participants: {participants}.")
        }
        _ => format!("{id} has {participants}."),
    }
}

fn describe_participants(conversation: &Floor) -> String {
    joined(conversation.present().map(|participant| format!("{} ({})", participant.name, participant.state)))
}

pub fn transcript_line(TranscriptLine { sent, disposition, why, .. }: &TranscriptLine) -> String {
    let remark = match disposition {
        Disposition::Passed => String::new(),
        Disposition::Delegated => " (put to the convener)".to_owned(),
        Disposition::Dropped => format!(" (dropped: {})", optional(why.as_ref())),
    };
    let text = block(&sent.describe(), 4);
    format!("{}{} {}", paint(BOLD, sent.speaker()), paint(DIM, remark), text.trim_start())
}

/// These lines of a conversation, and then its state and the task that it is for.
pub fn transcript(lines: &[TranscriptLine], conversation: &Floor) -> String {
    let mut texts: Vec<_> = lines.iter().map(transcript_line).collect();
    texts.push(headline(conversation));
    if let Some(source) = &conversation.source {
        texts.push(format!("It is for {}, which came from {}.", source.task_id, joined(&source.chain)));
    }
    texts.join("\n")
}

pub fn list(conversations: &[Floor], external_agents: &[ExternalAgent]) -> String {
    let conversations = conversation_table(conversations);
    if external_agents.is_empty() {
        return conversations;
    }
    let rows = external_agents
        .iter()
        .map(|agent| [agent.name.to_string(), agent.address.url.clone(), agent.speaker_uri.clone()]);
    format!("{conversations}\n\n{}", table(["AGENT", "ADDRESS", "SPEAKER"], rows))
}

fn conversation_table(conversations: &[Floor]) -> String {
    if conversations.is_empty() {
        return "No open conversations; `crewbus ofp start NAME` opens one.".to_owned();
    }
    let rows = conversations.iter().map(|conversation| {
        [
            conversation.id.to_string(),
            describe_participants(conversation),
            optional(conversation.convener.as_ref()),
            format!("{} of {}", conversation.turns, conversation.max_turns),
            ago(conversation.last_at),
        ]
    });
    table(["CONVERSATION", "WHO", "CONVENER", "TURNS", "LAST"], rows)
}
