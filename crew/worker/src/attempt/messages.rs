//! Makes sure that a message from the Chief reaches the agent before its work is submitted.
//!
//! A harness is given its mail after each tool call. Any other agent may never look, and a message may come too late.

use crewbus_protocol::{
    Fence, Refusal,
    delegation::Tell,
    mail::{Ack, Inbox},
};

use crate::executor::AttemptLink;

/// Why an attempt with such a message is given back instead of submitted.
pub const MISSED_MESSAGE_REASON: &str = "it ended before it had read the Chief's message";

/// Returns whether the agent has ended with such a message unread. The message leaves its inbox, because the next attempt
/// finds it in its brief.
pub async fn take_missed_messages(link: &AttemptLink<'_>, fence: Fence) -> bool {
    try_take_missed_messages(link, fence).await.unwrap_or_else(|refusal| {
        link.log(format!("its mail could not be read: {refusal}"));
        false
    })
}

async fn try_take_missed_messages(link: &AttemptLink<'_>, fence: Fence) -> Result<bool, Refusal> {
    let client = link.session.short_timeout_client();
    let mut unread = client.list_all(|cursor| Inbox { fence: Some(fence), cursor }).await?;
    unread.retain(|mail| mail.from_agent.is_chief() && mail.payload.other.contains_key(Tell::TASK_FIELD));
    if unread.is_empty() {
        return Ok(false);
    }
    client.call(&Ack { message_ids: unread.iter().map(|mail| mail.message_id).collect() }).await?;
    Ok(true)
}
