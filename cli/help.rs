//! What `--help` adds to each command's own flags: the groups, and examples. Also the shells' completions.

use std::fmt::Write;

use anyhow::Result;
use clap::{Command, CommandFactory};
use clap_complete::Shell;
use serde_json::json;

use crate::{args::Cli, output::BOLD, session::Session};

const FIRST: &str = "\
  crewbus init                       Attach this git repository, and choose its check
  crewbus start                      Start the bus, a judge and your workers
  crewbus task add \"Fix the parser\"  Give them work
  crewbus chief                      Answer their questions
  crewbus ship                       Take the checked work into your branch";

const LAST: &str = "`crewbus COMMAND --help` has its flags and examples.\n\
                    Exit codes: 0 done, 1 bad input or failure, 2 usage, 3 refused, 4 bus unreachable or outcome unknown.";

/// Each line is an example. A command is listed where its first one is.
const GROUPS: [(&str, &str); 8] = [
    (
        "Running a crew",
        r#"demo --stay
           init
           init --harness claude-code --check "make test" --yes
           start
           task add "Fix the login timeout" --files src/login
           task plan plan.yml
           task show t-1
           chief
           ship
           stop"#,
    ),
    (
        "Watching it",
        r#"status --watch
           dashboard
           brief
           why t-4
           why src/login.rs
           log --agent ana --since 2h
           cost --month last --by model
           doctor"#,
    ),
    (
        "Questions for you",
        r#"escalations --all
           decide 7c1e4b0a keep --note "Two users need it"
           notify set --command 'notify-send "$CREWBUS_NOTICE"'"#,
    ),
    (
        "Adding agents",
        r#"work ana --with codex
           work bo --until-idle -- ./my-agent
           judge --until-idle
           run ana --lease port:8080 -- make serve
           agent apply agents/
           agent pause ana --reason "It is looping"
           role show triage
           skill add sql skills/sql.md
           budget set --agent ana --usd 20 --per day
           price set 'claude-sonnet-*' --input 3 --output 15
           token issue ana
           invite ana
           a2a add https://agent.example --name rates
           ofp start ana weather
           ofp say "Do we ship today?"
           ofp follow"#,
    ),
    (
        "For agents",
        r#"lease acquire src/db port:5432 --ttl 2m --wait 30s
           send bo "The schema has changed"
           inbox --wait 30s
           escalate --summary "Drop XML?" --impact "Two days" --option drop --option keep
           decision 7c1e4b0a --wait 10m
           withdraw 7c1e4b0a
           assumption add paging "The API lists every record"
           entity write ticket:7 '{"state": "open"}' --revision 0
           policy set ticket optimistic
           memory add src/db "Migrations must be reversible"
           usage record --model small --tokens-in 900"#,
    ),
    (
        "Models and tools",
        r#"ask ollama:llama3 "Name a colour"
           provider list
           prompt deploy prompts/
           eval run evals/capitals.yml
           decisions mark d-1 corrected --note "It was spam"
           tool publish tools/
           tool call get_lead '{"id": 7}'
           credential set crm_key
           audit"#,
    ),
    (
        "Operating",
        r#"up --port 0 --http-port 0
           backup crew.jsonl
           restore crew.jsonl
           ledger verify
           workspace add shop
           serve lease delegation
           services
           broker-config ./broker
           broker broker/nats.conf
           completions bash"#,
    ),
    ("Run by a harness", "mcp\nhook claude-code"),
];

fn name(example: &str) -> &str {
    example.split(' ').next().unwrap_or_default()
}

fn examples() -> impl Iterator<Item = &'static str> {
    GROUPS.iter().flat_map(|(_, examples)| examples.lines()).map(str::trim)
}

fn with_examples(command: Command) -> Command {
    let own = examples().filter(|example| name(example) == command.get_name() && example.contains(' '));
    let own = String::from_iter(own.map(|example| format!("\n  crewbus {example}")));
    if own.is_empty() {
        return command;
    }
    let notes = command.get_after_help().map(|notes| format!("{notes}\n\n")).unwrap_or_default();
    command.after_help(format!("{notes}{BOLD}Examples:{BOLD:#}{own}"))
}

pub fn command() -> Command {
    let command = Cli::command().mut_subcommands(with_examples);
    let mut page =
        format!("{{about}}\n\n{{usage-heading}} {{usage}}\n\n{BOLD}Five commands are enough:{BOLD:#}\n{FIRST}\n");
    for (title, examples) in GROUPS {
        let mut names = Vec::from_iter(examples.lines().map(|example| name(example.trim())));
        names.dedup();
        _ = writeln!(page, "\n{BOLD}{title}:{BOLD:#}");
        for one in names.into_iter().filter_map(|name| command.find_subcommand(name)) {
            _ = writeln!(page, "  {:<15}{}", one.get_name(), one.get_about().unwrap_or_default());
        }
    }
    command.help_template(format!("{page}\n{BOLD}Options:{BOLD:#}\n{{options}}\n\n{LAST}"))
}

pub fn complete(shell: Shell, session: &Session) -> Result<()> {
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Cli::command(), "crewbus", &mut script);
    let script = String::from_utf8(script)?;
    session.show(&json!({ "script": script }), |_| script.clone())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_command_is_in_a_group_and_every_example_parses() {
        for one in command().get_subcommands().filter(|one| !one.is_hide_set()) {
            assert!(examples().any(|example| name(example) == one.get_name()), "{} is in no group", one.get_name());
        }
        for example in examples() {
            let words = shlex::split(&format!("crewbus {example}")).unwrap();
            command().try_get_matches_from(words).unwrap_or_else(|error| panic!("{example}: {error}"));
        }
    }
}
