//! Who is in a crew, and the command line of each.

use std::{collections::BTreeSet, process::Command};

use anyhow::{Result, anyhow, ensure};
use crewbus_harness::Harness;
use crewbus_protocol::Name;
use crewbus_repo::config::{self, Config, Worker};

use super::member::Duty;
use crate::{HeartbeatOptions, judge::JUDGE};

const MAX_MEMBERS: usize = 128;

/// One process that the settings ask for. When its post changes, it finishes what it has and is started again. A
/// worker reads most of its settings itself, at each attempt, so those are no part of it.
#[derive(Clone, PartialEq)]
pub struct Post {
    pub name: Name,
    pub duty: Duty,
    /// The arguments to run `crewbus` with.
    pub args: Vec<String>,
    /// A worker with a role may be a judge, which reads its entry only when it starts.
    entry: Option<Worker>,
}

fn numbered(name: &str, n: usize) -> Result<Name> {
    format!("{name}-{n}").parse().map_err(|why| anyhow!("{}: {name}-{n}: {why}", config::PATH))
}

/// `in_use` has the names of other projects' crews.
pub fn roster(config: &Config, heartbeat: HeartbeatOptions, in_use: &BTreeSet<Name>) -> Result<Vec<Post>> {
    let common =
        ["--chief".to_owned(), "--quiet".to_owned(), format!("--heartbeat={}ms", heartbeat.interval.as_millis())];
    let mut posts = Vec::new();
    for (entry, worker) in &config.workers {
        let count = worker.count.map_or(1, |count| count.0);
        for n in 1..=count {
            let name = if count == 1 { entry.clone() } else { numbered(entry.as_str(), n)? };
            let mut args = vec!["work".to_owned(), name.to_string(), format!("--entry={entry}")];
            args.extend(worker.role.iter().map(|role| format!("--role={role}")));
            args.extend(worker.capabilities.iter().map(|capability| format!("--capability={capability}")));
            args.extend(common.clone());
            posts.push(Post { name, duty: Duty::Worker, args, entry: worker.role.as_ref().map(|_| worker.clone()) });
        }
    }
    let judge = |name: &Name, script: Option<&String>| {
        let mut args = vec![JUDGE.to_owned(), name.to_string()];
        args.extend(common.clone());
        args.extend(script.into_iter().flat_map(|script| ["--", "/bin/sh", "-c", script]).map(str::to_owned));
        Post { name: name.clone(), duty: Duty::Judge, args, entry: None }
    };
    posts.extend(config.judges.iter().map(|(name, own)| judge(name, own.command.as_ref().map(|script| &script.0))));
    if config.judges.is_empty() {
        let mut names = JUDGE.parse().into_iter().chain((2..).flat_map(|n| numbered(JUDGE, n)));
        posts.extend(names.find(|name| !in_use.contains(name)).map(|name| judge(&name, None)));
    }
    let mut names = BTreeSet::new();
    for Post { name, .. } in &posts {
        ensure!(names.insert(name), "{} gives two members the name {name}", config::PATH);
        ensure!(!in_use.contains(name), "another project's crew has a {name}; choose another name in {}", config::PATH);
    }
    ensure!(names.len() <= MAX_MEMBERS, "{} names over {MAX_MEMBERS} workers and judges", config::PATH);
    Ok(posts)
}

/// A worker whose program is missing would use up a task's attempts in seconds. One that `setup` may install is not judged.
pub fn require_programs(config: &Config) -> Result<()> {
    for (name, worker) in &config.workers {
        if let Some(harness) = worker.with.as_deref().and_then(Harness::named) {
            let program = harness.program();
            let package = harness.package();
            ensure!(which::which(program).is_ok(), "{name} needs `{program}` on PATH; run `npm install -g {package}`");
        }
        let first = worker.command.as_ref().and_then(|script| script.0.split_whitespace().next());
        let is_plain = |word: &&str| word.chars().all(|c| c.is_ascii_alphanumeric() || "-_".contains(c));
        if let Some(program) = first.filter(is_plain).filter(|_| config.setup.is_none()) {
            let found = Command::new("sh").args(["-c", r#"command -v -- "$0""#, program]).output()?.status.success();
            ensure!(found, "{name} runs `{program}`, which is not on PATH; install it, or correct {}", config::PATH);
        }
    }
    Ok(())
}
