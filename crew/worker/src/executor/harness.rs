//! Runs an attempt with a coding harness, such as Claude Code.
//!
//! We parse a harness's output. So we know what it used, and whether something other than the task has stopped it.

use std::{
    ffi::OsString,
    fs,
    io::{self, BufRead, BufReader, PipeWriter, Read, Write},
    sync::{Arc, Mutex, MutexGuard},
};

use anyhow::{Context, Result, ensure};
use async_trait::async_trait;
use crewbus_exec::{Launch, Secrets, helper};
use crewbus_harness::{Harness, Invocation, LaunchOptions, Obstacle, Permission, Permissions, Transcript};
use crewbus_protocol::{
    limits::{KIB, MIB},
    text_tail, truncate_to_json_bytes,
};

use super::{
    Assignment, Executor, PreparedSlot, SessionChoice,
    link::{AttemptLink, ExecutorEvent},
    meter::{PrintedUsage, reader_for, session_folder},
    process::supervise,
    report::{RunEnd, RunReport},
    sessions::{KeptSession, Session},
};
use crate::brief::{self, BusInterface};

/// How much of a harness's error or last message is reported.
const MAX_MESSAGE_BYTES: usize = 8 * KIB;
/// A longer line, which would be a tool's result, is not parsed. It is logged in pieces, as text.
const MAX_LINE_BYTES: u64 = 16 * MIB as u64;

pub struct HarnessExecutor {
    pub harness: Harness,
    /// The absolute path of the harness's program.
    pub program: OsString,
    pub model: Option<String>,
    /// The user's own arguments, which follow ours.
    pub args: Vec<OsString>,
    /// The commands that it may run when there is no sandbox, besides the check.
    pub allowed_commands: Vec<String>,
    /// Whether it may do anything, even when there is no sandbox.
    pub auto_approve: bool,
}

#[async_trait(?Send)]
impl Executor for HarnessExecutor {
    async fn run(&self, assignment: Assignment<'_>, link: &mut AttemptLink<'_>) -> Result<RunReport> {
        let slot = assignment.slot.context("a harness needs a slot")?;
        let permissions = self.permissions(&slot);
        let may_do_anything = matches!(permissions, Permissions::All);
        let mut launch = slot.launch;
        launch.stdin = assignment.brief + &brief::last_section(assignment.task, BusInterface::Tools);
        let task = assignment.task;
        let kept_session = KeptSession::of(task, &launch.confinement.slot);
        let resumed = kept_session.read().filter(|session| {
            let is_from_last_attempt = session.fence == task.history.last().map(|attempt| attempt.fence);
            slot.session == SessionChoice::ResumeIfKept && session.harness == self.harness && is_from_last_attempt
        });
        let invocation = self.configure(&mut launch, permissions, resumed.as_ref())?;
        if resumed.is_some() {
            kept_session.restore(&invocation.session_folder)?;
            link.send(ExecutorEvent::Note("it continues the session of its last attempt")).await;
        }

        if let Err(end) = link.wait_for_claim().await {
            return Ok(RunReport::without_output(end));
        }
        link.send(ExecutorEvent::Starting(self.harness.display_name())).await;

        let mut usage_reader = reader_for(&launch);
        usage_reader.watch(self.harness, session_folder(&launch, &invocation.session_folder));
        if resumed.is_some() {
            usage_reader.expect_resumed_session(self.harness);
        }
        let mut meter = link.start_meter(usage_reader, &launch, task);
        let printed_usage = meter.printed_usage(self.harness);

        let tree = launch.confinement.slot.tree();
        let capture = link.capture_output()?;
        let shared_transcript = Arc::new(Mutex::new(self.harness.new_transcript()));
        let stdout = parse_in_background(shared_transcript.clone(), printed_usage.clone(), capture.writer()?)?;
        let stderr = parse_in_background(shared_transcript.clone(), printed_usage, capture.writer()?)?;
        let mut process = launch.spawn(stdout, stderr).await?;
        let has_printed_result = || lock(&shared_transcript).is_finished();
        let end = supervise(&mut process, &capture, &tree, link, Some(&mut meter), has_printed_result).await?;
        // This has to be done before the slot's home is cleared.
        let session_id = lock(&shared_transcript).session_id;
        let kept_files = session_id.map(|id| kept_session.save_files(id, &invocation.session_folder));
        let output_tail = process.collect_output(capture).await?;
        let used = meter.finish().await;
        if used.tokens.is_zero() {
            link.send(ExecutorEvent::Note("it has not said that it used any tokens")).await;
        }
        link.send(ExecutorEvent::Used(&used)).await;

        let transcript = std::mem::replace(&mut *lock(&shared_transcript), self.harness.new_transcript());
        if let Some(id) = session_id
            && let Some(kept_files) = kept_files
        {
            let session = Session { harness: self.harness, id, fence: task.fence };
            if let Err(error) = kept_files.and_then(|()| kept_session.save_record(&session)) {
                link.log(format!("its session is not kept for a rework: {error:#}"));
            }
        }

        let is_session_lost = resumed.is_some() && transcript.session_id.is_none() && matches!(end, RunEnd::Exited(_));
        let obstacle = match find_obstacle(&transcript, &end) {
            // The owner has forbidden this in the harness's own settings, so no permission of ours would help.
            Some(Obstacle::Denied(_)) if may_do_anything => transcript.error.is_some().then_some(Obstacle::Failure),
            obstacle => obstacle,
        };
        let output = choose_output(transcript, output_tail, &end, &link.sink.secrets);
        Ok(RunReport { end, output, obstacle, is_session_lost })
    }
}

