//! Makes one account of an agent's calls from everything that has been reported about them.
//!
//! Usage arrives through several *channels*: an agent's own reports, its worker, its heartbeats, and three OpenTelemetry
//! signals. They may all report the same model call, in any order. So all that they report during the agent's run is
//! kept (`run`), made into one account (`reconcile`), and added up (`charges`).

mod amounts;
mod charges;
mod overlap;
mod reconcile;
mod run;

pub use self::{
    amounts::try_add,
    charges::{Bill, Correction},
    run::Run,
};
