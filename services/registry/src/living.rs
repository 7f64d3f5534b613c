//! Carrying out transitions of liveness.

use chrono::TimeDelta;
use crewbus_protocol::{
    Code, Name, Refusal,
    escalation::{Action, Choice, EscalationType, Situation},
    liveness::{Evidence, Liveness, Thresholds, Transition, Trigger},
    registry::{Enable, Event, Retire, ThresholdsReply},
    service_message::AgentChange,
};
use crewbus_replica::{Deadline, Reply};

use crate::{
    Cx, Decided, Registry, Timer,
    agents::{Entry, reply},
    monitor,
};

pub(crate) const SWEEP: TimeDelta = TimeDelta::minutes(10);

fn ask_chief(name: &Name, reason: &str, cx: Cx) {
    let situation = Situation {
        summary: format!("{name} is disabled, because {reason}."),
        impact: "It gets no task, lease or tool, and its schedule is suspended.".to_owned(),
        ..Situation::default()
    };
    let options = vec![
        Choice::new("enable", "Make it active again", "If the cause remains, it will be disabled again")
            .with_actions([Action::Enable { name: name.clone() }]),
        Choice::new("retire", "Retire it", "Its name can never be used again")
            .with_actions([Action::Retire { name: name.clone() }]),
        Choice::new("leave", "Leave it disabled", "`crewbus agent enable NAME` ends that"),
    ];
    cx.raise_alarm(name.as_str(), EscalationType::RepeatedFailure, situation, options);
}

/// The only way in which an agent's liveness changes.
fn shift(entry: &Entry, trigger: Trigger, reason: String, evidence: Option<Evidence>, cx: Cx) -> Result<(), Refusal> {
    let (name, from_state) = (&entry.name, entry.liveness());
    if trigger.requires_person() && cx.caller.credential().is_service() {
        return Err(Code::Forbidden.because("that takes a person, and no service may do it"));
    }
    let Some(to_state) = trigger.next_state(from_state) else {
        let cure = match from_state {
            Liveness::Retired => "nothing changes that",
            Liveness::Degraded => "it recovers by the marks on its decisions; only a disabled agent is enabled",
            _ => "only a disabled agent is enabled",
        };
        return Err(Code::Forbidden
            .because(format!("{name} is {from_state}, and {cure}"))
            .with_detail("liveness", from_state));
    };
    let autonomy = entry.grant().effective_in(to_state);
    match to_state {
        Liveness::Degraded => {
            let news = format!("{name} is degraded, because {reason}. Its autonomy is {autonomy} until it recovers.");
            [name, &Name::chief()].into_iter().for_each(|to| cx.send_notice(to, &news));
        }
        Liveness::Disabled => ask_chief(name, &reason, cx),
        _ if from_state == Liveness::Disabled => cx.clear_alarm(name.as_str()),
        _ => {}
    }
    let transition = Transition {
        from_state,
        to_state,
        trigger,
        timestamp: cx.now.wall,
        autonomy,
        disable_reason: (to_state == Liveness::Disabled).then(|| reason.clone()),
        re_enable_reason: (trigger == Trigger::ReEnabled).then(|| reason.clone()),
        retire_reason: match trigger {
            Trigger::RegistryDeletion => Some(trigger.to_string()),
            _ => (to_state == Liveness::Retired).then(|| reason.clone()),
        },
        reviewer: trigger.requires_person().then(|| cx.caller.credential().clone()),
        reason,
        evidence: evidence.map(Box::new),
    };
    cx.announce(name, AgentChange::LivenessChanged(to_state));
    cx.record_for(name, Event::AgentLiveness { name: name.clone(), transition });
    Ok(())
}

/// Starts an agent's silence afresh, at most twice a day. Says whether it did.
pub(crate) fn excuse(entry: &Entry, cx: Cx) -> bool {
    let is_news = entry.is_watched(cx.crew) && cx.now.wall - entry.seen_at > TimeDelta::hours(12);
    if is_news {
        cx.record_private(&entry.name, Vec::new(), Event::AgentSeen { name: entry.name.clone() });
    }
    is_news
}

pub(crate) fn tune(thresholds: Thresholds, cx: Cx) -> Decided {
    let own = thresholds;
    let rules = [
        (own.disable_error_rate < own.error_rate, "disable_error_rate", "it must be at least error_rate"),
        (own.recovery_accuracy >= 1.0, "recovery_accuracy", "no accuracy exceeds 1, so nobody could recover"),
        (own.error_rate <= 0.0, "error_rate", "no error rate is below 0, so nobody could recover"),
        (
            own.recovery_windows * own.calibration_window_days > own.degraded_to_disabled_days,
            "recovery_windows",
            "these windows last longer than degraded_to_disabled_days, so nobody could recover",
        ),
    ];
    if let Some((_, field, problem)) = rules.into_iter().find(|(is_broken, ..)| *is_broken) {
        return Err(Refusal::invalid(field, problem));
    }
    cx.announce(&Name::crew(), AgentChange::ThresholdsChanged(thresholds));
    cx.record(Event::ThresholdsSet { thresholds });
    Reply::success(&ThresholdsReply { thresholds }).into()
}

impl Registry {
    pub(crate) fn review(&self, entry: &Entry, cx: Cx) {
        // An agent with no file keeps what it could do for as long as it runs, with work or without.
        let has_excuse =
            cx.crew.is_barred_from_new_work(&entry.name) || entry.revision.is_none() && cx.crew.is_running(&entry.name);
        if !entry.liveness().may_work() || has_excuse && excuse(entry, cx) {
            return;
        }
        let evidence = monitor::gather(entry, cx.crew, cx.now.wall);
        if let Some((trigger, reason)) = monitor::judge(entry.liveness(), &evidence, cx.now.wall) {
            shift(entry, trigger, reason, Some(evidence), cx).expect("the monitor keeps to the table");
        }
    }

    pub(crate) fn sweep(&self, cx: Cx) {
        self.agents.values().for_each(|entry| self.review(entry, cx));
        let next = Deadline::At(cx.now.wall + SWEEP);
        cx.effects().start_timer(Timer::Sweep, next);
    }

    pub(crate) fn enable(&self, Enable { name, reason }: &Enable, cx: Cx) -> Decided {
        let entry = self.find(name, &cx)?;
        if entry.liveness() != Liveness::Active {
            entry.definition().map_or(Ok(()), |definition| definition.check(cx.now.wall))?;
            shift(entry, Trigger::ReEnabled, given(reason), None, cx)?;
        }
        reply(name, &cx)
    }

    pub(crate) fn retire(&self, Retire { name, reason, deleted }: &Retire, cx: Cx) -> Decided {
        let entry = self.find(name, &cx)?;
        if entry.liveness() != Liveness::Retired {
            shift(
                entry,
                if *deleted { Trigger::RegistryDeletion } else { Trigger::Retirement },
                given(reason),
                None,
                cx,
            )?;
        }
        reply(name, &cx)
    }
}

fn given(reason: &Option<String>) -> String {
    reason.clone().unwrap_or_else(|| "the Chief gave no reason".to_owned())
}