impl HarnessExecutor {
    fn permissions(&self, slot: &PreparedSlot) -> Permissions {
        if slot.launch.confinement.sandbox.is_enabled() || self.auto_approve {
            return Permissions::All;
        }
        let mut allowed = Vec::new();
        if let Some(check) = &slot.check {
            allowed.push(Permission::Command(check.clone()));
        }
        for command in &self.allowed_commands {
            allowed.push(Permission::Command(command.clone()));
        }
        allowed.extend_from_slice(&slot.granted_permissions);
        Permissions::Listed(allowed)
    }

    /// Writes the harness's settings files, and adds its command line, environment and access to `launch`.
    fn configure(
        &self,
        launch: &mut Launch,
        permissions: Permissions,
        resumed: Option<&Session>,
    ) -> Result<Invocation> {
        let is_sandboxed = launch.confinement.sandbox.is_enabled();
        ensure!(
            launch.confinement.has_network || !is_sandboxed,
            "{} needs the network to reach its model; put network = true under [sandbox.agent]",
            self.harness.display_name()
        );

        let slot_paths = &launch.confinement.slot;
        let settings_folder = slot_paths.scratch().join("harness");
        fs::create_dir(&settings_folder)?;
        let home = if is_sandboxed { slot_paths.home() } else { std::env::home_dir().unwrap_or_default() };
        let invocation = self.harness.prepare_launch(&LaunchOptions {
            run_directory: &settings_folder,
            tree: &slot_paths.tree(),
            home: &home,
            crewbus_program: &helper::crewbus_program()?,
            is_sandboxed,
            permissions,
            model: self.model.as_deref(),
            resume: resumed.map(|session| session.id),
        })?;

        launch.command = vec![self.program.clone()];
        launch.command.extend_from_slice(&invocation.args);
        launch.command.extend_from_slice(&self.args);
        launch.command.extend_from_slice(&invocation.last_args);
        for (name, value) in &invocation.env {
            launch.set_env(name, value);
        }
        launch.confinement.access.extend(self.harness.sandbox_access());
        Ok(invocation)
    }
}

fn lock(transcript: &Mutex<Transcript>) -> MutexGuard<'_, Transcript> {
    transcript.lock().expect("no holder of the lock panics")
}

/// Returns a pipe whose lines are parsed into `transcript`. A readable form of each line goes on to `log`.
fn parse_in_background(
    transcript: Arc<Mutex<Transcript>>,
    usage: PrintedUsage,
    mut log: PipeWriter,
) -> io::Result<PipeWriter> {
    let (reader, writer) = io::pipe()?;
    std::thread::spawn(move || {
        let mut reader = BufReader::new(reader);
        let mut line = Vec::new();
        while let Ok(1..) = reader.by_ref().take(MAX_LINE_BYTES).read_until(b'\n', &mut line) {
            let readable = lock(&transcript).read_line(String::from_utf8_lossy(&line).trim_end());
            usage.add(lock(&transcript).take_usage_records());
            if let Some(readable) = readable {
                // This cannot fail, because the log's reader keeps reading until we close this end.
                _ = log.write_all((readable + "\n").as_bytes());
            }
            line.clear();
        }
    });
    Ok(writer)
}

fn find_obstacle(transcript: &Transcript, end: &RunEnd) -> Option<Obstacle> {
    match end {
        RunEnd::Exited(status) => transcript.obstacle(status.success()),
        // It may have spent the time waiting for a vendor that is down, or that has rate-limited it.
        RunEnd::TimedOut(_) if transcript.error.is_some() => {
            let obstacle = transcript.obstacle(false);
            obstacle.filter(|obstacle| matches!(obstacle, Obstacle::Outage | Obstacle::RateLimit { .. }))
        }
        _ => None,
    }
}

/// Returns the harness's error or last message. If it has neither, or has timed out, it returns the end of its output.
fn choose_output(transcript: Transcript, output_tail: String, end: &RunEnd, secrets: &Secrets) -> String {
    let message = transcript.error.unwrap_or(transcript.result);
    if message.is_empty() || matches!(end, RunEnd::TimedOut(_)) {
        return output_tail;
    }
    let message = secrets.redact_output(&message);
    let mut output = message.clone();
    if message.len() > MAX_MESSAGE_BYTES {
        // The last lines say whether the work is done.
        let beginning = truncate_to_json_bytes(&message, MAX_MESSAGE_BYTES / 2);
        output = format!("{beginning}\n{}", text_tail(&message, MAX_MESSAGE_BYTES / 2));
    }
    for sandbox_advice in crewbus_exec::remedies_in(&output_tail) {
        output += &format!("\n{sandbox_advice}");
    }
    output
}
