//! The events of the `memory` service, in words: assumptions, recorded decisions and observations.

use crewbus_protocol::memory::Event;

use super::{detail_suffix, first_line};

pub fn describe(event: Event) -> Option<String> {
    use Event::*;

    let sentence = match event {
        AssumptionRecorded { assumption } => {
            format!("recorded the assumption {}: {}", assumption.id, first_line(&assumption.claim))
        }
        AssumptionDocumented { assumption_id, evidence } => {
            format!("found documentation that {assumption_id} holds: {}", first_line(&evidence.text))
        }
        AssumptionVerified { assumption_id, evidence } => {
            format!("verified {assumption_id}: {}", first_line(&evidence.text))
        }
        AssumptionFailed { assumption_id, evidence } => {
            format!("found that {assumption_id} does not hold: {}", first_line(&evidence.text))
        }
        AssumptionStale { assumption_id } => {
            format!("no longer counts {assumption_id} as verified, because its last test is too old")
        }

        // This decision stands for an attempt at a task, which the `delegation` service has events for.
        DecisionRecorded { decision } if decision.task_id.is_some() && decision.summary.is_none() => return None,
        DecisionRecorded { decision } => {
            let detail = decision.error.as_deref().or(decision.summary.as_deref());
            format!("made the {} decision {}{}", decision.kind, decision.id, detail_suffix(detail))
        }
        DecisionMarked { decision, .. } => {
            let verdict = decision.mark?.verdict;
            format!("had its decision {} marked as {verdict}", decision.id)
        }

        ObservationShared { note } => format!("shared an observation about {}: {}", note.about, first_line(&note.text)),
        ObservationForgotten { about, author } => format!("removed {author}'s observation about {about}"),

        AssumptionRestedOn { .. } | FailurePending { .. } | FailureSettled { .. } | CalibrationReported {} => {
            return None;
        }
    };
    Some(sentence)
}
