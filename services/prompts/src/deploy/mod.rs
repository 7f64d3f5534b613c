//! Stages a new version of each prompt that has changed, and of each prompt that is built on one.

mod files;

use std::{collections::BTreeMap, time::Duration};

use crewbus_protocol::{
    Code, Label, Refusal, limits,
    liveness::DecisionCounts,
    prompts::{Deploy, Deployed, Event, Prompt, Stage, Version, VersionRef},
    truncate_to_json_bytes,
};
use crewbus_replica::{Context, Outcome, Reply, paginate};
use similar::TextDiff;

use crate::state::{LAYER_SEPARATOR, Library, VersionEntry};

const MAX_PROMPTS: usize = 1_000;
const MAX_VERSIONS_PER_PROMPT: usize = 1_000;
const MAX_DIFF_BYTES: usize = 2 * limits::MAX_DEFINITION_BYTES;
/// A diff that takes longer than this is still correct, but may show more lines than have changed.
const DIFF_TIMEOUT: Duration = Duration::from_millis(200);

/// One deploy, as it goes through all of the workspace's prompts with the bases first.
struct Deployment<'a> {
    library: &'a Library,
    request: &'a Deploy,
    /// The number of prompts that the workspace will have.
    prompt_count: usize,
    /// What each prompt that has been visited will be after the deploy.
    visited: BTreeMap<&'a Label, LatestVersion>,
    /// The prompts that the reply will list.
    listed: Vec<Label>,
}

struct LatestVersion {
    number: u32,
    /// Its text, with that of its bases before it.
    full_text: String,
}

impl Library {
    /// Stages all the new versions or, if one is refused, none of them.
    pub(crate) fn deploy(&self, request: &Deploy, cx: &mut Context<Self>) -> Result<Outcome<Self>, Refusal> {
        let files = files::all_files(self, &request.prompts)?;
        let mut deployment = Deployment {
            library: self,
            request,
            prompt_count: files.len(),
            visited: BTreeMap::new(),
            listed: Vec::new(),
        };
        for file in files::bases_first(&files)? {
            deployment.visit(file, cx)?;
        }
        deployed_reply(deployment.listed).into()
    }

    /// Whether the version was rolled back because it did badly itself, and not because one of its bases was.
    fn was_rolled_back_for_own_text(&self, entry: &VersionEntry) -> bool {
        entry.stage() == Stage::RolledBack && self.bases(entry).all(|base| base.stage() != Stage::RolledBack)
    }
}

impl<'a> Deployment<'a> {
    /// Stages a new version of one prompt, if it needs one. Its base must have been visited.
    fn visit(&mut self, file: &'a Prompt, cx: &mut Context<Library>) -> Result<(), Refusal> {
        let id = &file.prompt_id;
        let previous = self.library.latest(id);
        let is_edited = previous.is_none_or(|previous| files::differs_from(file, previous));
        let needs_new_version = is_edited || previous.is_some_and(|previous| self.is_outdated(file, previous));

        let mut number = previous.map_or(0, VersionEntry::number);
        let full_text = self.full_text(file);
        if needs_new_version {
            number = next_version_number(file, number, is_edited)?;
            self.check_limits(id)?;
            self.stage_version(file, number, &full_text, cx);
        }

        let is_retried = previous.is_some_and(|previous| self.is_retried(file, previous));
        if needs_new_version || is_retried || self.is_requested(id) {
            self.listed.push(id.clone());
        }
        self.visited.insert(id, LatestVersion { number, full_text });
        Ok(())
    }

    /// Whether a prompt needs a new version although its file has not changed. That is so if its base has a new
    /// version, or if it is being tried again with a different share of the calls.
    fn is_outdated(&self, file: &Prompt, previous: &VersionEntry) -> bool {
        let has_new_base = previous.version.base != self.base_version(file);
        // A text that has done badly must not come back just because its base has changed.
        if has_new_base && !self.library.was_rolled_back_for_own_text(previous) {
            return true;
        }
        self.is_retried(file, previous) && previous.version.share != self.request.share
    }

