//! An ASP event that is ready to be sent as a server-sent event.

use bytes::Bytes;
use crewbus_nats::Client;
use crewbus_protocol::{
    Refusal,
    asp::{AspEvent, EventType},
    status::{EventPosition, History},
};

/// The parts of an agent's status, as ASP names them.
pub const DIMENSIONS: [&str; 5] = ["lifecycle", "health", "task", "floor", "governance"];

/// An event's text, with the fields by which observers filter it.
pub struct Frame {
    pub position: u64,
    /// False for a heartbeat that changed nothing. Its position is that of the last recorded event.
    pub is_recorded: bool,
    pub agent_id: String,
    pub event_type: EventType,
    /// Those of [`DIMENSIONS`] that the event sets.
    pub dimensions: Vec<&'static str>,
    pub text: Bytes,
}

/// One page of recorded events.
pub struct HistoryPage {
    pub frames: Vec<Frame>,
    /// The position of the newest event that has been recorded, whether or not it is in this page.
    pub newest_position: u64,
}

impl Frame {
    pub fn new(event: AspEvent, event_position: EventPosition) -> Self {
        let EventPosition { position, recorded: is_recorded } = event_position;
        let sets_dimension = |dimension: &&str| match event.event_type {
            EventType::Register | EventType::Deregister => *dimension == "lifecycle",
            EventType::Heartbeat => is_recorded && event.string_field(dimension).is_some(),
            EventType::StateChange => event.string_field("dimension") == Some(dimension),
            EventType::FloorChange => *dimension == "floor",
        };
        let dimensions = DIMENSIONS.into_iter().filter(sets_dimension).collect();

        // An event that was not recorded has no id, since it cannot be replayed.
        let id_line = if is_recorded { format!("id: {position}\n") } else { String::new() };
        let data = serde_json::to_string(&event).expect("an event is plain data");
        let text = format!("event: {}\n{id_line}data: {data}\n\n", event.event_type).into();
        Self { position, is_recorded, agent_id: event.agent_id, event_type: event.event_type, dimensions, text }
    }
}

/// Fetches the recorded events that follow the position `after`.
pub async fn fetch_history(client: &Client, after: u64) -> Result<HistoryPage, Refusal> {
    let history = client.call(&History { after: Some(after) }).await?;
    let positions = after.saturating_add(1)..;
    let events = history.events.into_iter().zip(positions);
    let frames =
        events.map(|(event, position)| Frame::new(event, EventPosition { position, recorded: true })).collect();
    Ok(HistoryPage { frames, newest_position: history.position })
}
