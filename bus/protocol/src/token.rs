//! Tokens. One names its workspace and agent, so it is all that a client needs besides the address.

use std::{fmt, str::FromStr};

use base64::{Engine, engine::general_purpose::URL_SAFE_NO_PAD};

use crate::{Code, Name, Refusal, Workspace, sha256};

/// `crewbus.<workspace>.<name>.<256 random bits>`. The bus keeps only its hash.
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

    /// Reads an HTTP `Authorization` header. The enroller has no business over HTTP.
    pub fn from_bearer(header: Option<&str>) -> Result<Self, Refusal> {
        let words =
            header.and_then(|value| value.split_once(' ')).filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer"));
        let token = words.and_then(|(_, token)| token.parse::<Self>().ok()).filter(|token| !token.name.is_enroller());
        token.ok_or_else(|| {
            Code::Unauthenticated
                .because("send `Authorization: Bearer TOKEN`, with a token from `crewbus token issue NAME`")
        })
    }

    /// The token as its holder sends it. There is no `Display`, so it cannot reach a log by accident.
    pub fn reveal(&self) -> String {
        format!("crewbus.{}.{}.{}", self.workspace, self.name, self.secret)
    }

    pub fn hash(&self) -> String {
        sha256(self.reveal())
    }
}

impl FromStr for Token {
    type Err = Refusal;

    fn from_str(text: &str) -> Result<Self, Refusal> {
        if let ["crewbus", workspace, name, secret] = text.trim().splitn(4, '.').collect::<Vec<_>>()[..]
            && let (Ok(workspace), Ok(name)) = (workspace.parse(), name.parse())
        {
            return Ok(Self { workspace, name, secret: secret.to_owned() });
        }
        Err(Code::Unauthenticated
            .because("that is not a crewbus token; the Chief makes one with `crewbus token issue NAME`"))
    }
}

impl fmt::Debug for Token {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "a token of {} in {}", self.name, self.workspace)
    }
}
