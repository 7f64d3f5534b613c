//! Access tokens. A token includes its workspace and its agent's name, so a client needs only that and the address.

use std::{fmt, str::FromStr};

use base64::{Engine, engine::general_purpose::URL_SAFE_NO_PAD};

use super::error::{Code, Refusal};
use crate::{Name, Workspace, sha256};

/// `crewbus.<workspace>.<name>.<256 random bits>`. The bus stores only its hash.
#[derive(Clone, PartialEq, Eq)]
pub struct Token {
    pub workspace: Workspace,
    pub name: Name,
    secret: String,
}

/// 256 random bits as URL-safe text.
pub fn random_secret() -> String {
    let mut bytes = [0; 32];
    getrandom::fill(&mut bytes).expect("the system has a source of randomness");
    URL_SAFE_NO_PAD.encode(bytes)
}

impl Token {
    pub fn generate(workspace: Workspace, name: Name) -> Self {
        Self { workspace, name, secret: random_secret() }
    }

    /// Reads the value of an HTTP `Authorization` header. The enroller's token is not accepted over HTTP.
    pub fn from_bearer(header: Option<&str>) -> Result<Self, Refusal> {
        if let Some((scheme, text)) = header.and_then(|value| value.split_once(' '))
            && scheme.eq_ignore_ascii_case("bearer")
            && let Some(token) = Self::parse(text)
            && !token.name.is_enroller()
        {
            return Ok(token);
        }
        let message = "send `Authorization: Bearer TOKEN`, with a token from `crewbus token issue NAME`";
        Err(Code::Unauthenticated.because(message))
    }

    /// The token as its holder sends it. There is no `Display`, so that it cannot reach a log by accident.
    pub fn reveal(&self) -> String {
        format!("crewbus.{}.{}.{}", self.workspace, self.name, self.secret)
    }

    /// The hash that the bus stores.
    pub fn hash(&self) -> String {
        sha256(self.reveal())
    }

    fn parse(text: &str) -> Option<Self> {
        let parts: Vec<_> = text.trim().splitn(4, '.').collect();
        let ["crewbus", workspace, name, secret] = parts[..] else { return None };
        Some(Self { workspace: workspace.parse().ok()?, name: name.parse().ok()?, secret: secret.to_owned() })
    }
}

impl FromStr for Token {
    type Err = Refusal;

    fn from_str(text: &str) -> Result<Self, Refusal> {
        let message = "that is not a crewbus token; the Chief makes one with `crewbus token issue NAME`";
        Self::parse(text).ok_or_else(|| Code::Unauthenticated.because(message))
    }
}

impl fmt::Debug for Token {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "a token of {} in {}", self.name, self.workspace)
    }
}
