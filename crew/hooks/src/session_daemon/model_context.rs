//! Decides what a hook adds to the model's context: the agent's brief, notes about its edits, and unread mail.

use std::time::{Duration, Instant};

use crewbus_harness::hook::{HookEventKind, HookResponse};
use crewbus_nats::Client;
use crewbus_protocol::Refusal;
use crewbus_views::{agent_brief::agent_brief, unread_mail::UnreadMail};

/// In the middle of a turn, the brief is repeated no more often than this. Gemini CLI announces a compaction whenever
/// it only considers one.
const MIN_BRIEF_INTERVAL: Duration = Duration::from_secs(300);

/// The daemon's reply to a hook.
#[derive(Default)]
pub struct Reply {
    pub response: HookResponse,
    /// The mail that is in the response. It counts as read once the hook has printed that.
    pub mail: Option<UnreadMail>,
}

impl Reply {
    pub fn without_mail(response: HookResponse) -> Self {
        Self { response, mail: None }
    }

    /// A reply that stops a tool call.
    pub fn block(reason: String) -> Self {
        Self::without_mail(HookResponse { block_reason: Some(reason), ..HookResponse::default() })
    }
}

/// What the model has been given so far, and what it is still to be given.
#[derive(Default)]
pub struct ModelContext {
    /// These wait for the next event whose response can carry context.
    deferred_notes: Vec<String>,
    /// `None` if this session has not had the brief.
    last_brief_at: Option<Instant>,
    /// Whether the context may have been compacted since the last brief.
    may_be_compacted: bool,
}

impl ModelContext {
    pub fn start_session(&mut self) {
        self.last_brief_at = None;
    }

    pub fn record_compaction(&mut self) {
        self.may_be_compacted = true;
    }

    pub fn defer_notes(&mut self, notes: Vec<String>) {
        self.deferred_notes.extend(notes);
    }

    /// The reply to an event whose response can carry context. It has everything that is due.
    pub async fn deliver(&mut self, kind: &HookEventKind, client: &Client) -> Result<Reply, Refusal> {
        let mail = UnreadMail::fetch(client).await?;

        let mut context = Vec::new();
        if self.is_brief_due(kind) {
            context.push(format!("crewbus: {}", agent_brief(client).await?));
            self.last_brief_at = Some(Instant::now());
            self.may_be_compacted = false;
        }
        context.append(&mut self.deferred_notes);
        if let Some(mail) = &mail {
            context.push(mail.text.clone());
        }
        Ok(Reply { response: HookResponse { context, ..HookResponse::default() }, mail })
    }

    fn is_brief_due(&self, kind: &HookEventKind) -> bool {
        let Some(last_brief_at) = self.last_brief_at else { return true };
        self.may_be_compacted && (*kind == HookEventKind::Prompt || last_brief_at.elapsed() > MIN_BRIEF_INTERVAL)
    }
}

/// The reply to the end of a turn. It keeps the turn going if there is a decision or urgent mail, but only once.
///
/// Going on costs the user tokens, so ordinary mail waits for the next prompt.
pub async fn reply_to_turn_end(was_continued: bool, client: &Client) -> Result<Reply, Refusal> {
    match UnreadMail::fetch(client).await? {
        Some(mail) if !was_continued && mail.has_decision_or_urgent_message() => {
            let response = HookResponse { block_reason: Some(mail.text.clone()), ..HookResponse::default() };
            Ok(Reply { response, mail: Some(mail) })
        }
        _ => Ok(Reply::default()),
    }
}
