//! A guess at the project's check, from the files at its top.

use std::path::Path;

use crewbus_protocol::limits::MIB;
use serde_json::Value;

use crate::input::read_text;

/// A file, and the command that tests a project which has it.
const TESTED_BY: [(&str, &str); 9] = [
    ("Cargo.toml", "cargo test"),
    ("go.mod", "go test ./..."),
    ("uv.lock", "uv run pytest"),
    ("pytest.ini", "python3 -m pytest"),
    ("pyproject.toml", "python3 -m pytest"),
    ("pom.xml", "mvn -q test"),
    ("gradlew", "./gradlew test"),
    ("mix.exs", "mix test"),
    ("Gemfile", "bundle exec rake test"),
];
/// A lockfile, with the commands that test and that install.
const NODE: [(&str, &str, &str); 4] = [
    ("pnpm-lock.yaml", "pnpm test", "pnpm install --frozen-lockfile"),
    ("yarn.lock", "yarn test", "yarn install --frozen-lockfile"),
    ("bun.lock", "bun run test", "bun install --frozen-lockfile"),
    ("package-lock.json", "npm test", "npm ci"),
];

/// The check, and the setup that it needs in a new worktree.
pub fn check(top: &Path) -> Option<(&'static str, Option<&'static str>)> {
    let (has, text) =
        (|file: &str| top.join(file).exists(), |file: &str| read_text(&top.join(file), MIB).unwrap_or_default());
    let package: Value = serde_json::from_str(&text("package.json")).unwrap_or_default();
    // `npm init` writes a test script that only fails.
    if package["scripts"]["test"].as_str().is_some_and(|script| !script.contains("no test specified")) {
        return Some(
            NODE.into_iter()
                .find(|(file, ..)| has(file))
                .map_or(("npm test", None), |(_, test, install)| (test, Some(install))),
        );
    }
    let by_make = text("Makefile").lines().any(|line| line.starts_with("test:")).then_some("make test");
    Some((TESTED_BY.into_iter().find(|(file, _)| has(file)).map(|(_, test)| test).or(by_make)?, None))
}
