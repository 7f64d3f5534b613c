//! Gathers the evidence on which an agent's liveness is judged: its decisions, their marks and its last activity.

use std::collections::BTreeMap;

use chrono::{Days, NaiveDate};
use crewbus_protocol::{
    Name, Role, Timestamp,
    liveness::{Calibration, Evidence, Liveness, Window},
};
use crewbus_replica::Crew;

use crate::state::RegisteredAgent;

/// Whether the name's roles are those of an agent that makes recorded decisions. A judge, an observer and an adapter
/// make none. A name that has no role yet is taken to be an agent.
pub(crate) fn makes_decisions(name: &Name, crew: &Crew) -> bool {
    crew.has_role(name, Role::Agent) || !crew.has_any_role(name)
}

/// Whether inactivity counts against the agent.
pub(crate) fn is_expected_to_be_active(agent: &RegisteredAgent, crew: &Crew) -> bool {
    if !makes_decisions(&agent.name, crew) {
        return false;
    }
    if let Some(definition) = agent.definition() {
        return !definition.interactive;
    }
    // An agent with no definition that runs and has never recorded a decision was never asked to. If it were degraded,
    // it would have no way to recover.
    let runs_without_deciding = crew.has_ever_run(&agent.name) && agent.calibration.last_decision_at.is_none();
    !agent.is_session && !runs_without_deciding
}

pub(crate) fn gather_evidence(agent: &RegisteredAgent, crew: &Crew, now: Timestamp) -> Evidence {
    let thresholds = crew.thresholds();
    let window_days = thresholds.calibration_window_days;
    let today = now.date_naive();
    let since = agent.last_transition.as_ref().map_or(agent.added_at, |transition| transition.timestamp);

    let mut recovery = Vec::new();
    if agent.liveness() == Liveness::Degraded {
        for windows_back in 0..thresholds.recovery_windows {
            let last_day = today - Days::new(u64::from(window_days * windows_back));
            recovery.push(sum_window(&agent.calibration, last_day, window_days, Some(since.date_naive())));
        }
    }

    let last_active_at = match agent.calibration.last_decision_at {
        Some(last_decision_at) => last_decision_at.max(agent.seen_at),
        None => agent.seen_at,
    };
    let calibration_profile = agent.definition().map(|definition| definition.calibration_profile.clone());
    Evidence {
        since,
        last_active_at: is_expected_to_be_active(agent, crew).then_some(last_active_at),
        calibration_profile: calibration_profile.unwrap_or_default(),
        current: sum_window(&agent.calibration, today, window_days, None),
        recovery,
        thresholds,
    }
}

/// Adds up the counts of the `days` days that end on `last_day`. With `only_after`, that day and all earlier ones are
/// left out.
fn sum_window(calibration: &Calibration, last_day: NaiveDate, days: u32, only_after: Option<NaiveDate>) -> Window {
    let first_day = last_day - Days::new(u64::from(days - 1));
    let mut window = Window { from: first_day, to: last_day, kinds: BTreeMap::new() };
    for (day, counts_by_kind) in calibration.days.range(first_day..=last_day) {
        if only_after.is_some_and(|cutoff| *day <= cutoff) {
            continue;
        }
        for (kind, counts) in counts_by_kind {
            *window.kinds.entry(kind.clone()).or_default() += counts;
        }
    }
    window
}
