//! The real program, against a real nats-server, real processes and real git.

mod assumptions;
mod backups;
mod chief;
mod commands;
mod correcting;
mod crew;
mod demo;
mod generated;
mod judging;
mod ledger;
mod night;
mod operating;
mod owner;
mod planning;
mod queue;
mod roles;
mod scenarios;
mod serve;
mod starting;
mod support;
mod up;
mod warmth;
mod wire;
mod wrappers;
