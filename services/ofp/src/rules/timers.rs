//! A conversation's two timeouts: one for a silent convener, and one for a conversation that is idle.

use crewbus_protocol::ofp::{ConversationId, Floor};
use crewbus_replica::{Context, Deadline, Effects};

use super::{FloorManager, processor::EventProcessor};

const CONVENER_TIMEOUT_MINUTES: u64 = 10;
const IDLE_TIMEOUT_DAYS: i64 = 7;

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub enum Timer {
    /// Refuses a delegated event on which the convener has not decided.
    ConvenerTimeout(ConversationId),
    /// Closes a conversation in which nothing happens.
    IdleTimeout(ConversationId),
}

impl FloorManager {
    pub(super) fn on_timer(&self, timer: &Timer, cx: &mut Context<Self>) {
        let (Timer::ConvenerTimeout(id) | Timer::IdleTimeout(id)) = timer;
        let Some(conversation) = self.conversations.get(id) else { return };

        let mut processor = EventProcessor::new(self, conversation, cx);
        match timer {
            Timer::ConvenerTimeout(_) => {
                let reason = format!("@timedOut the convener was silent for {CONVENER_TIMEOUT_MINUTES} minutes");
                processor.refuse_delegated(&reason);
            }
            Timer::IdleTimeout(_) => processor.close(&format!("nothing happened in it for {IDLE_TIMEOUT_DAYS} days")),
        }
    }
}

/// Starts, moves or cancels a conversation's timers after it has changed.
pub fn update_timers(floor: &Floor, effects: &mut Effects<Timer>) {
    let idle_timer = Timer::IdleTimeout(floor.id.clone());
    match idle_deadline(floor) {
        Some(deadline) => effects.start_timer(idle_timer, deadline),
        None => effects.cancel_timer(idle_timer),
    }

    // Other changes give the convener no more time.
    let convener_timer = Timer::ConvenerTimeout(floor.id.clone());
    match convener_deadline(floor) {
        Some(deadline) => effects.start_timer_unless_running(convener_timer, deadline),
        None => effects.cancel_timer(convener_timer),
    }
}

/// The timers that a new leader must start for a conversation.
pub fn running_timers(floor: &Floor) -> Vec<(Timer, Deadline)> {
    let mut timers = Vec::new();
    if let Some(deadline) = idle_deadline(floor) {
        timers.push((Timer::IdleTimeout(floor.id.clone()), deadline));
    }
    if let Some(deadline) = convener_deadline(floor) {
        timers.push((Timer::ConvenerTimeout(floor.id.clone()), deadline));
    }
    timers
}

fn idle_deadline(floor: &Floor) -> Option<Deadline> {
    floor.closed.is_none().then(|| Deadline::At(floor.last_at + chrono::Duration::days(IDLE_TIMEOUT_DAYS)))
}

fn convener_deadline(floor: &Floor) -> Option<Deadline> {
    floor.delegated.is_some().then(|| Deadline::after_ms(CONVENER_TIMEOUT_MINUTES * 60_000))
}
