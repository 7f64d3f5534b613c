//! Charges the time that agents spend on attempts at tasks.
//!
//! The time is charged when an attempt ends, and also at intervals while it runs, so that a budget can stop it.

use std::time::Duration;

use crewbus_protocol::{
    Fence, Label, Name, TaskId,
    usage::{Channel, Charge, Event, Totals, Unit, UsageLabels},
};
use crewbus_replica::{Context, Deadline};

use crate::state::{RunningAttempt, Usage};

const MIN_CHARGE_INTERVAL: Duration = Duration::from_millis(200);
const MAX_CHARGE_INTERVAL: Duration = Duration::from_secs(60);
/// The smallest budget of time is divided into this many intervals. It can be overshot by one of them.
const INTERVALS_PER_BUDGET: u32 = 50;

impl Usage {
    /// How long to wait before the running attempts are charged again.
    pub(crate) fn charge_interval(&self) -> Deadline {
        let time_budgets = self.budgets.values().filter(|budget| budget.unit == Unit::Milliseconds);
        let smallest_limit = time_budgets.map(|budget| Duration::from_millis(budget.limit as u64)).min();
        let interval = smallest_limit.map_or(MAX_CHARGE_INTERVAL, |limit| limit / INTERVALS_PER_BUDGET);
        Deadline::After(interval.clamp(MIN_CHARGE_INTERVAL, MAX_CHARGE_INTERVAL))
    }

    pub(crate) fn charge_running_attempts(&self, cx: &mut Context<Self>) {
        for (task_id, attempt) in &self.running {
            self.update_clock(task_id, Some(&attempt.agent), attempt.fence, cx);
        }
    }

    /// Charges the task's time so far, and records who works on it from now on, if anyone does.
    pub(crate) fn update_clock(
        &self,
        task_id: &TaskId,
        next_agent: Option<&Name>,
        fence: Option<Fence>,
        cx: &mut Context<Self>,
    ) {
        let attempt = self.running.get(task_id);
        if let Some(attempt) = attempt {
            charge_attempt(task_id, attempt, cx);
        }

        let previous_agent = attempt.map(|attempt| &attempt.agent);
        if let Some(agent) = next_agent.or(previous_agent) {
            let event = Event::ClockSet { task_id: task_id.clone(), agent: next_agent.cloned(), fence };
            cx.record_private(agent, Vec::new(), event);
        }
    }
}

fn charge_attempt(task_id: &TaskId, attempt: &RunningAttempt, cx: &mut Context<Usage>) {
    let agent = &attempt.agent;
    let elapsed = (cx.now.wall - attempt.charged_until).to_std().unwrap_or_default();
    // A gap of over two intervals was an outage or the machine's sleep, and the rest of it is not charged.
    let charged = elapsed.min(2 * MAX_CHARGE_INTERVAL);

    let labels = UsageLabels {
        day: cx.now.wall.date_naive(),
        kind: Some(Label::task()),
        // The attempt may call any model, or none.
        model: None,
        task_id: Some(task_id.clone()),
        fence: attempt.fence,
    };
    let totals = Totals { running_ms: charged.as_millis() as u64, ..Totals::default() };
    let event = Event::UsageCounted {
        agent: agent.clone(),
        channel: Channel::Bus,
        reached: None,
        reports: Vec::new(),
        charges: vec![Charge { labels, totals, unpriced: None }],
        refunds: Vec::new(),
    };
    cx.record_private(agent, Vec::new(), event);
}
