//! Ranks agents by how much they need the Chief's attention.

use crewbus_protocol::status::Snapshot;

/// An agent's condition. The most urgent comes first.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Attention {
    /// It is a guardrail that has stopped watching.
    GuardrailGap,
    /// It has crashed or become unreachable.
    Lost,
    /// It is quarantined, in violation of a policy, or under review.
    Sanctioned,
    /// It is running, but cannot work.
    Failing,
    /// Its health or its governance is unusual in some other way.
    Impaired,
    /// One of its tasks waits for input, or another agent reports a problem with it.
    Flagged,
    Busy,
    Idle,
    Offline,
}

impl Attention {
    pub fn of(agent: &Snapshot) -> Self {
        let lifecycle = agent.lifecycle.as_str();
        let health = agent.health.as_str();
        let governance = agent.governance.as_str();

        if agent.guardrail_gap {
            Self::GuardrailGap
        } else if matches!(lifecycle, "unreachable" | "crashed") && !agent.is_inferred() {
            // An inferred agent is known only from telemetry, which simply stops when a program has nothing to do.
            Self::Lost
        } else if matches!(governance, "quarantined" | "policy-violation" | "under-review") && agent.monitored {
            Self::Sanctioned
        } else if matches!(lifecycle, "offline" | "unreachable") {
            Self::Offline
        } else if matches!(health, "stalled" | "auth-error" | "quota-exhausted" | "unhealthy") {
            Self::Failing
        } else if health != "healthy" || governance != "normal" {
            Self::Impaired
        } else if waits_for_input(agent) || has_bad_peer_report(agent) {
            Self::Flagged
        } else if matches!(lifecycle, "busy" | "at-capacity") {
            Self::Busy
        } else {
            Self::Idle
        }
    }

    /// Whether the agent will not recover by itself.
    pub fn needs_a_person(self) -> bool {
        self <= Self::Failing
    }
}

fn waits_for_input(agent: &Snapshot) -> bool {
    agent.tasks.values().any(|state| matches!(state.as_str(), "input-required" | "auth-required"))
}

fn has_bad_peer_report(agent: &Snapshot) -> bool {
    agent.peer_reports.values().any(|report| report.state != "healthy")
}
