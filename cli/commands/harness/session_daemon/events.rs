//! What each of a session's events calls for.

use std::{
    path::PathBuf,
    sync::Arc,
    time::{Duration, Instant},
};

use crewbus_harness::Harness;
use crewbus_mcp::letters::Letters;
use crewbus_nats::Client;
use crewbus_protocol::{Code, Refusal};
use serde_json::json;

use super::{
    Seat,
    edits::{Edits, Ruling},
    link::Link,
    trees::Trees,
};
use crate::commands::harness::{
    guards::{approval, patch, rules},
    hook::{HookEvent, HookEventKind, HookResponse},
};

const SWEEP: Duration = Duration::from_secs(3);
/// A tool that has not finished by then is taken to have been interrupted with no word to us.
const LONGEST_TOOL: Duration = Duration::from_secs(2 * 3_600);
/// Gemini CLI announces a compaction whenever it considers one, so in the middle of a turn the brief is rationed.
const BRIEF_PAUSE: Duration = Duration::from_secs(300);

pub struct Conversation {
    link: Link,
    seat: Arc<Seat>,
    trees: Trees,
    edits: Edits,
    directory: PathBuf,
    /// For the next event that can carry context.
    untold: Vec<String>,
    briefed: Option<Instant>,
    may_have_forgotten: bool,
    has_warned: bool,
    tool_calls: u64,
    is_in_tool: bool,
    last_event: Instant,
    last_sweep: Instant,
}

impl Conversation {
    pub fn new(link: Link, seat: Arc<Seat>) -> Self {
        let (trees, edits, directory, untold) = Default::default();
        let now = Instant::now();
        Self {
            link,
            seat,
            trees,
            edits,
            directory,
            untold,
            briefed: None,
            may_have_forgotten: false,
            has_warned: false,
            tool_calls: 0,
            is_in_tool: false,
            last_event: now,
            last_sweep: now,
        }
    }

    fn observe(&mut self, HookEvent { kind, directory, .. }: &HookEvent) {
        (self.directory, self.last_event) = (directory.clone(), Instant::now());
        let (lifecycle, health, activity) = match kind {
            HookEventKind::Compacting => return self.may_have_forgotten = true,
            // Claude Code also notifies the user that it has nothing to do.
            HookEventKind::AwaitingUser if !self.is_in_tool => return,
            HookEventKind::AwaitingUser => ("busy", "healthy", Some("waiting for the user's permission")),
            HookEventKind::Edit(_) => ("busy", "healthy", Some("editing")),
            HookEventKind::Shell(_) => ("busy", "healthy", Some("running a command")),
            HookEventKind::Prompt | HookEventKind::ToolFinished => ("busy", "healthy", None),
            HookEventKind::SessionStart | HookEventKind::TurnEnded { .. } | HookEventKind::SessionEnd { .. } => {
                ("idle", "healthy", None)
            }
            HookEventKind::TurnFailed(health) => ("idle", health.as_str(), None),
        };
        self.is_in_tool = activity.is_some();
        self.tool_calls += u64::from(*kind == HookEventKind::ToolFinished);
        let mut state = json!({ "lifecycle": lifecycle, "health": health, "progressSeq": self.tool_calls });
        activity.into_iter().for_each(|activity| state["activity"] = json!(activity));
        self.link.report(state);
        if !self.is_in_tool {
            self.seat.update(|badge| badge.is_approved = false);
            // Tools run side by side, so the end of one says nothing of another's write.
            if *kind != HookEventKind::ToolFinished {
                self.edits.expect_no_writes();
            }
        }
        match kind {
            HookEventKind::SessionStart => self.briefed = None,
            HookEventKind::Prompt => self.link.demand_bus(),
            _ => {}
        }
    }

    /// The letters are in the answer, and count as read once the hook has printed it.
    pub async fn answer(&mut self, event: &HookEvent) -> (HookResponse, Option<Letters>) {
        self.observe(event);
        let HookEventKind::Shell(command) = &event.kind else { return self.answer_other(event).await };
        let (answer, patched) =
            (self.guard(command, event, self.link.client().await).await, patch::patched_files(command));
        if answer.block_reason.is_some() || patched.is_empty() {
            return (answer, None);
        }
        self.answer_other(&HookEvent { kind: HookEventKind::Edit(patched), ..event.clone() }).await
    }

    async fn answer_other(&mut self, event: &HookEvent) -> (HookResponse, Option<Letters>) {
        let why = match (&event.kind, self.link.client().await) {
            (HookEventKind::Edit(_), Err(why)) if self.link.is_displaced() => {
                return (
                    HookResponse { block_reason: Some(format!("crewbus: {why}")), ..HookResponse::default() },
                    None,
                );
            }
            (
                HookEventKind::Compacting
                | HookEventKind::AwaitingUser
                | HookEventKind::TurnFailed(_)
                | HookEventKind::SessionEnd { .. },
                _,
            ) => {
                return Default::default();
            }
            (_, Err(why)) => why,
            (_, Ok(client)) => match self.consult(event, &client).await {
                Ok(answer) => {
                    self.has_warned = false;
                    return answer;
                }
                Err(refusal) => {
                    self.link.give_up(&refusal.message);
                    refusal.message
                }
            },
        };
        let is_strict =
            self.trees.containing(&event.directory).is_some_and(|tree| tree.is_set(|config| config.hooks.strict));
        (
            HookResponse::bus_unreachable(&event.kind, &why, is_strict, !std::mem::replace(&mut self.has_warned, true)),
            None,
        )
    }

