//! Staging new versions, with all that is built on them.

use std::{collections::BTreeMap, time::Duration};

use crewbus_protocol::{
    Code, Label, Refusal, limits,
    liveness::DecisionCounts,
    prompts::{Deploy, Deployed, Event, Prompt, Stage, Version, VersionRef},
    secret, truncate_to_json_bytes,
};
use crewbus_replica::{Reply, paginate};
use similar::TextDiff;

use crate::{Cx, Decided, Library, library::Entry};

const MAX_PROMPTS: usize = 1_000;
const MAX_VERSIONS: usize = 1_000;
const LAYERS: usize = 4;
/// Past this a diff is coarser, and no less true.
const DIFF_TIME: Duration = Duration::from_millis(200);

/// A prompt that is not in the request stays as its latest version has it.
fn as_file(Entry { version, text, .. }: &Entry) -> Prompt {
    let Version { prompt_id, base, rollback_threshold, eval_suite, .. } = version.clone();
    let base = base.map(|base| base.prompt_id);
    Prompt { prompt_id, version: None, base, rollback_threshold, eval_suite, changelog: None, text: text.clone() }
}

fn depth(prompt: &Prompt, all: &BTreeMap<Label, Prompt>) -> Result<usize, Refusal> {
    let (id, mut below) = (&prompt.prompt_id, prompt);
    for depth in 0..LAYERS {
        let Some(base) = &below.base else { return Ok(depth) };
        below = all.get(base).ok_or_else(|| {
            Refusal::invalid("base", format!("{id} is built on {base}, which is not deployed; name its file too"))
        })?;
    }
    Err(Refusal::invalid("base", format!("the bases of {id} go round in a circle, or make over {LAYERS} layers")))
}

fn check(prompt: &Prompt) -> Result<(), Refusal> {
    let id = &prompt.prompt_id;
    let problem = match () {
        () if id.as_str().contains('@') || id.as_str().len() > 80 => {
            Refusal::invalid("prompt_id", "use up to 80 bytes, and no @")
        }
        () if prompt.text.len() > limits::MAX_DEFINITION_BYTES => {
            Code::TooLarge.because(format!("{id} is over {} bytes", limits::MAX_DEFINITION_BYTES))
        }
        () if prompt.changelog.iter().chain([&prompt.text]).any(|text| secret::find_line(text).is_some()) => {
            Refusal::invalid("text", format!("{id} holds a secret; take that out, and revoke it"))
        }
        () => return Ok(()),
    };
    Err(problem)
}

impl Library {
    pub(crate) fn deploy(&self, Deploy { prompts, share }: &Deploy, cx: Cx) -> Decided {
        let latest = |id: &Label| self.prompts.get(id).and_then(|all| all.last());
        let mut all: BTreeMap<_, _> =
            self.prompts.keys().filter_map(|id| Some((id.clone(), as_file(latest(id)?)))).collect();
        for (at, prompt) in prompts.iter().enumerate() {
            check(prompt)?;
            if prompts[..at].iter().any(|other| other.prompt_id == prompt.prompt_id) {
                return Err(Refusal::invalid("prompt_id", format!("{} is given twice; keep one", prompt.prompt_id)));
            }
            all.insert(prompt.prompt_id.clone(), prompt.clone());
        }
        let mut order =
            all.values().map(|prompt| Ok((depth(prompt, &all)?, prompt))).collect::<Result<Vec<_>, Refusal>>()?;
        order.sort_by_key(|(depth, _)| *depth);
        // Each prompt's newest version and whole text, as this deploy leaves them.
        let (mut newest, mut shown) = (BTreeMap::<&Label, (u32, String)>::new(), Vec::new());
        for (_, prompt) in order {
            let (id, old) = (&prompt.prompt_id, latest(&prompt.prompt_id));
            let base = prompt.base.as_ref().map(|base| VersionRef { prompt_id: base.clone(), version: newest[base].0 });
            let text = prompt
                .base
                .as_ref()
                .map_or(prompt.text.clone(), |base| format!("{}\n\n{}", newest[base].1, prompt.text));
            let is_edited =
                old.is_none_or(|old| as_file(old) != Prompt { version: None, changelog: None, ..prompt.clone() });
            let is_named = prompts.iter().any(|given| given.prompt_id == *id);
            let waits = (is_named || prompt.base.as_ref().is_some_and(|base| shown.contains(base)))
                && old.is_some_and(|old| matches!(old.version.stage, Stage::Staged | Stage::Blocked));
            // A text that has done badly does not come back on a new base, unless its base was the cause.
            let has_fallen = |old: &Entry| {
                self.layers(old).skip(1).all(|layer| layer.version.stage != Stage::RolledBack)
                    && old.version.stage == Stage::RolledBack
            };
            let differs =
                |old: &Entry| old.version.base != base && !has_fallen(old) || waits && old.version.share != *share;
            let (last, is_new) = (old.map_or(0, |old| old.version.version), is_edited || old.is_some_and(differs));
            let number = match prompt.version {
                _ if !is_new => last,
                Some(own) if own > last => own,
                Some(_) if is_edited => {
                    return Err(Refusal::invalid(
                        "version",
                        format!("{id} has changed; make it {}, or leave it out", last + 1),
                    ));
                }
                _ => last + 1,
            };
            if is_new && (all.len() > MAX_PROMPTS || self.prompts.get(id).is_some_and(|all| all.len() >= MAX_VERSIONS))
            {
                return Err(Code::TooLarge
                    .because(format!("a workspace has at most {MAX_PROMPTS} prompts of {MAX_VERSIONS} versions")));
            }
            if is_new {
                let before = old.map(|old| self.whole_text(old) + "\n").unwrap_or_default();
                let after = format!("{text}\n");
                let diff =
                    TextDiff::configure().timeout(DIFF_TIME).diff_lines(&before, &after).unified_diff().to_string();
                let Prompt { prompt_id, rollback_threshold, eval_suite, changelog, text, .. } = prompt.clone();
                let (deployed_at, reason, gate, results) = (None, None, None, DecisionCounts::default());
                let (stage, share, staged_at) = (Stage::Staged, *share, cx.now.wall);
                let version = Version {
                    prompt_id,
                    version: number,
                    stage,
                    base,
                    rollback_threshold,
                    eval_suite,
                    changelog,
                    share,
                    staged_at,
                    deployed_at,
                    reason,
                    gate,
                    results,
                };
                cx.record(Event::PromptDeploy {
                    version: Box::new(version),
                    text,
                    diff: truncate_to_json_bytes(&diff, 2 * limits::MAX_DEFINITION_BYTES),
                });
            }
            shown.extend((is_new || waits || is_named).then(|| id.clone()));
            newest.insert(id, (number, text));
        }
        Reply::from_state(move |this: &Self, _| {
            let crewbus_replica::Page { items: versions, .. } =
                paginate(shown.iter().filter_map(|id| Some((id, this.prompts[id].last()?.version.clone()))));
            Ok(Deployed { versions })
        })
        .into()
    }
}
