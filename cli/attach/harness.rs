//! The coding harnesses that we know.

use serde::{Deserialize, Serialize};

/// Where harnesses tell their shells which session they are in.
pub const SESSION_VARIABLES: [&str; 3] = ["CODEX_THREAD_ID", "CLAUDE_CODE_SESSION_ID", "GEMINI_SESSION_ID"];

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, clap::ValueEnum)]
#[serde(rename_all = "kebab-case")]
pub enum Harness {
    #[value(alias = "claude")]
    #[serde(alias = "claude")]
    ClaudeCode,
    Codex,
    #[value(alias = "gemini-cli")]
    #[serde(alias = "gemini-cli")]
    Gemini,
}

impl Harness {
    pub const ALL: [Self; 3] = [Self::ClaudeCode, Self::Codex, Self::Gemini];

    /// As the command line spells it.
    pub fn id(self) -> &'static str {
        if self == Self::ClaudeCode { "claude-code" } else { self.program() }
    }

    /// It also begins the names of its sessions.
    pub fn program(self) -> &'static str {
        match self {
            Self::ClaudeCode => "claude",
            Self::Codex => "codex",
            Self::Gemini => "gemini",
        }
    }

    pub fn title(self) -> &'static str {
        match self {
            Self::ClaudeCode => "Claude Code",
            Self::Codex => "Codex",
            Self::Gemini => "Gemini CLI",
        }
    }

    pub fn package(self) -> &'static str {
        match self {
            Self::ClaudeCode => "@anthropic-ai/claude-code",
            Self::Codex => "@openai/codex",
            Self::Gemini => "@google/gemini-cli",
        }
    }

    /// An editor's Codex serves all its conversations from one process.
    pub fn has_one_session_at_a_time(self) -> bool {
        self != Self::Codex
    }
}
