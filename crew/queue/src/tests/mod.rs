//! Tests of the merge queue, against a model of the ledger, the repository and the driver.

mod ledger;
mod simulation;
mod stories;
mod world;
