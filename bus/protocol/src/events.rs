//! Reads each service's events from JSON.

use serde::{Serialize, de::DeserializeOwned};

/// The enum of the events that one service records in the ledger.
pub trait ServiceEvent: Serialize + DeserializeOwned {
    /// Reads one event. Prefer this to calling `serde_json`: it is not generic, so the event's large deserializer is
    /// compiled once in this crate, and not again in each crate that reads events.
    fn from_json(json: &str) -> serde_json::Result<Self>;
}

/// Implements [`ServiceEvent`] for each `events` in the table of services.
macro_rules! impl_service_events {
    ($($variant:ident = $name:literal $(, requests: $requests:ty $(, events: $module:ident::$events:ident)?)?;)+) => {
        $($($(impl ServiceEvent for crate::$module::$events {
            fn from_json(json: &str) -> serde_json::Result<Self> {
                // Replies are also read from bytes, so this shares the code for the types that both have.
                serde_json::from_slice(json.as_bytes())
            }
        })?)?)+
    };
}

with_services!(impl_service_events);

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{Fence, lease};

    #[test]
    fn an_event_is_read_by_its_kind_and_other_fields_are_ignored() {
        let event = lease::Event::from_json(r#"{"cursor":"3","kind":"lease_extended","fence":7,"ttl_ms":100}"#);
        assert_eq!(event.unwrap(), lease::Event::LeaseExtended { fence: Fence(7), ttl_ms: 100 });
        assert!(lease::Event::from_json(r#"{"kind":"from_a_newer_bus"}"#).is_err());
    }
}
