//! Tests of the `lease` service on a real replica, and the helpers that they share.

mod edits;
mod entities;
mod leases;
mod queue;

use crewbus_protocol::Role;
use crewbus_replica::test_service::{TestService, outcome};
use serde::Serialize;
use serde_json::{Value, json};

use crate::Leases;

/// A service with three agents and the observer `eve`, after the grace period that follows a takeover.
fn new_service() -> TestService<Leases> {
    let mut service =
        TestService::new(&[("ana", Role::Agent), ("bo", Role::Agent), ("cy", Role::Agent), ("eve", Role::Observer)]);
    service.advance_ms(3_000);
    service
}

/// A request that an agent is about to send.
struct Call {
    agent: &'static str,
    verb: &'static str,
    body: Value,
}

impl Call {
    fn new(agent: &'static str, verb: &'static str, body: Value) -> Self {
        Self { agent, verb, body }
    }

    /// A request for files in the repository `r`. Spaces separate the `paths`.
    fn for_files(agent: &'static str, verb: &'static str, paths: &str) -> Self {
        let resources: Vec<_> = paths.split(' ').map(|path| format!("file:r/{path}")).collect();
        Self::new(agent, verb, json!({ "resources": resources }))
    }

    fn with(mut self, field: &str, value: impl Serialize) -> Self {
        self.body[field] = json!(value);
        self
    }

    /// Returns the reply.
    fn send(self, service: &mut TestService<Leases>) -> Value {
        service.call(self.agent, self.verb, self.body)
    }

    /// Returns the subject at which the reply will arrive.
    fn start(self, service: &mut TestService<Leases>) -> String {
        service.start_call(self.agent, self.verb, self.body)
    }
}

fn acquire(agent: &'static str, paths: &str) -> Call {
    Call::for_files(agent, "acquire", paths)
}

fn release(agent: &'static str, paths: &str, fence: u64) -> Call {
    Call::for_files(agent, "release", paths).with("fence", fence)
}

/// Sends the request, and expects `ok`, `waiting` or a refusal's code.
#[track_caller]
fn expect(service: &mut TestService<Leases>, call: Call, expected: &str) {
    let reply = call.send(service);
    assert_eq!(outcome(&reply), expected, "{reply}");
}
