//! The `usage` service: adds up tokens, money and running time, and enforces budgets on them.
//!
//! Invariants: a model call that several channels report during one run is counted once. A token with no price is shown
//! as unpriced, and never as free.
//!
//! A budget is not a hard limit. Agents call their model providers directly, so the bus can stop work only after the
//! usage has been reported, and any calls that were not yet reported go beyond the budget.
//!
//! Single calls are not kept, only totals by day, so a query's cost does not grow with the number of calls. A record is
//! given its cost when it arrives, so a later price changes no past total.
//!
//! To read the code, start with `state`, then `count` and `enforce`.

mod apply;
mod attempts;
mod budget;
mod channels;
mod count;
mod enforce;
mod prices;
mod query;
mod rows;
mod running_time;
mod set_budgets;
mod set_prices;
mod state;
mod task_costs;
#[cfg(test)]
mod tests;
mod timer;

use crewbus_protocol::{
    Refusal, ServiceName, Timestamp,
    service_message::{AgentChange, AgentUpdate, ServiceMessage},
    usage::{Event, Request},
};
use crewbus_replica::{Cause, Context, Deadline, Effects, Migration, Outcome, Service, StatefulService};

pub use crate::state::Usage;
use crate::timer::{AT_ONCE, Timer};

/// The service in the form that a host runs. This is where its replica is compiled.
pub fn service() -> StatefulService {
    StatefulService::of::<Usage>()
}

impl Service for Usage {
    const NAME: ServiceName = ServiceName::Usage;
    const FOLLOWS: &'static [ServiceName] = &[ServiceName::Access, ServiceName::Registry, ServiceName::Status];
    const ARCHIVES: bool = true;
    const MIGRATIONS: &'static [Migration] = state::MIGRATIONS;

    type Request = Request;
    type Event = Event;
    type Timer = Timer;
    type LeaderMemory = task_costs::RecentLists;

    fn decide(&self, request: &Request, cx: &mut Context<Self>) -> Result<Outcome<Self>, Refusal> {
        match request {
            Request::RecordUsage(request) => self.record_usage(request, cx),
            Request::Cost(request) => self.cost(request, cx),
            Request::CostOfTasks(request) => self.cost_of_tasks(request, cx),
            Request::SetPrices(request) => self.set_prices(request, cx),
            Request::ShowPrices(request) => self.show_prices(request, cx),
            Request::SetBudget(request) => self.set_budget(request, cx),
            Request::AmendBudget(request) => self.amend_budget(request, cx),
            Request::ListBudgets(request) => self.list_budgets(request),
        }
    }

    fn react(&self, cause: Cause<Timer>, cx: &mut Context<Self>) {
        match cause {
            Cause::Timer(Timer::ReviewBudgets) => self.review_budgets(cx),
            Cause::Timer(Timer::ChargeRunningTime) => self.charge_running_attempts(cx),
            Cause::Message(message) => self.on_message(message, cx),
            Cause::AgentUpdate(update) => self.on_agent_update(update, cx),
            Cause::WaitEnded(_) => {}
        }
    }

    fn apply(&mut self, event: &Event, at: Timestamp, effects: &mut Effects<Timer>) {
        self.apply_event(event, at, effects);
    }

    fn timers_at_takeover(&self) -> Vec<(Timer, Deadline)> {
        let mut timers = Vec::new();
        if !self.budgets.is_empty() || !self.stopped.is_empty() {
            timers.push((Timer::ReviewBudgets, AT_ONCE));
        }
        if !self.running.is_empty() {
            timers.push((Timer::ChargeRunningTime, self.charge_interval()));
        }
        timers
    }
}

impl Usage {
    fn on_message(&self, message: ServiceMessage, cx: &mut Context<Self>) {
        match message {
            // The bus claims a task itself in order to revert a change, and is no worker.
            ServiceMessage::TaskWorkerChanged { agent: Some(agent), .. } if agent.is_service() => {}
            ServiceMessage::TaskWorkerChanged { task_id, agent, fence } => {
                self.update_clock(&task_id, agent.as_ref(), fence, cx);
                if agent.is_some() {
                    self.stop_task_again(&task_id, cx);
                }
            }
            ServiceMessage::AttemptStateChanged { holder, fence, reason: Some(reason), .. } => {
                if let Ok(outcome) = reason.parse() {
                    cx.record_private(&holder, Vec::new(), Event::AttemptOutcomeSet { fence, outcome });
                }
            }
            ServiceMessage::StoppedTaskCanceled { task_id } => self.remove_budgets_of_task(task_id, cx),
            ServiceMessage::UsageReported { agent, channel, samples } => {
                self.count(&agent, channel, &samples, cx);
            }
            ServiceMessage::MeterReading { agent, meter, used } => self.count_meter_reading(&agent, meter, used, cx),
            _ => {}
        }
    }

    fn on_agent_update(&self, update: AgentUpdate, cx: &mut Context<Self>) {
        let AgentUpdate { name, change } = update;
        match change {
            AgentChange::RunStarted(_) if self.runs.contains_key(&name) => count::reset_channels(&name, cx),
            AgentChange::RightsChanged(_) | AgentChange::LivenessChanged(_) => {
                if let Err(refusal) = self.sync_definition_budget(&name, &self.prices, cx) {
                    tracing::warn!("the budget in the definition of {name} was not updated: {refusal}");
                }
            }
            _ => {}
        }
    }
}
