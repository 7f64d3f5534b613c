//! The top-level help, which lists the commands in groups, and the examples in each command's own help.

use clap::{Command, CommandFactory};

use crate::{args::Cli, output::BOLD};

const GETTING_STARTED: &str = "\
  crewbus init                       Set up this git repository for crewbus
  crewbus start                      Start the bus, a judge and your workers
  crewbus task add \"Fix the parser\"  Give them work
  crewbus chief                      Answer their questions
  crewbus ship                       Merge the checked work into your branch";

const FOOTER: &str = "\
`crewbus COMMAND --help` shows a command's flags and examples. `crewbus help --all` describes every command.
Exit codes: 0 done, 1 bad input or failure, 2 usage, 3 refused, 4 bus unreachable or outcome unknown.";

struct Group {
    title: &'static str,
    /// `--help` describes each command of a common group. Of the other groups it gives only the commands' names.
    is_common: bool,
    /// Command lines, without the leading `crewbus`. A command belongs to the group that has its examples.
    examples: &'static [&'static str],
}

const GROUPS: &[Group] = &[
    Group {
        title: "Running a crew",
        is_common: true,
        examples: &[
            "demo --stay",
            "init",
            r#"init --harness claude-code --check "make test" --yes"#,
            "start",
            r#"task add "Fix the login timeout" --files src/login"#,
            "task plan plan.yml",
            "task show t-1",
            "chief",
            r#"task rework t-2 --note "Keep the old flag""#,
            "ship",
            "ship --except t-3",
            "stop",
        ],
    },
    Group {
        title: "Watching it",
        is_common: true,
        examples: &[
            "status --watch",
            "dashboard",
            "brief",
            "why t-4",
            "why src/login.rs",
            "log --agent ana --since 2h",
            "cost --month last --by model",
            "doctor",
        ],
    },
    Group {
        title: "Questions for you",
        is_common: true,
        examples: &["escalations --all", r#"decide 7c1e4b0a keep --note "Two users need it""#],
    },
    Group {
        title: "Adding agents",
        is_common: false,
        examples: &[
            "work ana --with codex",
            "work bo --until-idle -- ./my-agent",
            "judge --until-idle",
            "run ana --lease port:8080 -- make serve",
            "agent apply agents/",
            r#"agent pause ana --reason "It is looping""#,
            "role show triage",
            "skill add sql skills/sql.md",
            "budget set --agent ana --usd 20 --per day",
            "price set 'claude-sonnet-*' --input 3 --output 15",
            "token issue ana",
            "invite ana",
            "a2a add https://agent.example --name rates",
            "ofp start ana weather",
            r#"ofp say "Do we ship today?""#,
            "ofp follow",
        ],
    },
    Group {
        title: "For agents",
        is_common: false,
        examples: &[
            "lease acquire src/db port:5432 --ttl 2m --wait 30s",
            r#"send bo "The schema has changed""#,
            "inbox --wait 30s",
            r#"escalate --summary "Drop XML?" --impact "Two days" --option drop --option keep"#,
            "decision 7c1e4b0a --wait 10m",
            "withdraw 7c1e4b0a",
            r#"assumption add paging "The API lists every record""#,
            r#"entity write ticket:7 '{"state": "open"}' --revision 0"#,
            "policy set ticket optimistic",
            r#"memory add src/db "Migrations must be reversible""#,
            "usage record --model small --tokens-in 900",
        ],
    },
    Group {
        title: "Models and tools",
        is_common: false,
        examples: &[
            r#"ask ollama:llama3 "Name a colour""#,
            "provider list",
            "prompt deploy prompts/",
            "eval run evals/capitals.yml",
            r#"decisions mark d-1 corrected --note "It was spam""#,
            "tool publish tools/",
            r#"tool call get_lead '{"id": 7}'"#,
            "credential set crm_key",
            "audit",
        ],
    },
    Group {
        title: "Operating",
        is_common: false,
        examples: &[
            "up --port 0 --http-port 0",
            r#"notify set --command 'notify-send "$CREWBUS_NOTICE"'"#,
            "backup crew.jsonl",
            "restore crew.jsonl",
            "ledger verify",
            "workspace add shop",
            "serve lease delegation",
            "services",
            "broker-config ./broker",
            "broker broker/nats.conf",
            "completions bash",
        ],
    },
    Group { title: "Run by a harness", is_common: false, examples: &["mcp", "hook claude-code"] },
];

impl Group {
    fn command_names(&self) -> Vec<&'static str> {
        let mut names: Vec<_> = self.examples.iter().map(|example| command_name(example)).collect();
        names.dedup();
        names
    }

    /// The title, and a line that describes each command.
    fn describe(&self, program: &Command) -> String {
        let mut text = heading(self.title);
        for command in self.command_names().into_iter().filter_map(|name| program.find_subcommand(name)) {
            text += &format!("  {:<15}{}\n", command.get_name(), command.get_about().unwrap_or_default());
        }
        text
    }

    /// One line, with the title and the commands' names.
    fn summarize(&self) -> String {
        format!("  {:<18}{}\n", self.title, self.command_names().join(", "))
    }
}

