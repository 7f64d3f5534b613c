//! How far an agent is trusted, which follows from the latest marks on its decisions.

use crewbus_protocol::{
    Label, Name, Role,
    decision::{Confidence, Trust, TrustLevel},
    liveness::Liveness,
};
use crewbus_replica::{Crew, Reply};

use crate::{
    Context, Decided,
    state::{Memory, RecentMarks},
};

impl Memory {
    pub(crate) fn show_trust(&self, agent: &Name, cx: &Context) -> Decided {
        cx.crew.require_known(agent)?;
        let mut trust = Trust { agent_id: agent.clone(), kinds: Default::default() };
        if let Some(marks_by_kind) = self.decisions.recent_marks.get(agent) {
            for kind in marks_by_kind.keys() {
                trust.kinds.insert(kind.clone(), self.confidence(agent, kind, cx.crew));
            }
        }
        Reply::success(&trust).into()
    }

    /// How reliable the agent has been for one kind of decision.
    pub(crate) fn confidence(&self, agent: &Name, kind: &Label, crew: &Crew) -> Confidence {
        let marks = self.decisions.recent_marks.get(agent).and_then(|marks_by_kind| marks_by_kind.get(kind));
        let accepted_share = marks.and_then(RecentMarks::accepted_share);
        Confidence {
            confidence: accepted_share,
            samples: marks.map_or(0, RecentMarks::count),
            standing: self.trust_level(agent, accepted_share, crew),
        }
    }

    /// An agent with no marks is unproven, which makes it advisory.
    fn trust_level(&self, agent: &Name, accepted_share: Option<f64>, crew: &Crew) -> TrustLevel {
        if crew.has_role(agent, Role::Chief) {
            return TrustLevel::Authoritative;
        }
        if self.is_distrusted(agent, crew) || crew.liveness(agent) != Liveness::Active || crew.is_quarantined(agent) {
            return TrustLevel::Quarantined;
        }
        match accepted_share {
            Some(share) if share >= crew.thresholds().trust => TrustLevel::Authoritative,
            _ => TrustLevel::Advisory,
        }
    }

    /// Whether the agent has enough marks in all, and is below the threshold for every kind that has any.
    fn is_distrusted(&self, agent: &Name, crew: &Crew) -> bool {
        let Some(marks_by_kind) = self.decisions.recent_marks.get(agent) else { return false };
        let thresholds = crew.thresholds();
        let mark_count: usize = marks_by_kind.values().map(RecentMarks::count).sum();
        let mut shares = marks_by_kind.values().filter_map(RecentMarks::accepted_share);
        mark_count >= thresholds.min_samples as usize && shares.all(|share| share < thresholds.trust)
    }
}
