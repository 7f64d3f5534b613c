//! The list of harnesses. The crate's documentation says how to add one.

mod claude_code;
mod codex;
mod gemini;
#[cfg(test)]
mod tests;

pub use self::codex::files_in_patch;
use crate::definition::HarnessDefinition;

/// Defines the [`Harness`] enum from a list of its variants, each with the value that implements [`HarnessDefinition`].
macro_rules! harnesses {
    ($($variant:ident => $definition:expr,)*) => {
        /// A coding agent that crewbus can launch, and can set up in a project.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
        pub enum Harness {
            $($variant,)*
        }

        impl Harness {
            pub const ALL: [Self; [$(Harness::$variant),*].len()] = [$(Self::$variant),*];

            pub(crate) fn definition(self) -> &'static dyn HarnessDefinition {
                match self {
                    $(Self::$variant => &$definition,)*
                }
            }
        }
    };
}

harnesses! {
    ClaudeCode => claude_code::ClaudeCode,
    Codex => codex::Codex,
    Gemini => gemini::Gemini,
}