    /// Whether this deploy tries again a version that has not passed its evals. It does if it names the prompt, or
    /// lists its base.
    fn is_retried(&self, file: &Prompt, previous: &VersionEntry) -> bool {
        if !previous.awaits_gate() {
            return false;
        }
        self.is_requested(&file.prompt_id) || file.base.as_ref().is_some_and(|base_id| self.listed.contains(base_id))
    }

    fn is_requested(&self, prompt_id: &Label) -> bool {
        self.request.prompts.iter().any(|file| file.prompt_id == *prompt_id)
    }

    /// The latest version of the file's base, after the deploy.
    fn base_version(&self, file: &Prompt) -> Option<VersionRef> {
        let base_id = file.base.as_ref()?;
        Some(VersionRef { prompt_id: base_id.clone(), version: self.visited[base_id].number })
    }

    fn full_text(&self, file: &Prompt) -> String {
        match &file.base {
            Some(base_id) => format!("{}{LAYER_SEPARATOR}{}", self.visited[base_id].full_text, file.text),
            None => file.text.clone(),
        }
    }

    fn check_limits(&self, prompt_id: &Label) -> Result<(), Refusal> {
        let version_count = self.library.prompts.get(prompt_id).map_or(0, Vec::len);
        if self.prompt_count > MAX_PROMPTS || version_count >= MAX_VERSIONS_PER_PROMPT {
            let message =
                format!("a workspace has at most {MAX_PROMPTS} prompts of {MAX_VERSIONS_PER_PROMPT} versions");
            return Err(Code::TooLarge.because(message));
        }
        Ok(())
    }

    fn stage_version(&self, file: &Prompt, number: u32, full_text: &str, cx: &mut Context<Library>) {
        let version = Version {
            prompt_id: file.prompt_id.clone(),
            version: number,
            stage: Stage::Staged,
            base: self.base_version(file),
            rollback_threshold: file.rollback_threshold,
            eval_suite: file.eval_suite.clone(),
            changelog: file.changelog.clone(),
            share: self.request.share,
            staged_at: cx.now.wall,
            deployed_at: None,
            reason: None,
            gate: None,
            results: DecisionCounts::default(),
        };
        let diff = self.diff_from_previous(&file.prompt_id, full_text);
        cx.record(Event::PromptDeploy { version: Box::new(version), text: file.text.clone(), diff });
    }

    /// A unified diff from the full text of the prompt's previous version, if it has one.
    fn diff_from_previous(&self, prompt_id: &Label, full_text: &str) -> String {
        let before = match self.library.latest(prompt_id) {
            Some(previous) => self.library.full_text(previous) + "\n",
            None => String::new(),
        };
        let after = format!("{full_text}\n");
        let diff = TextDiff::configure().timeout(DIFF_TIMEOUT).diff_lines(&before, &after).unified_diff().to_string();
        truncate_to_json_bytes(&diff, MAX_DIFF_BYTES)
    }
}

/// The number in the file if that is new, or else the next one. An edited file may not keep an old number.
fn next_version_number(file: &Prompt, previous_number: u32, is_edited: bool) -> Result<u32, Refusal> {
    let next_number = previous_number + 1;
    match file.version {
        Some(number) if number > previous_number => Ok(number),
        Some(_) if is_edited => {
            let problem = format!("{} has changed; make it {next_number}, or leave it out", file.prompt_id);
            Err(Refusal::invalid("version", problem))
        }
        _ => Ok(next_number),
    }
}

/// A reply that shows the latest version of each prompt, once this decision's events have been applied.
fn deployed_reply(prompt_ids: Vec<Label>) -> Reply<Library> {
    Reply::from_state(move |library: &Library, _| {
        let latest_entries = prompt_ids.iter().filter_map(|id| library.latest(id));
        let page = paginate(latest_entries.map(|entry| (entry.prompt_id(), entry.version.clone())));
        Ok(Deployed { versions: page.items })
    })
}
