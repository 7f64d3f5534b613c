//! Decides what to do about each of a session's events, and how to respond to its hook.

use std::{
    path::{Path, PathBuf},
    sync::Arc,
    time::{Duration, Instant},
};

use crewbus_harness::hook::{HookEvent, HookEventKind, HookResponse};
use crewbus_nats::Client;
use crewbus_protocol::{Code, Refusal};
use crewbus_views::unread_mail::UnreadMail;
use serde_json::json;

use super::{
    bus_link::BusLink,
    edits::{EditLeases, EditOutcome, Release},
    info_file::InfoFile,
    model_context::{ModelContext, Reply, reply_to_turn_end},
    patch::patched_files,
    worktrees::Worktrees,
};
use crate::{
    guards::{approval::GuardedCommand, shell_script::find_guarded_action},
    outage::Outage,
};

/// How often the daemon looks for leases that it can release.
const RELEASE_INTERVAL: Duration = Duration::from_secs(3);
/// A tool call that has not finished after this long is taken to have been interrupted without a hook being run.
const MAX_TOOL_DURATION: Duration = Duration::from_secs(2 * 3_600);

/// The state of one session, as its events have built it up.
pub struct EventHandler {
    bus: BusLink,
    info_file: Arc<InfoFile>,
    worktrees: Worktrees,
    edit_leases: EditLeases,
    model_context: ModelContext,
    /// The directory of the latest event.
    directory: PathBuf,
    /// Whether the user has been told of the present outage of the bus.
    has_warned_of_outage: bool,
    finished_tool_calls: u64,
    is_in_tool_call: bool,
    last_event_at: Instant,
    last_release_at: Instant,
}

/// The fields of the agent's ASP status that an event decides.
struct Status<'a> {
    lifecycle: &'static str,
    health: &'a str,
    /// This is set only during a tool call.
    activity: Option<&'static str>,
}

impl<'a> Status<'a> {
    fn busy(activity: Option<&'static str>) -> Self {
        Self { lifecycle: "busy", health: "healthy", activity }
    }

    fn idle(health: &'a str) -> Self {
        Self { lifecycle: "idle", health, activity: None }
    }
}

impl EventHandler {
    pub fn new(bus: BusLink, info_file: Arc<InfoFile>) -> Self {
        let now = Instant::now();
        Self {
            bus,
            info_file,
            worktrees: Worktrees::default(),
            edit_leases: EditLeases::default(),
            model_context: ModelContext::default(),
            directory: PathBuf::new(),
            has_warned_of_outage: false,
            finished_tool_calls: 0,
            is_in_tool_call: false,
            last_event_at: now,
            last_release_at: now,
        }
    }

    /// Handles an event while its hook waits.
    pub async fn respond(&mut self, event: &HookEvent) -> Reply {
        self.record(event);
        let HookEventKind::Shell(script) = &event.kind else { return self.respond_through_bus(event).await };

        if let Err(refusal) = self.guard_script(script, &event.directory).await {
            return Reply::block(format!("crewbus: {refusal}"));
        }
        let files = patched_files(script);
        if files.is_empty() {
            return Reply::default();
        }
        self.respond_through_bus(&HookEvent { kind: HookEventKind::Edit(files), ..event.clone() }).await
    }

    /// Updates our picture of what the session is doing.
    fn record(&mut self, event: &HookEvent) {
        let kind = &event.kind;
        self.directory = event.directory.clone();
        self.last_event_at = Instant::now();
        match kind {
            HookEventKind::SessionStart => self.model_context.start_session(),
            HookEventKind::Compacting => self.model_context.record_compaction(),
            // The user wants something done, which is a reason to start a local bus that has stopped.
            HookEventKind::Prompt => self.bus.request_bus_start(),
            HookEventKind::ToolFinished => self.finished_tool_calls += 1,
            _ => {}
        }

        let Some(status) = self.status_after(kind) else { return };
        self.report(&status);
        self.is_in_tool_call = status.activity.is_some();
        if !self.is_in_tool_call {
            self.info_file.update(|info| info.is_command_approved = false);
            // Tools run side by side, so the end of one does not mean that another has written its file.
            if *kind != HookEventKind::ToolFinished {
                self.edit_leases.expect_no_more_writes();
            }
        }
    }

