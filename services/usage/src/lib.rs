//! Tokens, money and running time, and the budgets on them.
//!
//! Invariants: what several channels tell of one run is counted once. A token with no price is never counted as free.
//!
//! The bus cannot stand between an agent and its provider. It stops work when it hears that a budget is spent, so the
//! calls that were not yet reported are beyond the limit.

mod books;
mod budgets;
mod counting;
mod enforcing;
mod prices;
#[cfg(test)]
mod tests;

use crewbus_protocol::{
    Refusal, ServiceName, Timestamp,
    service_message::{AgentChange, AgentUpdate, ServiceMessage},
    usage::{Event, Request},
};
use crewbus_replica::{Cause, Context, Deadline, Effects, Outcome, Reply, Service};

pub use crate::books::Usage;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Timer {
    /// Brings each budget's state, period and enforcement up to date.
    Review,
    /// Charges the time of the attempts that are running.
    Clock,
}

type Cx<'a, 'b> = &'a mut Context<'b, Usage>;
type Decided = Result<Outcome<Usage>, Refusal>;

/// The service in the form that a host runs. This is where its replica is compiled.
pub fn service() -> crewbus_replica::StatefulService {
    crewbus_replica::StatefulService::of::<Usage>()
}

impl Service for Usage {
    const NAME: ServiceName = ServiceName::Usage;
    const FOLLOWS: &'static [ServiceName] = &[ServiceName::Access, ServiceName::Registry, ServiceName::Status];
    const ARCHIVES: bool = true;

    type Request = Request;
    type Event = Event;
    type Timer = Timer;
    type LeaderMemory = ();

    fn decide(&self, request: &Request, cx: Cx) -> Decided {
        match request {
            Request::RecordUsage(record) => self.take_report(record, cx),
            Request::Cost(cost) => self.cost(cost, &cx),
            Request::SetPrices(change) => self.set_prices(change, cx),
            Request::ShowPrices(_) => Reply::success(&self.prices).into(),
            Request::SetBudget(limit) => self.limit(limit, cx),
            Request::AmendBudget(amend) => self.amend(amend, cx),
            Request::ListBudgets(list) => self.list_budgets(list.cursor.as_ref()),
        }
    }

    fn react(&self, cause: Cause<Timer>, cx: Cx) {
        match cause {
            Cause::Timer(Timer::Review) => self.review(cx),
            Cause::Timer(Timer::Clock) => {
                self.running.iter().for_each(|(id, clock)| self.clock(id, Some(&clock.agent), cx))
            }
            Cause::Message(ServiceMessage::TaskWorkerChanged { task_id, agent }) => {
                self.clock(&task_id, agent.as_ref(), cx);
                agent.iter().for_each(|_| self.stop_again(&task_id, cx));
            }
            Cause::Message(ServiceMessage::UsageReported { agent, channel, samples }) => {
                _ = self.count(&agent, channel, &samples, cx)
            }
            Cause::Message(ServiceMessage::MeterReading { agent, meter, used }) => {
                self.read_meter(&agent, meter, used, cx)
            }
            Cause::AgentUpdate(AgentUpdate { name, change: AgentChange::RunStarted(_) })
                if self.heard.contains_key(&name) =>
            {
                cx.record_private(&name, Vec::new(), Event::ChannelsReset { agent: name.clone() });
            }
            // An index that cannot be read fails every query too, which says how to mend it.
            Cause::AgentUpdate(AgentUpdate {
                name,
                change: AgentChange::RightsChanged(_) | AgentChange::LivenessChanged(_),
            }) => {
                _ = self.follow_definition(&name, &self.prices, cx);
            }
            _ => {}
        }
    }

    fn apply(&mut self, event: &Event, at: Timestamp, effects: &mut Effects<Timer>) {
        self.record(event, at, effects);
    }

    fn timers_at_takeover(&self) -> Vec<(Timer, Deadline)> {
        let review = (!self.budgets.is_empty() || !self.stopped.is_empty()).then_some((Timer::Review, books::AT_ONCE));
        review.into_iter().chain((!self.running.is_empty()).then(|| (Timer::Clock, self.tick()))).collect()
    }
}
