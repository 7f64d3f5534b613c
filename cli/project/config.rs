//! `.crewbus/config.toml`.

use std::{collections::BTreeMap, time::Duration};

use crewbus_protocol::{Code, Refusal, Repository, limits};
use serde::Deserialize;

use crate::input::{at_line, decode};

pub const PATH: &str = ".crewbus/config.toml";
pub const MAX_BYTES: usize = limits::MIB;
const CHECK_TIMEOUT: Duration = Duration::from_secs(15 * 60);

#[derive(Debug, Default, PartialEq, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Config {
    /// The user's branch.
    pub base: Option<String>,
    /// Names the repository in place of its root commit.
    pub repository: Option<Repository>,
    /// Prepares a checkout, before an attempt and before a check.
    pub setup: Option<String>,
    #[serde(default, with = "humantime_serde")]
    check_timeout: Option<Duration>,
    #[serde(default)]
    pub checks: BTreeMap<String, String>,
}

impl Config {
    pub fn parse(bytes: &[u8]) -> Result<Self, Refusal> {
        if bytes.len() > MAX_BYTES {
            return Err(
                Code::TooLarge.because(format!("{PATH} is over {MAX_BYTES} bytes; move long commands into scripts"))
            );
        }
        // A carriage return inside a command of several lines would reach the shell.
        let text = decode(bytes, PATH)?.replace("\r\n", "\n");
        let config: Self = toml::from_str(&text).map_err(|error| {
            let before = &text.as_bytes()[..error.span().map_or(0, |span| span.start)];
            at_line(PATH, 1 + before.iter().filter(|byte| **byte == b'\n').count(), error.message())
        })?;
        if let Some(name) =
            ["base", "repository", "setup", "check_timeout"].into_iter().find(|name| config.checks.contains_key(*name))
        {
            return Err(Refusal::invalid(
                &format!("checks.{name}"),
                format!("in {PATH}, put `{name}` above the line [checks]"),
            ));
        }
        match config.checks.iter().find(|(_, command)| command.trim().is_empty()) {
            Some((name, _)) => Err(Refusal::invalid(
                &format!("checks.{name}"),
                format!("an empty command in {PATH} would pass anything; write one"),
            )),
            None => Ok(config),
        }
    }

    /// The command of the check with this name, in any case.
    pub fn check(&self, name: &str) -> Option<&String> {
        self.checks.get(name).or_else(|| Some(self.checks.iter().find(|(own, _)| own.eq_ignore_ascii_case(name))?.1))
    }

    pub fn check_timeout(&self) -> Duration {
        self.check_timeout.unwrap_or(CHECK_TIMEOUT)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_reads_the_same_as_windows_saves_it() {
        let text = "base = \"main\"\ncheck_timeout = \"2m\"\n\n[checks]\nDefault = '''\nmake\nmake test'''\n";
        let clean = Config::parse(text.as_bytes()).unwrap();
        assert_eq!(
            (clean.check("default").unwrap().as_str(), clean.check_timeout().as_secs()),
            ("make\nmake test", 120)
        );
        let windows = format!("\u{feff}{}", text.replace('\n', "\r\n"));
        let utf16: Vec<u8> = windows.encode_utf16().flat_map(u16::to_le_bytes).collect();
        assert_eq!(Config::parse(windows.as_bytes()).as_ref(), Ok(&clean));
        assert_eq!(Config::parse(&utf16), Ok(clean));
    }

    #[test]
    fn a_mistake_is_reported_with_its_line() {
        let refusal = Config::parse(b"base = \"main\"\n\n[check]\ndefault = \"make\"").unwrap_err();
        assert!(refusal.message.contains("line 3: unknown field `check`"), "{refusal}");
        assert!(Config::parse(b"[checks]\ndefault = \" \"").unwrap_err().message.contains("would pass anything"));
    }
}