    /// Returns `None` if the event leaves the status as it is.
    fn status_after<'a>(&self, kind: &'a HookEventKind) -> Option<Status<'a>> {
        let status = match kind {
            HookEventKind::Compacting => return None,
            // Claude Code also sends this event when it has nothing to do.
            HookEventKind::AwaitingUser if !self.is_in_tool_call => return None,
            HookEventKind::AwaitingUser => Status::busy(Some("waiting for the user's permission")),
            HookEventKind::Edit(_) => Status::busy(Some("editing")),
            HookEventKind::Shell(_) => Status::busy(Some("running a command")),
            HookEventKind::Prompt | HookEventKind::ToolFinished => Status::busy(None),
            HookEventKind::SessionStart | HookEventKind::TurnEnded { .. } | HookEventKind::SessionEnd { .. } => {
                Status::idle("healthy")
            }
            HookEventKind::TurnFailed(health) => Status::idle(health),
        };
        Some(status)
    }

    fn report(&self, status: &Status) {
        let mut fields =
            json!({ "lifecycle": status.lifecycle, "health": status.health, "progressSeq": self.finished_tool_calls });
        if let Some(activity) = status.activity {
            fields["activity"] = json!(activity);
        }
        self.bus.set_status(fields);
    }

    /// Refuses a script that needs the Chief's approval and does not have it. It does so even while the bus is down.
    async fn guard_script(&mut self, script: &str, directory: &Path) -> Result<(), Refusal> {
        let client = self.bus.client().await.map_err(|reason| Code::Unavailable.because(reason));
        let worktree = self.worktrees.containing(directory);
        self.worktrees.restore_guards();

        let is_irreversible = |words: &[String]| {
            let Some(worktree) = &worktree else { return false };
            worktree.either_config(|config| config.irreversible.iter().any(|pattern| pattern.matches(words)))
        };
        let Some(action) = find_guarded_action(script, directory, &is_irreversible) else {
            self.info_file.update(|info| info.is_command_approved = false);
            return Ok(());
        };

        let outcome = GuardedCommand { command: script, directory, action }.require_approval(client).await;
        self.info_file.update(|info| info.is_command_approved = outcome.is_ok());
        outcome
    }

    /// Responds to any event but a shell command, whether the bus can be reached or not.
    async fn respond_through_bus(&mut self, event: &HookEvent) -> Reply {
        let client = self.bus.client().await;
        if !needs_response(&event.kind) {
            return Reply::default();
        }

        let client = match client {
            Ok(client) => client,
            // The session that displaced this one has its name and its leases, so this one must not edit.
            Err(reason) if matches!(event.kind, HookEventKind::Edit(_)) && self.bus.is_displaced() => {
                return Reply::block(format!("crewbus: {reason}"));
            }
            Err(reason) => return self.respond_during_outage(event, reason),
        };
        match self.respond_with_client(event, &client).await {
            Ok(reply) => {
                self.has_warned_of_outage = false;
                reply
            }
            Err(refusal) => {
                self.bus.mark_unreachable(&refusal.message);
                self.respond_during_outage(event, refusal.message)
            }
        }
    }

    fn respond_during_outage(&mut self, event: &HookEvent, reason: String) -> Reply {
        let worktree = self.worktrees.containing(&event.directory);
        let is_strict = worktree.is_some_and(|worktree| worktree.either_config(|config| config.hooks.strict));
        let mut response = Outage { reason, is_strict }.response_to(&event.kind);
        if self.has_warned_of_outage {
            response.warning = None;
        }
        self.has_warned_of_outage = true;
        Reply::without_mail(response)
    }

    async fn respond_with_client(&mut self, event: &HookEvent, client: &Client) -> Result<Reply, Refusal> {
        match &event.kind {
            HookEventKind::Edit(files) => self.respond_to_edit(event, files, client).await,
            // Mail is for the session itself, and a subagent's context is thrown away.
            _ if event.is_in_subagent => Ok(Reply::default()),
            HookEventKind::TurnEnded { was_continued } => reply_to_turn_end(*was_continued, client).await,
            kind => self.model_context.deliver(kind, client).await,
        }
    }

    async fn respond_to_edit(
        &mut self,
        event: &HookEvent,
        files: &[PathBuf],
        client: &Client,
    ) -> Result<Reply, Refusal> {
        let paths: Vec<_> = files.iter().map(|file| event.directory.join(file)).collect();
        let notes = match self.edit_leases.acquire(&paths, &mut self.worktrees, client).await? {
            EditOutcome::Allowed { notes } => notes,
            EditOutcome::Denied { reason } => return Ok(Reply::block(reason)),
        };

        let mut response = HookResponse::default();
        if event.harness.takes_context_before_tool() {
            response.context = notes;
        } else {
            // The user sees the first note now, and the model gets them all after the tool call.
            response.warning = notes.first().cloned();
            self.model_context.defer_notes(notes);
        }
        Ok(Reply::without_mail(response))
    }

    /// Marks mail as read. If that fails, a later hook delivers it again.
    pub async fn mark_read(&self, mail: &UnreadMail) {
        if let Ok(client) = self.bus.client().await
            && let Err(refusal) = client.call(&mail.ack_request()).await
        {
            tracing::warn!("cannot mark mail as read: {refusal}");
        }
    }

    /// Does the work for an event that its hook need not wait for.
    pub async fn after_response(&mut self, event: &HookEvent) {
        match event.kind {
            HookEventKind::SessionStart | HookEventKind::Prompt => {
                self.worktrees.refresh();
                // This puts the worktree in the cache, so that the first edit does not have to wait for git.
                self.worktrees.containing(&event.directory);
            }
            HookEventKind::TurnEnded { .. } => self.release_leases(Release::Finished).await,
            HookEventKind::SessionEnd { .. } => self.release_leases(Release::All).await,
            _ => {}
        }
    }

    /// Does the periodic work: restores git's hooks, and releases the leases that are no longer needed.
    pub async fn tick(&mut self) {
        self.worktrees.restore_guards();
        if self.edit_leases.is_empty() || self.last_release_at.elapsed() < RELEASE_INTERVAL {
            return;
        }

        // During a tool call a file may only look unchanged, as it does in the middle of a rebase.
        if self.is_idle() {
            self.release_leases(Release::All).await;
        } else if !self.is_in_tool_call {
            self.release_leases(Release::Finished).await;
        }
    }

    /// Whether the session has been silent for longer than it may keep its files.
    fn is_idle(&mut self) -> bool {
        let worktree = self.worktrees.containing(&self.directory);
        let config = worktree.and_then(|worktree| worktree.project.draft_config().ok()).unwrap_or_default();
        let idle_after = config.hooks.idle_after();
        let limit = if self.is_in_tool_call { idle_after.max(MAX_TOOL_DURATION) } else { idle_after };
        self.last_event_at.elapsed() > limit
    }

    async fn release_leases(&mut self, release: Release) {
        if !self.edit_leases.is_empty()
            && let Ok(client) = self.bus.client().await
            && let Err(refusal) = self.edit_leases.release(release, &client).await
        {
            self.bus.mark_unreachable(&refusal.message);
        }
        self.last_release_at = Instant::now();
    }

    /// Releases everything that the session holds, and leaves the bus.
    pub async fn end_session(mut self) {
        self.edit_leases.expect_no_more_writes();
        self.release_leases(Release::All).await;
        self.bus.end().await;
    }
}

/// Whether crewbus may have something to say about this event. The others only update the status.
fn needs_response(kind: &HookEventKind) -> bool {
    !matches!(
        kind,
        HookEventKind::Compacting
            | HookEventKind::AwaitingUser
            | HookEventKind::TurnFailed(_)
            | HookEventKind::SessionEnd { .. }
    )
}
