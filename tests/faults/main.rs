//! The fault suite. It runs the cluster of `docker-compose.yml` as real processes, injects faults while clients use it,
//! and checks what those clients saw. `injected_faults.rs` has the test itself.
//!
//! It runs in namespaces of its own, so it needs Linux, `unshare` and `ip`, but not root. By default each kind of fault
//! comes once. `FAULTS=200 SEED=7` makes a longer run.

mod clients;
mod cluster;
mod compose;
mod contender;
mod fault;
mod history;
mod hosts;
mod injected_faults;
mod lock;
mod namespaces;
mod wait;
