//! The mechanisms that can enforce a [`policy::Policy`]: bubblewrap or Landlock on Linux, and Seatbelt on macOS.
//!
//! What goes into the policy is decided in `confinement/`.

pub mod bubblewrap;
#[cfg(target_os = "linux")]
pub mod landlock;
pub mod landlock_support;
pub mod policy;
pub mod seatbelt;
#[cfg(target_os = "linux")]
pub mod seccomp;

use std::fmt;

use self::bubblewrap::Bubblewrap;

#[derive(Clone, Debug)]
pub enum Mechanism {
    Bubblewrap(Bubblewrap),
    Landlock,
    Seatbelt,
}

/// A sandbox mechanism that has passed the test of [`Sandbox::detect`] on this machine, or [`Sandbox::OFF`].
#[derive(Clone, Debug)]
pub struct Sandbox {
    pub(crate) mechanism: Option<Mechanism>,
}

impl Sandbox {
    pub const OFF: Self = Self { mechanism: None };

    pub fn is_enabled(&self) -> bool {
        self.mechanism.is_some()
    }

    /// Whether Landlock is the only mechanism. It is also used under bubblewrap, to limit sockets.
    pub(crate) fn is_landlock_alone(&self) -> bool {
        matches!(self.mechanism, Some(Mechanism::Landlock))
    }

    pub(crate) fn has_overlays(&self) -> bool {
        matches!(&self.mechanism, Some(Mechanism::Bubblewrap(bubblewrap)) if bubblewrap.has_overlays)
    }

    /// How many of the mechanism's own processes stay above the command.
    pub(crate) fn process_depth(&self) -> usize {
        match self.mechanism {
            Some(Mechanism::Bubblewrap(_)) => bubblewrap::PROCESS_DEPTH,
            _ => 0,
        }
    }
}

impl fmt::Display for Sandbox {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str(match self.mechanism {
            Some(Mechanism::Bubblewrap(_)) => "bubblewrap",
            Some(Mechanism::Landlock) => "Landlock",
            Some(Mechanism::Seatbelt) => "Seatbelt",
            None => "no sandbox",
        })
    }
}
