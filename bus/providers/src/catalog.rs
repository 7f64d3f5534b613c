//! The providers that need no settings but a key or a program.

use serde::Deserialize;

/// How a provider is spoken to.
#[derive(Clone, Copy, Debug, Deserialize, PartialEq)]
#[serde(rename_all = "snake_case")]
pub enum Format {
    Chat,
    Responses,
    Messages,
    Ollama,
    /// The prompt on standard input, and the answer on standard output.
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

/// Those that depart from their format.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Vendor {
    Plain,
    Deepseek,
    Qwen,
    Perplexity,
}

pub struct BuiltIn {
    pub name: &'static str,
    pub format: Format,
    pub vendor: Vendor,
    pub base_url: Option<&'static str>,
    /// The first that is set wins.
    pub base_variables: &'static [&'static str],
    pub key_variable: Option<&'static str>,
    /// Few have one, since a default goes stale and then costs money or fails.
    pub model: Option<&'static str>,
    /// Its name, and the variable that names another.
    pub program: Option<(&'static str, &'static str)>,
}

pub const OLLAMA_PORT: u16 = 11434;
pub const SONAR: &str = "perplexity/sonar";
const OPENAI: &str = "https://api.openai.com/v1";
const DASHSCOPE: &str = "https://dashscope-intl.aliyuncs.com/compatible-mode/v1";

/// What a name from the settings starts with.
pub const BLANK: BuiltIn = BuiltIn {
    name: "",
    format: Format::Chat,
    vendor: Vendor::Plain,
    base_url: None,
    base_variables: &[],
    key_variable: None,
    model: None,
    program: None,
};

const fn api(
    name: &'static str,
    format: Format,
    url: &'static str,
    base_variables: &'static [&'static str],
    key: &'static str,
) -> BuiltIn {
    BuiltIn { name, format, base_url: Some(url), base_variables, key_variable: Some(key), ..BLANK }
}

const fn cli(name: &'static str, format: Format, program: &'static str, variable: &'static str) -> BuiltIn {
    BuiltIn { name, format, program: Some((program, variable)), ..BLANK }
}

pub static BUILT_IN: [BuiltIn; 16] = [
    api("claude", Format::Messages, "https://api.anthropic.com", &["ANTHROPIC_BASE_URL"], "ANTHROPIC_API_KEY"),
    api("openai", Format::Chat, OPENAI, &["OPENAI_BASE_URL"], "OPENAI_API_KEY"),
    api("codex", Format::Responses, OPENAI, &["OPENAI_BASE_URL"], "OPENAI_API_KEY"),
    BuiltIn { model: Some("o1"), ..api("o1", Format::Responses, OPENAI, &["OPENAI_BASE_URL"], "OPENAI_API_KEY") },
    BuiltIn {
        vendor: Vendor::Deepseek,
        model: Some("deepseek-v4-flash"),
        ..api("deepseek", Format::Chat, "https://api.deepseek.com", &["DEEPSEEK_BASE_URL"], "DEEPSEEK_API_KEY")
    },
    BuiltIn {
        vendor: Vendor::Qwen,
        ..api("qwen", Format::Chat, DASHSCOPE, &["DASHSCOPE_BASE_URL"], "DASHSCOPE_API_KEY")
    },
    BuiltIn {
        vendor: Vendor::Perplexity,
        model: Some(SONAR),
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
        base_variables: &["OLLAMA_BASE_URL", "OLLAMA_HOST"],
        ..BLANK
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

impl Format {
    pub fn is_api(self) -> bool {
        matches!(self, Self::Chat | Self::Responses | Self::Messages | Self::Ollama)
    }
}

pub fn find(name: &str) -> Option<&'static BuiltIn> {
    BUILT_IN.iter().find(|known| known.name == name)
}
