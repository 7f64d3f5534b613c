//! The built-in providers. Each needs only its key or its program, and no entry in the settings.

use crewbus_harness::Harness;
use serde::Deserialize;

/// The API that a provider has, or the program that it is.
#[derive(Clone, Copy, Debug, Deserialize, PartialEq)]
#[serde(rename_all = "snake_case")]
pub enum Format {
    /// OpenAI's Chat Completions API.
    Chat,
    /// OpenAI's Responses API.
    Responses,
    /// Anthropic's Messages API.
    Messages,
    Ollama,
    /// Any program that reads the prompt on standard input and prints the answer on standard output.
    Text,
    #[serde(rename = "claude-code")]
    ClaudeCode,
    #[serde(rename = "codex-cli")]
    CodexCli,
    Gemini,
    Opencode,
    MistralVibe,
    Hermes,
    EveryCode,
    Jules,
}

impl Format {
    pub fn harness(self) -> Option<Harness> {
        match self {
            Self::ClaudeCode => Some(Harness::ClaudeCode),
            Self::CodexCli => Some(Harness::Codex),
            Self::Gemini => Some(Harness::Gemini),
            _ => None,
        }
    }

    pub fn is_api(self) -> bool {
        matches!(self, Self::Chat | Self::Responses | Self::Messages | Self::Ollama)
    }
}

/// The vendors whose API differs in some way from the format that it follows.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Vendor {
    /// Any vendor that follows its format.
    Standard,
    Deepseek,
    Qwen,
    Perplexity,
}

/// A provider's defaults, which the environment and the settings can override.
pub struct BuiltIn {
    pub name: &'static str,
    pub format: Format,
    pub vendor: Vendor,
    pub base_url: Option<&'static str>,
    /// The variables that override `base_url`. The first that is set wins.
    pub base_url_variables: &'static [&'static str],
    pub key_variable: Option<&'static str>,
    /// Few providers have a default model, since a default goes stale and then costs money or fails.
    pub model: Option<&'static str>,
    pub program: Option<Program>,
}

#[derive(Clone, Copy)]
pub struct Program {
    pub name: &'static str,
    /// The variable that can hold another command to run instead.
    pub command_variable: &'static str,
}

pub const PERPLEXITY_DEFAULT_MODEL: &str = "perplexity/sonar";
const OPENAI_URL: &str = "https://api.openai.com/v1";
const DASHSCOPE_URL: &str = "https://dashscope-intl.aliyuncs.com/compatible-mode/v1";

/// The defaults of a provider that is not built in.
pub const CUSTOM: BuiltIn = BuiltIn {
    name: "",
    format: Format::Chat,
    vendor: Vendor::Standard,
    base_url: None,
    base_url_variables: &[],
    key_variable: None,
    model: None,
    program: None,
};

const fn api(
    name: &'static str,
    format: Format,
    base_url: &'static str,
    base_url_variables: &'static [&'static str],
    key_variable: &'static str,
) -> BuiltIn {
    BuiltIn { name, format, base_url: Some(base_url), base_url_variables, key_variable: Some(key_variable), ..CUSTOM }
}

const fn cli(name: &'static str, format: Format, program: &'static str, command_variable: &'static str) -> BuiltIn {
    BuiltIn { name, format, program: Some(Program { name: program, command_variable }), ..CUSTOM }
}

pub static BUILT_IN: [BuiltIn; 16] = [
    api("claude", Format::Messages, "https://api.anthropic.com", &["ANTHROPIC_BASE_URL"], "ANTHROPIC_API_KEY"),
    api("openai", Format::Chat, OPENAI_URL, &["OPENAI_BASE_URL"], "OPENAI_API_KEY"),
    api("codex", Format::Responses, OPENAI_URL, &["OPENAI_BASE_URL"], "OPENAI_API_KEY"),
    BuiltIn { model: Some("o1"), ..api("o1", Format::Responses, OPENAI_URL, &["OPENAI_BASE_URL"], "OPENAI_API_KEY") },
    BuiltIn {
        vendor: Vendor::Deepseek,
        model: Some("deepseek-v4-flash"),
        ..api("deepseek", Format::Chat, "https://api.deepseek.com", &["DEEPSEEK_BASE_URL"], "DEEPSEEK_API_KEY")
    },
    BuiltIn {
        vendor: Vendor::Qwen,
        ..api("qwen", Format::Chat, DASHSCOPE_URL, &["DASHSCOPE_BASE_URL"], "DASHSCOPE_API_KEY")
    },
    BuiltIn {
        vendor: Vendor::Perplexity,
        model: Some(PERPLEXITY_DEFAULT_MODEL),
        ..api(
            "perplexity",
            Format::Responses,
            "https://api.perplexity.ai",
            &["PERPLEXITY_BASE_URL"],
            "PERPLEXITY_API_KEY",
        )
    },
    BuiltIn {
        name: "ollama",
        format: Format::Ollama,
        base_url: Some("http://127.0.0.1:11434"),
        base_url_variables: &["OLLAMA_BASE_URL", "OLLAMA_HOST"],
        ..CUSTOM
    },
    cli("claude-code", Format::ClaudeCode, "claude", "CLAUDE_CODE_COMMAND"),
    cli("codex-cli", Format::CodexCli, "codex", "CODEX_CLI_COMMAND"),
    cli("gemini", Format::Gemini, "gemini", "GEMINI_COMMAND"),
    cli("opencode", Format::Opencode, "opencode", "OPENCODE_COMMAND"),
    cli("mistral_vibe", Format::MistralVibe, "vibe", "MISTRAL_VIBE_COMMAND"),
    cli("hermes", Format::Hermes, "hermes", "HERMES_COMMAND"),
    // It is also installed as `code`, but that is usually VS Code.
    cli("every_code", Format::EveryCode, "coder", "EVERY_CODE_COMMAND"),
    BuiltIn {
        base_url: Some("https://jules.googleapis.com/v1alpha"),
        key_variable: Some("JULES_API_KEY"),
        ..cli("jules", Format::Jules, "jules", "JULES_COMMAND")
    },
];

pub fn find(name: &str) -> Option<&'static BuiltIn> {
    BUILT_IN.iter().find(|provider| provider.name == name)
}
