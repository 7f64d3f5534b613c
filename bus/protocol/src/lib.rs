//! Everything that crosses the wire: names, subjects, requests, replies, ledger events and errors.
//!
//! Each service has a module with a table of its verbs (the requests that it takes), the types of their bodies and
//! replies, and the `Event` enum that it records in the ledger. The modules are in folders by subject, and are all
//! re-exported here, so other crates write `crewbus_protocol::lease::Acquire`.
//!
//! The repository's `schemas/` and `subjects.md` are generated from these types and their doc comments. Requests are
//! validated against the committed schemas, so after changing a type, run:
//!
//! ```sh
//! UPDATE=1 cargo test -p crewbus-protocol generated
//! scripts/generate_types.py  # The types of the dashboard and the Python client follow the schemas.
//! ```

// Some imports are used only in `#[schemars(..)]` attributes, which only the test build reads. That build still warns.
#![cfg_attr(not(test), allow(unused_imports))]

// Each module uses only those that are declared before it.
#[macro_use]
mod common;

#[macro_use]
mod wire;

pub mod usage;

mod tooling;

mod agents;

mod models;

mod tasks;

mod messages;

mod knowledge;

mod adapters;

pub mod service_message;

mod events;

mod verb_specs;

#[cfg(test)]
mod generate;

pub use self::{
    adapters::{a2a, ofp},
    agents::{access, asp, capability, definition, liveness, manifest, registry, role, status},
    common::{
        Timestamp, limits,
        names::{AssumptionId, Capability, Fence, Label, Name, Priority, Role, RunId, TaskId, Workspace},
        resource::{self, Repository, Resource},
        secret,
        service::ServiceName,
        text::{
            fingerprint, format_duration, json_encoded_len, pluralize, sanitize_line, sha256, shorten, text_tail,
            truncate_to_json_bytes, value_to_text,
        },
    },
    events::ServiceEvent,
    knowledge::{decision, memory},
    messages::{escalation, mail},
    models::{conversation, eval, prompts, runner},
    tasks::{
        artifacts,
        branch::{Branch, StackId, Target},
        delegation, last_words,
        lease::{self, entity},
        review, task, verification,
    },
    tooling::{invoker, tools},
    wire::{
        address,
        error::{self, Code, Refusal},
        ledger, schema, subject, token,
        verb::{self, Verb},
    },
};