    async fn consult(
        &mut self,
        event: &HookEvent,
        client: &Client,
    ) -> Result<(HookResponse, Option<Letters>), Refusal> {
        let mut answer = HookResponse::default();
        let letters = match &event.kind {
            HookEventKind::Edit(paths) => {
                let paths = paths.iter().map(|path| event.directory.join(path));
                match self.edits.admit(paths, &mut self.trees, client).await? {
                    Ruling::Denied(why) => answer.block_reason = Some(why),
                    // Gemini CLI takes no context before a tool.
                    Ruling::Allowed(notes) if event.harness == Harness::Gemini => {
                        answer.warning = notes.first().cloned();
                        self.untold.extend(notes);
                    }
                    Ruling::Allowed(notes) => answer.context = notes,
                }
                None
            }
            // Mail is for the session, and a subagent's context is thrown away.
            _ if event.is_in_subagent => None,
            // Another turn costs the user tokens, so ordinary mail waits for the next prompt.
            HookEventKind::TurnEnded { was_continued: was_prolonged } => {
                let letters = Letters::unread(client).await?.filter(|letters| !was_prolonged && letters.are_pressing());
                answer.block_reason = letters.as_ref().map(|letters| letters.text.clone());
                letters
            }
            kind => {
                let is_due = |at: Instant| {
                    self.may_have_forgotten && (*kind == HookEventKind::Prompt || at.elapsed() > BRIEF_PAUSE)
                };
                let letters = Letters::unread(client).await?;
                if self.briefed.is_none_or(is_due) {
                    answer.context.push(format!("crewbus: {}", crewbus_mcp::brief(client).await?));
                    (self.briefed, self.may_have_forgotten) = (Some(Instant::now()), false);
                }
                answer
                    .context
                    .extend(self.untold.drain(..).chain(letters.as_ref().map(|letters| letters.text.clone())));
                letters
            }
        };
        Ok((answer, letters))
    }

    /// A guarded command waits for the Chief even while the bus is away: silence is never approval.
    async fn guard(&mut self, command: &str, event: &HookEvent, client: Result<Client, String>) -> HookResponse {
        let tree = self.trees.containing(&event.directory);
        self.trees.restore_guards();
        let is_listed = |words: &[String]| {
            tree.as_ref().is_some_and(|tree| {
                tree.is_set(|config| config.irreversible.iter().any(|listed| listed.matches(words)))
            })
        };
        let outcome = match rules::offence(command, &event.directory, &is_listed) {
            None => None,
            Some(offence) => {
                let client = client.map_err(|why| Code::Unavailable.because(why));
                Some(approval::seek(client, command, &event.directory, &offence).await)
            }
        };
        self.seat.update(|badge| badge.is_approved = matches!(outcome, Some(Ok(()))));
        HookResponse {
            block_reason: outcome.and_then(Result::err).map(|refusal| format!("crewbus: {refusal}")),
            ..HookResponse::default()
        }
    }

    pub async fn acknowledge(&self, letters: &Letters) {
        if let Ok(client) = self.link.client().await {
            _ = letters.acknowledge(&client).await;
        }
    }

    /// What can wait until the hook has its answer.
    pub async fn follow_up(&mut self, event: &HookEvent) {
        match event.kind {
            HookEventKind::SessionStart | HookEventKind::Prompt => {
                self.trees.refresh();
                self.trees.containing(&event.directory);
            }
            HookEventKind::TurnEnded { .. } => self.sweep(false).await,
            HookEventKind::SessionEnd { .. } => self.sweep(true).await,
            _ => {}
        }
    }

    async fn sweep(&mut self, is_leaving: bool) {
        if !self.edits.is_empty()
            && let Ok(client) = self.link.client().await
            && let Err(refusal) = self.edits.sweep(is_leaving, &client).await
        {
            self.link.give_up(&refusal.message);
        }
        self.last_sweep = Instant::now();
    }

    pub async fn tend(&mut self) {
        self.trees.restore_guards();
        if self.edits.is_empty() || self.last_sweep.elapsed() < SWEEP {
            return;
        }
        let config = self.trees.containing(&self.directory).and_then(|tree| tree.project.draft_config().ok());
        let idle_after = config.unwrap_or_default().hooks.idle_after();

        let is_idle =
            self.last_event.elapsed() > if self.is_in_tool { LONGEST_TOOL.max(idle_after) } else { idle_after };
        // In the middle of a rebase, say, a file only looks unchanged.
        if is_idle || !self.is_in_tool {
            self.sweep(is_idle).await;
        }
    }

    pub async fn end(mut self) {
        self.edits.expect_no_writes();
        self.sweep(true).await;
        self.link.end().await;
    }
}
