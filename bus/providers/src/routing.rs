//! Chooses the provider and the model for a call that leaves out either.

use crate::{catalog::BUILT_IN, environment::Environment, settings::Entries};

/// Manifests name a provider by its vendor. Each pair is such a name, and ours.
const ALIASES: [(&str, &str); 2] = [("anthropic", "claude"), ("google", "gemini")];
/// Each pair is a definition's runtime, and the provider that is the same program.
const RUNTIMES: [(&str, &str); 4] =
    [("claude-code", "claude-code"), ("claude", "claude-code"), ("codex", "codex-cli"), ("gemini", "gemini")];

/// What the caller's definition says about its model.
#[derive(Clone, Debug, Default)]
pub struct Preference {
    pub provider: Option<String>,
    pub runtime: Option<String>,
    pub model: Option<String>,
}

/// Where a call goes.
#[derive(Debug, PartialEq)]
pub struct Route<'a> {
    pub provider: &'a str,
    /// `None` leaves the choice to the provider's settings.
    pub model: Option<&'a str>,
}

pub struct Router<'a> {
    pub entries: &'a Entries,
    pub environment: &'a Environment,
}

impl<'a> Router<'a> {
    /// `target` is `NAME:MODEL`, with either part or both left out. Returns `None` if nothing names a provider.
    pub fn route(&self, target: &'a str, preference: &'a Preference) -> Option<Route<'a>> {
        let asked = self.split(target);
        let preferred = self.preferred_route(preference);
        if asked.provider.is_empty() {
            let provider = if preferred.provider.is_empty() { self.default_provider()? } else { preferred.provider };
            return Some(Route { provider, model: asked.model.or(preferred.model) });
        }

        // Another provider would not know the definition's model.
        let model = if asked.provider == preferred.provider { asked.model.or(preferred.model) } else { asked.model };
        Some(Route { provider: asked.provider, model })
    }

    /// The one that the settings mark, or else the only one that they have, or else that of the only API key that is set.
    pub fn default_provider(&self) -> Option<&'a str> {
        if let Some((name, _)) = self.entries.iter().find(|(_, entry)| entry.default || self.entries.len() == 1) {
            return Some(name);
        }
        if !self.entries.is_empty() {
            return None;
        }

        let has_key = |variable: &str| self.environment.get(variable).is_some();
        let mut with_keys = BUILT_IN.iter().filter(|api| api.format.is_api() && api.key_variable.is_some_and(has_key));
        let first = with_keys.next()?;
        with_keys.all(|other| other.key_variable == first.key_variable).then_some(first.name)
    }

    /// A provider of the owner's keeps its name, even if that is also an alias.
    pub fn alias_of(&self, provider: &str) -> Option<&'static str> {
        let (alias, _) = ALIASES.into_iter().find(|(_, name)| *name == provider)?;
        (!self.entries.contains_key(alias)).then_some(alias)
    }

    fn split(&self, target: &'a str) -> Route<'a> {
        let (name, model) = match target.split_once(':') {
            Some((name, model)) => (name, Some(model)),
            None => (target, None),
        };
        let aliased = ALIASES.into_iter().find(|(alias, _)| *alias == name && !self.entries.contains_key(name));
        Route { provider: aliased.map_or(name, |(_, provider)| provider), model }
    }

    /// Its provider is empty if the definition names none.
    fn preferred_route(&self, preference: &'a Preference) -> Route<'a> {
        let of_runtime = RUNTIMES.into_iter().find(|(runtime, _)| preference.runtime.as_deref() == Some(runtime));
        let target = preference.provider.as_deref().or(of_runtime.map(|(_, provider)| provider));
        let route = self.split(target.unwrap_or_default());
        Route { model: preference.model.as_deref().or(route.model), ..route }
    }
}
