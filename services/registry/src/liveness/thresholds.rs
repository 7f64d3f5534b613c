//! The workspace's thresholds. They are announced like a change to an agent, so every service has a copy.

use crewbus_protocol::{
    Name, Refusal,
    liveness::Thresholds,
    registry::{Event, ThresholdsReply},
    service_message::AgentChange,
};
use crewbus_replica::{Context, Outcome, Reply};

use crate::state::Registry;

pub(crate) fn set_thresholds(thresholds: Thresholds, cx: &mut Context<Registry>) -> Result<Outcome<Registry>, Refusal> {
    require_consistent(&thresholds)?;
    cx.announce(&Name::crew(), AgentChange::ThresholdsChanged(thresholds));
    cx.record(Event::ThresholdsSet { thresholds });
    Reply::success(&ThresholdsReply { thresholds }).into()
}

pub(crate) fn show_thresholds(cx: &Context<Registry>) -> Result<Outcome<Registry>, Refusal> {
    Reply::success(&ThresholdsReply { thresholds: cx.crew.thresholds() }).into()
}

/// The schema has checked each value's range. This refuses values that contradict each other or rule out recovery.
fn require_consistent(thresholds: &Thresholds) -> Result<(), Refusal> {
    if thresholds.disable_error_rate < thresholds.error_rate {
        return Err(Refusal::invalid("disable_error_rate", "it must be at least error_rate"));
    }
    if thresholds.recovery_accuracy >= 1.0 {
        return Err(Refusal::invalid("recovery_accuracy", "no accuracy exceeds 1, so nobody could recover"));
    }
    if thresholds.error_rate <= 0.0 {
        return Err(Refusal::invalid("error_rate", "no error rate is below 0, so nobody could recover"));
    }
    let recovery_days = thresholds.recovery_windows * thresholds.calibration_window_days;
    if recovery_days > thresholds.degraded_to_disabled_days {
        let message = "these windows last longer than degraded_to_disabled_days, so nobody could recover";
        return Err(Refusal::invalid("recovery_windows", message));
    }
    Ok(())
}
