//! The conditions for the changes of liveness that need no person. They depend only on a state and its evidence.
//!
//! Each function that finds a fault returns it in words, which become the reason for the transition.

use chrono::TimeDelta;
use crewbus_protocol::{
    Timestamp,
    liveness::{Evidence, Liveness, Trigger, Window},
};

/// An error rate counts only if it is based on this many times `min_samples` decisions.
const ERROR_RATE_SAMPLE_FACTOR: u32 = 4;

pub(super) struct DueTransition {
    pub trigger: Trigger,
    pub reason: String,
}

/// The transition that is due, if one is. Where several conditions hold, the first decides.
pub(super) fn due_transition(state: Liveness, evidence: &Evidence, now: Timestamp) -> Option<DueTransition> {
    match state {
        Liveness::Active => due_while_active(evidence, now),
        Liveness::Degraded => due_while_degraded(evidence, now),
        Liveness::Disabled | Liveness::Retired => None,
    }
}

fn due_while_active(evidence: &Evidence, now: Timestamp) -> Option<DueTransition> {
    if let Some(reason) = low_accuracy(evidence, |required| required) {
        return Some(DueTransition { trigger: Trigger::CalibrationDegradation, reason });
    }
    if let Some(reason) = high_error_rate(evidence, evidence.thresholds.error_rate) {
        return Some(DueTransition { trigger: Trigger::ErrorRateExceeded, reason });
    }
    if let Some(reason) = long_inactivity(evidence, now) {
        return Some(DueTransition { trigger: Trigger::GhostDetection, reason });
    }
    None
}

fn due_while_degraded(evidence: &Evidence, now: Timestamp) -> Option<DueTransition> {
    let thresholds = &evidence.thresholds;
    if has_recovered(evidence, now) {
        let reason = format!("it has been accurate for {} windows", thresholds.recovery_windows);
        return Some(DueTransition { trigger: Trigger::Recovery, reason });
    }
    if let Some(reason) = low_accuracy(evidence, |required| required.min(thresholds.disable_accuracy)) {
        return Some(DueTransition { trigger: Trigger::AutoDisable, reason });
    }
    if let Some(reason) = high_error_rate(evidence, thresholds.disable_error_rate) {
        return Some(DueTransition { trigger: Trigger::AutoDisable, reason });
    }
    let max_days = thresholds.degraded_to_disabled_days;
    if now - evidence.since > TimeDelta::days(max_days.into()) {
        let reason = format!("it has been degraded for over {max_days} days");
        return Some(DueTransition { trigger: Trigger::DegradedTooLong, reason });
    }
    None
}

/// Finds a kind of decision in the agent's calibration profile at which it is not accurate enough.
/// `minimum_for` turns the accuracy that the profile requires into the lowest that is tolerated here.
fn low_accuracy(evidence: &Evidence, minimum_for: impl Fn(f64) -> f64) -> Option<String> {
    for (kind, required) in &evidence.calibration_profile {
        let Some(counts) = evidence.current.kinds.get(kind) else { continue };
        let Some(accuracy) = counts.accuracy() else { continue };
        let marks = counts.marks();
        let minimum = minimum_for(*required);
        if marks >= i64::from(evidence.thresholds.min_samples) && accuracy < minimum {
            let accuracy = format_percent(accuracy);
            let minimum = format_percent(minimum);
            return Some(format!("its accuracy at {kind} is {accuracy} over {marks} marks, below {minimum}"));
        }
    }
    None
}

fn high_error_rate(evidence: &Evidence, maximum: f64) -> Option<String> {
    let total = evidence.current.total();
    let rate = total.error_rate()?;
    let min_decisions = ERROR_RATE_SAMPLE_FACTOR * evidence.thresholds.min_samples;
    if total.decisions < i64::from(min_decisions) || rate <= maximum {
        return None;
    }
    let rate = format_percent(rate);
    let maximum = format_percent(maximum);
    Some(format!("{rate} of its last {} decisions were errors, above {maximum}", total.decisions))
}

fn long_inactivity(evidence: &Evidence, now: Timestamp) -> Option<String> {
    let inactive_for = now - evidence.last_active_at?;
    if inactive_for <= TimeDelta::days(evidence.thresholds.ghost_activity_days.into()) {
        return None;
    }
    Some(format!("it has made no decision for {} days", inactive_for.num_days()))
}

fn has_recovered(evidence: &Evidence, now: Timestamp) -> bool {
    let thresholds = &evidence.thresholds;
    evidence.recovery.len() >= thresholds.recovery_windows as usize
        && evidence.recovery.iter().all(|window| is_good_window(window, evidence))
        && evidence.current.total().error_rate().is_none_or(|rate| rate < thresholds.error_rate)
        && long_inactivity(evidence, now).is_none()
}

/// Whether a window counts towards recovery.
fn is_good_window(window: &Window, evidence: &Evidence) -> bool {
    if window.total().marks() <= 0 {
        return false;
    }
    // The agent must show that it is accurate at each kind in its profile. Avoiding a kind is not enough.
    for kind in evidence.calibration_profile.keys() {
        if window.kinds.get(kind).is_none_or(|counts| counts.marks() <= 0) {
            return false;
        }
    }
    for (kind, counts) in &window.kinds {
        let Some(accuracy) = counts.accuracy() else { continue };
        let meets_profile = evidence.calibration_profile.get(kind).is_none_or(|required| accuracy >= *required);
        if accuracy <= evidence.thresholds.recovery_accuracy || !meets_profile {
            return false;
        }
    }
    true
}

fn format_percent(share: f64) -> String {
    format!("{:.0}%", share * 100.0)
}
