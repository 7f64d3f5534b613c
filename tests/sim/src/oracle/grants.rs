//! The promises about grants, which are leases and the claims of tasks: one holder at a time, and no early expiry.

use crewbus_protocol::ServiceName;
use serde_json::Value;

use super::{Oracle, strings};
use crate::{call::Call, scenario::Millis};

/// A lease or a claim.
#[derive(Default)]
pub(super) struct Grant {
    /// The latest time until which a reply has promised it to its holder.
    promised_until: Millis,
    ended_at: Option<Millis>,
    has_expired: bool,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum GrantEnd {
    /// It was not renewed in time.
    Expired,
    /// It ended for any other reason.
    Released,
}

fn leases_conflict(first: &Value, second: &Value) -> bool {
    if first["shared"] == true && second["shared"] == true {
        return false;
    }
    for first_path in strings(&first["resources"]) {
        for second_path in strings(&second["resources"]) {
            if first_path.starts_with(&second_path) || second_path.starts_with(&first_path) {
                return true;
            }
        }
    }
    false
}

impl Oracle {
    pub(super) fn begin_grant(&mut self, service: ServiceName, fence: u64) {
        let earlier = self.grants.insert((service, fence), Grant::default());
        assert!(earlier.is_none(), "{service} gave fence {fence} twice");
    }

    pub(super) fn end_grant(&mut self, service: ServiceName, fence: u64, end: GrantEnd, time: Millis) {
        let grant = self.grants.get_mut(&(service, fence)).unwrap();
        grant.ended_at = Some(time);
        grant.has_expired = end == GrantEnd::Expired;
        if grant.has_expired {
            let promised_until = grant.promised_until;
            assert!(time >= promised_until, "{service} expired {fence} early: it was promised until {promised_until}");
        }
    }

    pub(super) fn check_lease_granted(&mut self, lease: &Value) {
        let has_conflict = self.leases.values().any(|held| leases_conflict(held, lease));
        assert!(!has_conflict, "a double grant: {lease} beside {:?}", self.leases);

        let fence = lease["fence"].as_u64().unwrap();
        let mut same_or_higher = self.grants.range((ServiceName::Lease, fence)..=(ServiceName::Lease, u64::MAX));
        assert!(same_or_higher.next().is_none(), "fence {fence} does not rise");

        self.begin_grant(ServiceName::Lease, fence);
        self.leases.insert(fence, lease.clone());
    }

    pub(super) fn check_lease_ended(&mut self, event: &Value, end: GrantEnd, time: Millis) {
        let fence = event["fence"].as_u64().unwrap();
        let lease = self.leases.remove(&fence).unwrap();
        assert_eq!(lease["resources"], event["resources"]);
        self.end_grant(ServiceName::Lease, fence, end, time);
    }

    /// Checks a reply that says that the caller holds a grant. `granted` is the part of the reply that has its fence
    /// and its time to live. The caller can count on that time only from when it first sent the request.
    pub(super) fn check_grant_confirmed(&mut self, call: &Call, granted: &Value, body: &str) {
        let fence = granted["fence"].as_u64().unwrap();
        let promised_until = call.first_sent + granted["ttl_ms"].as_u64().unwrap();
        let grant = self.grants.get_mut(&(call.service, fence)).expect("an acknowledged grant is in the ledger");

        let had_ended = grant.ended_at.is_some_and(|ended_at| ended_at < call.first_sent);
        assert!(!had_ended, "a grant that had ended was confirmed: {body}");
        // A check does not renew, so it promises no time.
        if call.verb == "check" {
            return;
        }
        if grant.has_expired {
            assert!(grant.ended_at >= Some(promised_until), "a grant was promised beyond its expiry: {body}");
        }
        grant.promised_until = grant.promised_until.max(promised_until);
    }
}
