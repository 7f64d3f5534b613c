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
    between::{Change, News, Tell},
    usage::{Event, Request},
};
use crewbus_replica::{Cause, Context, Effects, Outcome, Reply, Service, When};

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

impl Service for Usage {
    const NAME: ServiceName = ServiceName::Usage;
    const FOLLOWS: &'static [ServiceName] = &[ServiceName::Access, ServiceName::Registry, ServiceName::Status];
    const FINISHES: bool = true;

    type Request = Request;
    type Event = Event;
    type Timer = Timer;
    type Memory = ();

    fn decide(&self, request: &Request, cx: Cx) -> Decided {
        match request {
            Request::Record(record) => self.take_report(record, cx),
            Request::Cost(cost) => self.cost(cost, &cx),
            Request::SetPrices(change) => self.set_prices(change, cx),
            Request::ShowPrices(_) => Reply::of(&self.prices).into(),
            Request::Limit(limit) => self.limit(limit, cx),
            Request::Amend(amend) => self.amend(amend, cx),
            Request::ListBudgets(list) => self.list_budgets(list.cursor.as_ref()),
        }
    }

    fn react(&self, cause: Cause<Timer>, cx: Cx) {
        match cause {
            Cause::Timer(Timer::Review) => self.review(cx),
            Cause::Timer(Timer::Clock) => {
                self.running.iter().for_each(|(id, clock)| self.clock(id, Some(&clock.agent), cx))
            }
            Cause::Told(Tell::Working { task_id, agent }) => {
                self.clock(&task_id, agent.as_ref(), cx);
                agent.iter().for_each(|_| self.stop_again(&task_id, cx));
            }
            Cause::Told(Tell::Used { agent, channel, samples }) => _ = self.count(&agent, channel, &samples, cx),
            Cause::Told(Tell::Metered { agent, meter, used }) => self.read_meter(&agent, meter, used, cx),
            Cause::News(News { name, change: Change::RunStarted(_) }) if self.heard.contains_key(&name) => {
                cx.record_private(&name, Vec::new(), Event::ChannelsReset { agent: name.clone() });
            }
            // An index that cannot be read fails every query too, which says how to mend it.
            Cause::News(News { name, change: Change::Defined(_) | Change::Liveness(_) }) => {
                _ = self.follow_definition(&name, &self.prices, cx);
            }
            _ => {}
        }
    }

    fn apply(&mut self, event: &Event, at: Timestamp, effects: &mut Effects<Timer>) {
        self.record(event, at, effects);
    }

    fn timers(&self) -> Vec<(Timer, When)> {
        let review = (!self.budgets.is_empty() || !self.stopped.is_empty()).then_some((Timer::Review, books::AT_ONCE));
        review.into_iter().chain((!self.running.is_empty()).then(|| (Timer::Clock, self.tick()))).collect()
    }
}
