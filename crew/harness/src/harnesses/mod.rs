//! The list of harnesses.

mod claude_code;
mod codex;
mod gemini;

pub use self::codex::patched;
use crate::harness::Definition;

macro_rules! harnesses {
    ($($variant:ident => $definition:expr,)*) => {
        /// A coding agent that crewbus can attach and launch.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
        pub enum Harness {
            $($variant,)*
        }

        impl Harness {
            pub const ALL: [Self; [$(Harness::$variant),*].len()] = [$(Self::$variant),*];

            pub(crate) fn definition(self) -> &'static dyn Definition {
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
