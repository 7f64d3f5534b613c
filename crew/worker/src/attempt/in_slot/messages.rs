//! Makes sure that a message from the Chief reaches the agent before its work is submitted.
//!
//! A harness is given its mail after each tool call. Any other agent may never look, and a message may come too late.

use crewbus_protocol::{
    Refusal,
    delegation::Tell,
    mail::{Ack, Inbox},
};

use super::Attempt;

impl Attempt<'_> {
    /// Returns whether the agent has ended with such a message unread. The message leaves its inbox, because the next
    /// attempt finds it in its brief.
    pub(super) async fn take_missed_messages(&self) -> bool {
        self.try_take_missed_messages().await.unwrap_or_else(|refusal| {
            self.link.log(format!("its mail could not be read: {refusal}"));
            false
        })
    }

    async fn try_take_missed_messages(&self) -> Result<bool, Refusal> {
        let client = self.link.session.short_timeout_client();
        let mut unread = client.list_all(|cursor| Inbox { fence: Some(self.fence), cursor }).await?;
        unread.retain(|mail| mail.from_agent.is_chief() && mail.payload.other.contains_key(Tell::TASK_FIELD));
        if unread.is_empty() {
            return Ok(false);
        }
        client.call(&Ack { message_ids: unread.iter().map(|mail| mail.message_id).collect() }).await?;
        Ok(true)
    }
}
