//! The list of services.

use super::names::Name;

/// Passes the table of services to the macro `$consumer`. To add a service, add a row here.
///
/// A row has the service's name, the enum of its requests if it has verbs, and the enum of its events if it keeps state
/// in the ledger. [`ServiceName`] is declared from the names. The types get their files in `schemas/`, and the events
/// implement `ServiceEvent`.
macro_rules! with_services {
    ($consumer:ident) => {
        $consumer! {
            Access = "access", requests: access::Request, events: access::Event;
            Registry = "registry", requests: registry::Request, events: registry::Event;
            Lease = "lease", requests: lease::Request, events: lease::Event;
            Delegation = "delegation", requests: delegation::Request, events: delegation::Event;
            Mail = "mail", requests: mail::Request, events: mail::Event;
            Escalation = "escalation", requests: escalation::Request, events: escalation::Event;
            Status = "status", requests: status::Request, events: status::Event;
            Memory = "memory", requests: memory::Request, events: memory::Event;
            Usage = "usage", requests: usage::Request, events: usage::Event;
            Tools = "tools", requests: tools::Request, events: tools::Event;
            Invoker = "invoker", requests: invoker::Request;
            Prompts = "prompts", requests: prompts::Request, events: prompts::Event;
            Eval = "eval", requests: eval::Request, events: eval::Event;
            Conversation = "conversation", requests: conversation::Request, events: conversation::Event;
            Runner = "runner", requests: runner::Request;
            A2a = "a2a", requests: a2a::Request, events: a2a::Event;
            Ofp = "ofp", requests: ofp::Request, events: ofp::Event;
            Artifacts = "artifacts", requests: artifacts::Request;
            Ledger = "ledger", requests: ledger::Request;
            Gateway = "gateway";
        }
    };
}

/// Declares [`ServiceName`] from the table.
macro_rules! declare_service_name {
    ($($variant:ident = $name:literal $(, requests: $requests:ty $(, events: $events:ty)?)?;)+) => {
        string_enum! {
            /// A part of the bus that `crewbus serve` can run.
            ServiceName { $($variant = $name,)+ }
        }

        impl ServiceName {
            fn has_events(self) -> bool {
                match self {
                    $(Self::$variant => declare_service_name!(@is_given $($($events)?)?),)+
                }
            }
        }
    };
    (@is_given $events:ty) => { true };
    (@is_given) => { false };
}

with_services!(declare_service_name);

impl ServiceName {
    /// The agent name under which this service sends requests and mail: `bus-<service>`.
    pub fn sender_name(self) -> Name {
        Name::for_service(self.as_str())
    }

    /// The services that keep state in the ledger, and so have a leader.
    pub fn stateful() -> impl Iterator<Item = Self> {
        Self::ALL.iter().copied().filter(|service| service.has_events())
    }
}
