//! Scopes, which divide a workspace's tasks among its agents.

use uuid::Uuid;

use crate::{Refusal, shorten};

/// Checks only the shape of a UUID, because the example in the manifest's specification is not a valid one.
pub const UUID_PATTERN: &str = "^[0-9a-fA-F]{8}(-[0-9a-fA-F]{4}){3}-[0-9a-fA-F]{12}$";

const WILDCARD: &str = "wildcard";

checked_string! {
    /// A part of the work: `mission:UUID`, `idea:UUID` or `work:UUID`. An agent's target may also be `mission`, `idea`
    /// or `work` alone, which covers every scope of that kind, or `wildcard`, which covers all scopes.
    Scope,
    |text| {
        let scope = text.trim().to_ascii_lowercase();
        let (kind, id) = split_scope(&scope);
        let is_valid = scope == WILDCARD || (matches!(kind, "mission" | "idea" | "work") && id.is_none_or(is_uuid));
        if !is_valid {
            return Err(format!("{:?} is not a scope; write mission:UUID, idea:UUID or work:UUID", shorten(text, 60)));
        }
        Ok(scope.into())
    }
}

fn split_scope(scope: &str) -> (&str, Option<&str>) {
    match scope.split_once(':') {
        Some((kind, id)) => (kind, Some(id)),
        None => (scope, None),
    }
}

/// Accepts only the form with hyphens.
fn is_uuid(text: &str) -> bool {
    text.len() == 36 && Uuid::try_parse(text).is_ok()
}

impl Scope {
    /// Its kind, and its id if it has one.
    pub fn parts(&self) -> (&str, Option<&str>) {
        split_scope(&self.0)
    }

    /// Whether this, as a target, includes `other`.
    pub fn covers(&self, other: &Self) -> bool {
        let (other_kind, _id) = other.parts();
        self == other || self.as_str() == WILDCARD || self.as_str() == other_kind
    }

    /// Refuses a wildcard, or a kind with no id.
    pub fn require_id(&self) -> Result<(), Refusal> {
        let (_kind, id) = self.parts();
        if id.is_none() {
            return Err(Refusal::invalid("scope", "name just one, as in mission:UUID"));
        }
        Ok(())
    }
}
