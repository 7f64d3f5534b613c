//! Carries out a change of liveness. This is the only way in which one happens.

use crewbus_protocol::{
    Code, Name, Refusal,
    escalation::{Action, Choice, EscalationType, Situation},
    liveness::{Evidence, Liveness, Transition, Trigger},
    registry::Event,
    service_message::AgentChange,
};
use crewbus_replica::Context;

use crate::state::{RegisteredAgent, Registry};

/// Refuses a trigger that cannot occur in the agent's state, and one that needs a person if the caller is a service.
pub(super) fn change_liveness(
    agent: &RegisteredAgent,
    trigger: Trigger,
    reason: String,
    evidence: Option<Evidence>,
    cx: &mut Context<Registry>,
) -> Result<(), Refusal> {
    if trigger.requires_person() && cx.caller.credential().is_service() {
        return Err(Code::Forbidden.because("only a person may do that, and never a service"));
    }
    let name = &agent.name;
    let from_state = agent.liveness();
    let Some(to_state) = trigger.next_state(from_state) else { return Err(impossible_transition(name, from_state)) };

    let retire_reason = match trigger {
        Trigger::Retirement => Some(reason.clone()),
        Trigger::RegistryDeletion => Some(trigger.to_string()),
        _ => None,
    };
    let transition = Transition {
        from_state,
        to_state,
        trigger,
        timestamp: cx.now.wall,
        autonomy: agent.autonomy_in(to_state),
        disable_reason: (to_state == Liveness::Disabled).then(|| reason.clone()),
        re_enable_reason: (trigger == Trigger::ReEnabled).then(|| reason.clone()),
        retire_reason,
        reviewer: trigger.requires_person().then(|| cx.caller.credential().clone()),
        reason,
        evidence: evidence.map(Box::new),
    };

    notify_of_transition(agent, &transition, cx);
    cx.announce(name, AgentChange::LivenessChanged(to_state));
    cx.record_for(name, Event::AgentLiveness { name: name.clone(), transition });
    Ok(())
}

/// Only `enable` can ask for a transition that is impossible.
fn impossible_transition(name: &Name, state: Liveness) -> Refusal {
    let explanation = match state {
        Liveness::Retired => "that is permanent",
        Liveness::Degraded => "it recovers through good marks on its decisions; only a disabled agent can be enabled",
        Liveness::Active | Liveness::Disabled => "only a disabled agent can be enabled",
    };
    Code::Forbidden.because(format!("{name} is {state}, and {explanation}")).with_detail("liveness", state)
}

/// An agent's alarm has its name as the topic, and is open for as long as the agent is disabled.
fn notify_of_transition(agent: &RegisteredAgent, transition: &Transition, cx: &mut Context<Registry>) {
    let name = &agent.name;
    let Transition { from_state, to_state, reason, autonomy, .. } = transition;
    if *to_state == Liveness::Degraded {
        let notice = format!("{name} is degraded, because {reason}. Its autonomy is {autonomy} until it recovers.");
        cx.send_notice(name, &notice);
        cx.send_notice(&Name::chief(), &notice);
    } else if *to_state == Liveness::Disabled {
        raise_disabled_alarm(agent, reason, cx);
    } else if *from_state == Liveness::Disabled {
        cx.clear_alarm(name.as_str());
    }
}

fn raise_disabled_alarm(agent: &RegisteredAgent, reason: &str, cx: &mut Context<Registry>) {
    let name = &agent.name;
    let has_evals = agent.definition().is_some_and(|definition| definition.eval_suite.is_some());
    let caveat = if has_evals {
        "Its evals must pass first; `crewbus agent enable NAME` runs them and enables it"
    } else {
        "If the cause remains, it will be disabled again"
    };
    let situation = Situation {
        summary: format!("{name} is disabled, because {reason}."),
        impact: "It gets no task, lease or tool, and its schedule is suspended.".to_owned(),
        ..Situation::default()
    };
    let options = vec![
        Choice::new("enable", "Make it active again", caveat).with_actions([Action::Enable { name: name.clone() }]),
        Choice::new("retire", "Retire it", "Its name can never be used again")
            .with_actions([Action::Retire { name: name.clone() }]),
        Choice::new("leave", "Leave it disabled", "`crewbus agent enable NAME` ends that"),
    ];
    cx.raise_alarm(name.as_str(), EscalationType::RepeatedFailure, situation, options);
}
