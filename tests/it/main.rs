//! The real program, against a real nats-server, real processes and real git.

mod assumptions;
mod backups;
mod chief;
mod commands;
mod crew;
mod demo;
mod generated;
mod judging;
mod ledger;
mod operating;
mod planning;
mod roles;
mod scenarios;
mod serve;
mod support;
mod up;
mod wire;
mod wrappers;
