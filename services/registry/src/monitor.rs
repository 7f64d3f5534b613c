//! The guards of the transitions that need no person. They see only a state and its evidence.

use chrono::{Days, NaiveDate, TimeDelta};
use crewbus_protocol::{
    Label, Timestamp,
    liveness::{Calibration, DecisionCounts, Evidence, Liveness, Trigger, Window},
};
use crewbus_replica::Crew;

use crate::agents::Entry;

/// The `nth` window back from today, leaving out the days up to `after`.
fn window(calibration: &Calibration, today: NaiveDate, days: u32, nth: u32, after: Option<NaiveDate>) -> Window {
    let to = today - Days::new((days * nth).into());
    let mut window = Window { from: to - Days::new((days - 1).into()), to, kinds: Default::default() };
    for (_, kinds) in calibration.days.range(window.from..=to).filter(|(day, _)| Some(**day) > after) {
        kinds.iter().for_each(|(kind, counts)| *window.kinds.entry(kind.clone()).or_default() += counts);
    }
    window
}

pub(crate) fn gather(entry: &Entry, crew: &Crew, now: Timestamp) -> Evidence {
    let (thresholds, since) =
        (crew.thresholds(), entry.transition.as_ref().map_or(entry.added_at, |last| last.timestamp));
    let window =
        |nth, after| window(&entry.calibration, now.date_naive(), thresholds.calibration_window_days, nth, after);
    let windows = if entry.liveness() == Liveness::Degraded { thresholds.recovery_windows } else { 0 };
    let last_active_at = entry.calibration.last_decision_at.map_or(entry.seen_at, |last| last.max(entry.seen_at));
    Evidence {
        since,
        last_active_at: entry.is_watched(crew).then_some(last_active_at),
        calibration_profile: entry.definition().map(|own| own.calibration_profile.clone()).unwrap_or_default(),
        current: window(0, None),
        recovery: (0..windows).map(|nth| window(nth, Some(since.date_naive()))).collect(),
        thresholds,
    }
}

fn percent(share: f64) -> String {
    format!("{:.0}%", share * 100.0)
}

/// A kind of its profile whose accuracy is below what `floor` makes of the profile's.
fn inaccurate(evidence: &Evidence, floor: impl Fn(f64) -> f64) -> Option<String> {
    evidence.calibration_profile.iter().find_map(|(kind, wanted)| {
        let counts = evidence
            .current
            .kinds
            .get(kind)
            .filter(|counts| counts.marks() >= evidence.thresholds.min_samples.into())?;
        let accuracy = counts.accuracy().filter(|accuracy| *accuracy < floor(*wanted))?;
        Some(format!(
            "its accuracy at {kind} is {} over {} marks, below {}",
            percent(accuracy),
            counts.marks(),
            percent(floor(*wanted))
        ))
    })
}

fn erring(evidence: &Evidence, ceiling: f64) -> Option<String> {
    let total = Some(evidence.current.total())
        .filter(|total| total.decisions >= (4 * evidence.thresholds.min_samples).into())?;
    let rate = total.error_rate().filter(|rate| *rate > ceiling)?;
    Some(format!("{} of its last {} decisions were errors, above {}", percent(rate), total.decisions, percent(ceiling)))
}

fn silent(evidence: &Evidence, now: Timestamp) -> Option<String> {
    let silence = now - evidence.last_active_at?;
    let is_ghost = silence > TimeDelta::days(evidence.thresholds.ghost_activity_days.into());
    is_ghost.then(|| format!("it has made no decision for {} days", silence.num_days()))
}

fn has_recovered(evidence: &Evidence, now: Timestamp) -> bool {
    let Evidence { recovery, thresholds, calibration_profile, current, .. } = evidence;
    let is_accurate = |(kind, counts): (&Label, &DecisionCounts)| {
        let is_enough =
            |accuracy| accuracy > thresholds.recovery_accuracy && calibration_profile.get(kind) <= Some(&accuracy);
        counts.accuracy().is_none_or(is_enough)
    };
    // A kind that degraded it must be shown to be mended, and not just left alone.
    let is_marked = |window: &Window, kind| window.kinds.get(kind).is_some_and(|counts| counts.marks() > 0);
    let is_good = |window: &Window| {
        window.total().marks() > 0
            && calibration_profile.keys().all(|kind| is_marked(window, kind))
            && window.kinds.iter().all(is_accurate)
    };
    recovery.len() >= thresholds.recovery_windows as usize
        && recovery.iter().all(is_good)
        && current.total().error_rate().is_none_or(|rate| rate < thresholds.error_rate)
        && silent(evidence, now).is_none()
}

/// The transition that is due, and why.
pub(crate) fn judge(state: Liveness, evidence: &Evidence, now: Timestamp) -> Option<(Trigger, String)> {
    let limits = evidence.thresholds;
    let guards = match state {
        Liveness::Active => [
            (Trigger::CalibrationDegradation, inaccurate(evidence, |wanted| wanted)),
            (Trigger::ErrorRateExceeded, erring(evidence, limits.error_rate)),
            (Trigger::GhostDetection, silent(evidence, now)),
        ],
        Liveness::Degraded => {
            let (days, windows) = (limits.degraded_to_disabled_days, limits.recovery_windows);
            let is_overdue = now - evidence.since > TimeDelta::days(days.into());
            let is_hopeless = inaccurate(evidence, |wanted| wanted.min(limits.disable_accuracy));
            [
                (
                    Trigger::Recovery,
                    has_recovered(evidence, now).then(|| format!("it has been accurate for {windows} windows")),
                ),
                (Trigger::AutoDisable, is_hopeless.or_else(|| erring(evidence, limits.disable_error_rate))),
                (Trigger::DegradedTooLong, is_overdue.then(|| format!("it has been degraded for over {days} days"))),
            ]
        }
        Liveness::Disabled | Liveness::Retired => return None,
    };
    guards.into_iter().find_map(|(trigger, reason)| Some((trigger, reason?)))
}
