//! Running `crewbus` commands as the Chief or as an agent.

use std::{
    path::{Path, PathBuf},
    process::Command,
};

use serde_json::Value;

use super::{Process, crewbus, until};

/// Someone who runs `crewbus` commands, with an identity, a working directory and environment variables.
#[derive(Clone)]
pub struct Caller {
    home: PathBuf,
    directory: PathBuf,
    variables: Vec<(String, String)>,
    /// Whether its commands get the flag `--chief`.
    is_chief: bool,
}

/// How a command that ran with `--json` ended.
pub struct Reply {
    /// Its exit code.
    pub code: i32,
    /// What it printed.
    pub json: Value,
}

impl Caller {
    /// The Chief of the bus whose `CREWBUS_HOME` is `home`. Its commands run in that folder.
    pub fn chief(home: &Path) -> Self {
        Self { home: home.to_owned(), directory: home.to_owned(), variables: Vec::new(), is_chief: true }
    }

    /// The same caller without `--chief`. It has no identity unless its environment holds a token.
    pub fn anonymous(self) -> Self {
        Self { is_chief: false, ..self }
    }

    /// The same caller in another working directory.
    pub fn at(&self, directory: &Path) -> Self {
        Self { directory: directory.to_owned(), ..self.clone() }
    }

    /// The same caller with one more environment variable.
    pub fn with(&self, name: &str, value: &str) -> Self {
        let mut caller = self.clone();
        caller.variables.push((name.to_owned(), value.to_owned()));
        caller
    }

    /// Issues a token for `name`, and returns it.
    pub fn issue(&self, name: &str, role: &str) -> String {
        let reply = self.ok(&["token", "issue", name, "--role", role]);
        reply["token"].as_str().unwrap().to_owned()
    }

    /// Issues a token for `name`, and returns a caller that uses it.
    pub fn enrol(&self, name: &str, role: &str) -> Self {
        let token = self.issue(name, role);
        self.with("CREWBUS_TOKEN", &token).anonymous()
    }

    /// A `crewbus` command for this caller, to which the test adds the arguments.
    pub fn command(&self) -> Command {
        let mut command = crewbus(&self.home);
        command.current_dir(&self.directory).envs(self.variables.iter().cloned());
        if self.is_chief {
            command.arg("--chief");
        }
        command
    }

    /// Starts a command with `--json` in the background.
    pub fn spawn(&self, args: &[&str]) -> Process {
        Process::spawn(self.command().arg("--json").args(args))
    }

    /// Starts a worker in the background: `crewbus work NAME FLAGS -- sh -c SCRIPT`.
    pub fn work(&self, name: &str, flags: &[&str], script: &str) -> Process {
        let args = [&["work", name], flags, &["--", "sh", "-c", script]].concat();
        self.spawn(&args)
    }

    /// Runs the worker `ana` and a judge until no task can make progress.
    pub fn work_until_idle(&self, script: &str) {
        let mut worker = self.work("ana", &["--until-idle"], script);
        let mut judge = self.spawn(&["judge", "--until-idle"]);
        assert_eq!(worker.exit_code(), 0);
        assert_eq!(judge.exit_code(), 0);
    }

    /// Runs the worker `ana`, with no judge, until it has submitted all these tasks.
    pub fn submit_all(&self, ids: &[String], script: &str) {
        let mut worker = self.work("ana", &[], script);
        for id in ids {
            self.until_task(id, "verifying");
        }
        assert_eq!(worker.terminate(), 0);
    }

    /// Runs a command with `--json`. It may succeed or fail.
    #[track_caller]
    pub fn call(&self, args: &[&str]) -> Reply {
        let output = self.command().arg("--json").args(args).output().unwrap();
        let Ok(json) = serde_json::from_slice(&output.stdout) else {
            panic!("{args:?} printed no JSON object: {output:?}");
        };
        Reply { code: output.status.code().unwrap(), json }
    }

    /// Runs a command that must succeed, and returns its JSON.
    #[track_caller]
    pub fn ok(&self, args: &[&str]) -> Value {
        let Reply { code, json } = self.call(args);
        assert_eq!(code, 0, "{args:?}: {json}");
        assert_eq!(json["ok"], true, "{args:?}: {json}");
        json
    }

    /// Runs a command that must fail with the error code `expected` and its exit code. Returns the `error` object.
    #[track_caller]
    pub fn refused(&self, args: &[&str], expected: &str) -> Value {
        let expected_exit_code = match expected {
            "invalid" | "too_large" => 1,
            "unavailable" => 4,
            _ => 3,
        };

        let Reply { code, json } = self.call(args);
        assert_eq!(json["error"]["code"], expected, "{args:?}: {json}");
        assert_eq!(code, expected_exit_code, "{args:?}: {json}");
        json["error"].clone()
    }

    /// Like [`Self::refused`], but returns only the error's message.
    #[track_caller]
    pub fn refusal_message(&self, args: &[&str], expected: &str) -> String {
        let error = self.refused(args, expected);
        error["message"].as_str().unwrap().to_owned()
    }

    /// Runs a command without `--json`, and returns what a person would see: its stdout and then its stderr.
    pub fn text(&self, args: &[&str]) -> String {
        let output = self.command().args(args).output().unwrap();
        String::from_utf8([output.stdout, output.stderr].concat()).unwrap()
    }

    /// Adds a task, and returns its id.
    pub fn add(&self, title: &str, flags: &[&str]) -> String {
        let args = [&["task", "add", title], flags].concat();
        self.ok(&args)["task"]["id"].as_str().unwrap().to_owned()
    }

    /// The task, as `task show` gives it.
    pub fn task(&self, id: &str) -> Value {
        self.ok(&["task", "show", id])["task"].clone()
    }

    /// Waits until the task is in `state`.
    #[track_caller]
    pub fn until_task(&self, id: &str, state: &str) {
        until(&format!("{id} is {state}"), || self.task(id)["state"] == state);
    }

    /// The open escalations.
    pub fn questions(&self) -> Vec<Value> {
        self.ok(&["escalations"])["escalations"].as_array().unwrap().clone()
    }

    /// Waits for an open escalation, and returns it. There must be no other.
    #[track_caller]
    pub fn only_question(&self) -> Value {
        until("the Chief is asked", || !self.questions().is_empty());

        let mut questions = self.questions();
        assert_eq!(questions.len(), 1, "{questions:?}");
        questions.remove(0)
    }

    /// Decides the only open escalation with the option `label`.
    #[track_caller]
    pub fn answer(&self, label: &str) -> Value {
        let question = self.only_question();
        self.ok(&["decide", question["escalation_id"].as_str().unwrap(), label])
    }

    /// The ledger's events of one kind, as `log --kind` gives them.
    pub fn events(&self, kind: &str) -> Vec<Value> {
        let log = self.text(&["log", "--json", "--kind", kind]);

        let mut events = Vec::new();
        for line in log.lines() {
            let event: Value = serde_json::from_str(line).unwrap();
            assert!(event["ok"] != false, "the log cannot be read: {event}");
            events.push(event);
        }
        events
    }
}
