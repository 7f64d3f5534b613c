//! Makes offers: the questions that ask the Chief to ship a stack's tasks. A stack has one at a time.

use std::collections::BTreeSet;

use crewbus_protocol::{
    Code, Name, Refusal, ServiceName, StackId, TaskId,
    definition::Permission,
    delegation::{Event, MakeOffer, Offer},
    escalation::{Action, Choice, EscalationToChiefAgentic, EscalationType, Situation},
    pluralize,
    service_message::Caller,
    shorten,
    task::{ShippingState, Task},
    truncate_to_json_bytes,
    verification::TestEvidence,
};

use crate::{
    Context, Decided,
    query::stack_reply,
    state::{Stack, Tasks},
};

const MAX_LISTED_TASKS: usize = 5;
const MAX_REASON_CHARS: usize = 300;
const MAX_TITLE_CHARS: usize = 100;
const MAX_PROBLEM_BYTES: usize = 4_000;

pub(super) fn offer_topic(number: u64) -> String {
    format!("offer {number}")
}

impl Tasks {
    pub(crate) fn make_offer(&self, request: &MakeOffer, cx: &mut Context) -> Decided {
        cx.require_permission(Permission::OpenPullRequests, "ask for work to be shipped")?;
        let id = &request.stack;
        let stack = self.require_stack(id)?;
        require_no_approval(id, stack)?;
        let Some(new_offer) = self.offer_of(stack, &request.except, cx) else { return stack_reply(id) };

        let is_same = |current: &&Offer| stack.tasks_of(current).into_iter().map(|task| &task.id).eq(&new_offer.tasks);
        let current = stack.live_offer().map(|current| &current.offer).filter(is_same);
        let offer =
            Offer { is_requested: true, left_out: new_offer.left_out.clone(), ..current.cloned().unwrap_or(new_offer) };
        if current != Some(&offer) {
            cx.record(Event::OfferMade { stack: id.clone(), offer: offer.clone() });
        }
        if request.again || !self.raised_alarms.contains(&offer.topic) {
            self.ask_to_ship(id, stack, &offer, &cx.caller_name().clone(), cx);
        }
        stack_reply(id)
    }

    /// A new offer of the stack's unshipped tasks, other than `except` and those that need one of them. It has not been
    /// recorded yet. There is none if no task is left.
    pub(crate) fn offer_of(&self, stack: &Stack, except: &[TaskId], cx: &Context) -> Option<Offer> {
        let needs_by_task = stack.needs_by_task();
        let mut excluded = BTreeSet::from_iter(except);
        let mut tasks = Vec::new();
        let mut left_out = Vec::new();
        for task in stack.tasks_in(ShippingState::Unshipped) {
            let id = &task.id;
            if excluded.contains(id) || needs_by_task[id].iter().any(|needed| excluded.contains(needed)) {
                excluded.insert(id);
                left_out.push(id.clone());
            } else {
                tasks.push(id.clone());
            }
        }
        if tasks.is_empty() {
            return None;
        }
        // One scan may make an offer for each of several stacks.
        let is_offer = |event: &&Event| matches!(event, Event::OfferMade { .. });
        let number = self.last_offer + 1 + cx.recorded_events().filter(is_offer).count() as u64;
        Some(Offer {
            number,
            commit: stack.head.clone()?,
            tasks,
            left_out,
            is_requested: false,
            problem: None,
            topic: offer_topic(number),
            old_commits: Vec::new(),
        })
    }

    /// Uses up the stack's approval, if it has one, and asks about the same tasks again with the reason.
    pub(crate) fn fail_approved_offer(&self, id: &StackId, problem: &str, cx: &mut Context) {
        let Some(stack) = self.stack(id) else { return };
        let Some(failed) = stack.approved_offer() else { return };
        let problem = Some(truncate_to_json_bytes(problem, MAX_PROBLEM_BYTES));
        cx.record(Event::OfferEnded { stack: id.clone(), number: failed.number, problem: problem.clone() });

        let tasks: Vec<_> = stack.tasks_of(failed).into_iter().map(|task| task.id.clone()).collect();
        if let Some(new_offer) = self.offer_of(stack, &failed.left_out, cx).filter(|_| !tasks.is_empty()) {
            let offer = Offer { tasks, is_requested: true, problem, ..new_offer };
            cx.record(Event::OfferMade { stack: id.clone(), offer: offer.clone() });
            self.ask_to_ship(id, stack, &offer, &ServiceName::Delegation.sender_name(), cx);
        }
    }

