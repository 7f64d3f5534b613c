//! An agent's liveness: `active`, `degraded`, `disabled` or `retired`.
//!
//! `triggers` decides from the evidence whether a change is due, `review` says when to look, and `transition` carries
//! a change out. `manual` has the changes that a person asks for, and `thresholds` the workspace's settings.

mod manual;
mod review;
mod thresholds;
mod transition;
mod triggers;

pub(crate) use self::{
    review::review,
    thresholds::{set_thresholds, show_thresholds},
};