fn heading(title: &str) -> String {
    format!("\n{BOLD}{title}:{BOLD:#}\n")
}

fn command_name(example: &str) -> &str {
    example.split(' ').next().unwrap_or_default()
}

fn examples() -> impl Iterator<Item = &'static str> {
    GROUPS.iter().flat_map(|group| group.examples).copied()
}

/// Adds a command's examples to its help. An example with no arguments shows nothing new, and is left out.
fn with_examples(command: Command) -> Command {
    let own = examples().filter(|example| command_name(example) == command.get_name() && example.contains(' '));
    let lines: String = own.map(|example| format!("\n  crewbus {example}")).collect();
    if lines.is_empty() {
        return command;
    }
    let notes = command.get_after_help().map(|notes| format!("{notes}\n\n")).unwrap_or_default();
    command.after_help(format!("{notes}{BOLD}Examples:{BOLD:#}{lines}"))
}

/// Gives the program a help page with this list of commands.
fn with_page(program: Command, commands: &str) -> Command {
    let start = heading("To get started");
    let options = heading("Options");
    program.help_template(format!(
        "{{about}}\n\n{{usage-heading}} {{usage}}\n{start}  {GETTING_STARTED}\n{commands}{options}{{options}}\n\n{FOOTER}"
    ))
}

/// The whole command line, with the short help page that `--help` prints.
pub fn command() -> Command {
    let program = Cli::command().mut_subcommands(with_examples);
    let mut commands = String::new();
    for group in GROUPS.iter().filter(|group| group.is_common) {
        commands += &group.describe(&program);
    }
    commands += &heading("More commands");
    for group in GROUPS.iter().filter(|group| !group.is_common) {
        commands += &group.summarize();
    }
    with_page(program, &commands)
}

/// The page that `crewbus help --all` prints.
pub fn all_commands() -> String {
    let program = Cli::command();
    let commands: String = GROUPS.iter().map(|group| group.describe(&program)).collect();
    with_page(program, &commands).render_help().ansi().to_string()
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The names of the commands that have a line of their own on a help page.
    fn described(page: &str) -> Vec<String> {
        let program = Cli::command();
        let has_line = |command: &&Command| page.contains(&format!("\n  {:<15}", command.get_name()));
        program.get_subcommands().filter(has_line).map(|command| command.get_name().to_owned()).collect()
    }

    #[test]
    fn the_short_help_describes_sixteen_commands_and_the_full_help_describes_all() {
        let short = command().render_help().to_string();
        assert_eq!(described(&short).len(), 16);

        let program = Cli::command();
        let visible: Vec<_> =
            program.get_subcommands().filter(|command| !command.is_hide_set()).map(Command::get_name).collect();
        assert_eq!(described(&all_commands()), visible);
        for name in visible {
            assert!(short.split([' ', ',', '\n']).any(|word| word == name), "--help does not name {name}");
        }
    }

    #[test]
    fn every_example_parses() {
        for example in examples() {
            let words = shlex::split(&format!("crewbus {example}")).unwrap();
            command().try_get_matches_from(words).unwrap_or_else(|error| panic!("{example}: {error}"));
        }
    }
}
