//! Tokens and roles, and the broker's door.
//!
//! [`Access`] holds the rules. [`callout`] answers the broker when a client connects, and [`evict`] closes the
//! connections of a name whose tokens were revoked. Both hold no state and ask the leader.

pub mod callout;
pub mod evict;
mod rules;

pub use rules::Access;

/// The service in the form that a host runs. This is where its replica is compiled.
pub fn service() -> crewbus_replica::StatefulService {
    crewbus_replica::StatefulService::of::<Access>()
}