    /// Raises the offer's escalation. It is an alarm, so it is withdrawn once the offer is no longer open.
    pub(crate) fn ask_to_ship(&self, id: &StackId, stack: &Stack, offer: &Offer, asker: &Name, cx: &mut Context) {
        let target = self.target_of_stack(id);
        let tasks = stack.tasks_of(offer);
        let mut count = pluralize(tasks.len(), "verified task");
        if !offer.left_out.is_empty() {
            count += &format!(", leaving out {}", offer.left_out.len());
        }
        let handed_over = stack.tasks_in(ShippingState::HandedOver).count();
        if handed_over > 0 {
            count += &format!(", together with {handed_over} that you approved before and that your branch lacks");
        }
        let summary = match &offer.problem {
            Some(problem) => {
                let first_lines: Vec<&str> = problem.lines().map(str::trim).take(2).collect();
                let reason = shorten(&first_lines.join(" "), MAX_REASON_CHARS);
                format!("Your last approval shipped nothing ({reason}). Ship {count}?")
            }
            None => format!("Ship {count}?"),
        };
        let root_cause =
            offer.problem.clone().filter(|problem| problem.lines().count() > 2 || problem.len() > MAX_REASON_CHARS);
        let situation =
            Situation { summary, impact: describe_contents(&tasks, stack), root_cause, ..Situation::default() };

        let approve = Action::Merge {
            repository: id.repository.clone(),
            commit: offer.commit.clone(),
            base: Some(id.base.clone()),
            offer: Some(offer.number),
        };
        let merge = format!("Put the work on {}, or run your ship command", id.base);
        let options = vec![
            Choice::new("merge", merge, "It is yours from then on").with_actions([approve]),
            Choice::new("hold", "Leave it on the crew's branch", "`crewbus ship` asks again"),
        ];

        let escalation_id = cx.new_id(&format!("{} {asker} {}", offer.topic, cx.request_key));
        let kind = EscalationType::ShippabilityAssessment;
        let question =
            EscalationToChiefAgentic::new(escalation_id, cx.now.wall, asker.clone(), kind, situation, options);
        let question = EscalationToChiefAgentic { topic: Some(offer.topic.clone()), target: Some(target), ..question };
        cx.forward(Caller::new(asker.clone()), &question);
        cx.record_private(asker, Vec::new(), Event::AlarmRaised { topic: offer.topic.clone() });
    }
}

pub(super) fn require_no_approval(id: &StackId, stack: &Stack) -> Result<(), Refusal> {
    if stack.approved_offer().is_none() {
        return Ok(());
    }
    Err(Code::AlreadyDecided.because(format!("an offer for {} is being shipped; wait for that", id.base)))
}

fn describe_contents(tasks: &[&Task], stack: &Stack) -> String {
    let mut text = format!("It holds {}. `crewbus ship` shows each change.", list_tasks(tasks));
    let changes_expectations = |task: &&Task| task.tests.as_ref().is_some_and(TestEvidence::changes_expectations);
    let changing_tests: Vec<&Task> = tasks.iter().copied().filter(changes_expectations).collect();
    if !changing_tests.is_empty() {
        text += &format!(" Existing tests are changed by {}.", list_tasks(&changing_tests));
    }
    let handed_over: Vec<&Task> = stack.tasks_in(ShippingState::HandedOver).collect();
    if !handed_over.is_empty() {
        text += &format!(
            " It is built on {}, which you have approved before. That goes with it, unless it has landed by then.",
            list_tasks(&handed_over)
        );
    }
    text
}

/// Names the first few tasks, and counts the rest.
pub(crate) fn list_tasks(tasks: &[&Task]) -> String {
    let describe = |task: &&Task| format!("{} ({})", task.id, shorten(&task.title, MAX_TITLE_CHARS));
    let mut items: Vec<String> = tasks.iter().take(MAX_LISTED_TASKS).map(describe).collect();
    if tasks.len() > MAX_LISTED_TASKS {
        items.push(format!("and {} more", tasks.len() - MAX_LISTED_TASKS));
    }
    items.join(", ")
}
