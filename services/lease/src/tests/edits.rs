//! Leases for edits, and the unmerged changes that they leave.

use crewbus_replica::test_service::TestService;
use serde_json::{Value, json};

use super::{Call, expect, new_service, release};
use crate::Leases;

/// Leases `a.rs` for a second, in a worktree that is named after the agent.
fn edit(agent: &'static str) -> Call {
    let location = json!({ "host": "h", "worktree": format!("/{agent}") });
    Call::new(agent, "edit", json!({ "file": "file:r/a.rs", "place": location, "ttl_ms": 1000 }))
}

fn leave_unmerged(agent: &'static str, fence: u64) -> Call {
    Call::new(agent, "leave", json!({ "fence": fence }))
}

/// Asks in another case, which must make no difference.
fn unmerged_worktree(service: &mut TestService<Leases>) -> Value {
    let reply = service.call("eve", "unmerged", json!({ "file": "file:r/A.rs" }));
    reply["unmerged"]["place"]["worktree"].clone()
}

#[test]
fn a_change_that_outlives_its_lease_is_remembered() {
    let service = &mut new_service();
    expect(service, edit("ana"), "ok");
    expect(service, edit("bo"), "lease_held");
    expect(service, leave_unmerged("bo", 1), "stale_fence");
    expect(service, leave_unmerged("ana", 1), "ok");
    assert_eq!(unmerged_worktree(service), "/ana");

    expect(service, edit("bo"), "ok");
    assert_eq!(unmerged_worktree(service), "/ana", "bo may yet write nothing");
    service.advance_ms(1_000);
    assert_eq!(unmerged_worktree(service), "/bo");

    expect(service, edit("bo"), "ok");
    expect(service, release("bo", "a.rs", 3), "ok");
    assert_eq!(unmerged_worktree(service), Value::Null);
}
