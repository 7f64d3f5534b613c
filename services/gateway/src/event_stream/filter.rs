//! The query parameters by which an observer chooses its events.

use crewbus_protocol::{Refusal, asp::EventType};

use super::frame::{DIMENSIONS, Frame};

/// A frame must match all three lists. An empty list matches everything.
#[derive(Default)]
pub struct Filter {
    agent_ids: Vec<String>,
    event_types: Vec<EventType>,
    dimensions: Vec<&'static str>,
}

impl Filter {
    /// A parameter may be repeated, and `type` and `dimension` also take lists with commas. Others are ignored.
    pub fn from_query(query: &[(String, String)]) -> Result<Self, Refusal> {
        let mut filter = Self::default();
        for (key, value) in query {
            let invalid = |problem: String| Refusal::invalid(key, problem);
            match key.as_str() {
                "agentId" if !value.is_empty() => filter.agent_ids.push(value.clone()),
                "type" => {
                    for word in value.split(',') {
                        filter.event_types.push(word.parse().map_err(invalid)?);
                    }
                }
                "dimension" => {
                    for word in value.split(',') {
                        filter.dimensions.push(parse_dimension(word).map_err(invalid)?);
                    }
                }
                _ => {}
            }
        }
        Ok(filter)
    }

    pub fn allows(&self, frame: &Frame) -> bool {
        let allows_type = self.event_types.is_empty() || self.event_types.contains(&frame.event_type);
        let allows_dimension =
            self.dimensions.is_empty() || frame.dimensions.iter().any(|dimension| self.dimensions.contains(dimension));
        self.allows_agent(&frame.agent_id) && allows_type && allows_dimension
    }

    pub fn allows_agent(&self, agent_id: &str) -> bool {
        self.agent_ids.is_empty() || self.agent_ids.iter().any(|wanted| wanted == agent_id)
    }
}

fn parse_dimension(word: &str) -> Result<&'static str, String> {
    let dimension = DIMENSIONS.into_iter().find(|dimension| dimension.eq_ignore_ascii_case(word));
    dimension.ok_or_else(|| format!("choose among {}", DIMENSIONS.join(", ")))
}
