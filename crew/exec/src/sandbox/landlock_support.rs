//! Finds out what this kernel's Landlock can limit.

use serde::{Deserialize, Serialize};

/// What Landlock can limit. Each level includes those before it.
#[derive(Clone, Copy, Debug, PartialEq, PartialOrd, Serialize, Deserialize)]
pub enum LandlockSupport {
    None,
    /// Files. This needs Linux 6.2, with version 3 of Landlock's interface.
    Files,
    /// Signals and abstract sockets too. This needs Linux 6.12, with version 6.
    Scopes,
    /// Connections to named sockets too. This needs version 9.
    Sockets,
}

impl LandlockSupport {
    pub fn detect() -> Self {
        // This lets the tests of a debug build run the code for Linux 6.2 to 6.11 on a later kernel.
        if cfg!(debug_assertions) && std::env::var_os("CREWBUS_TEST_OLD_LANDLOCK").is_some() {
            return Self::Files;
        }
        query_kernel()
    }

    pub fn limits_sockets(self) -> bool {
        self == Self::Sockets
    }
}

/// An empty ruleset that returns an error for a feature which the kernel lacks, instead of ignoring it.
#[cfg(target_os = "linux")]
pub fn strict_ruleset() -> landlock::Ruleset {
    use landlock::{CompatLevel, Compatible, Ruleset};

    Ruleset::default().set_compatibility(CompatLevel::HardRequirement)
}

#[cfg(target_os = "linux")]
fn query_kernel() -> LandlockSupport {
    use landlock::{AccessFs, RulesetAttr, Scope};

    if strict_ruleset().handle_access(AccessFs::ResolveUnix).is_ok() {
        LandlockSupport::Sockets
    } else if strict_ruleset().scope(Scope::Signal).is_ok() {
        LandlockSupport::Scopes
    } else if strict_ruleset().handle_access(AccessFs::Truncate).is_ok() {
        LandlockSupport::Files
    } else {
        LandlockSupport::None
    }
}

#[cfg(not(target_os = "linux"))]
fn query_kernel() -> LandlockSupport {
    LandlockSupport::None
}
