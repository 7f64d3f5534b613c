// The deployed prompts, and two versions of one prompt side by side.

/** @import { Overview, PromptChanges, PromptSummary, PromptVersion } from "../types.js" */

import { get } from "../api.js";
import { fetchOnce, poll } from "../cache.js";
import {
  badge,
  detailList,
  emptyState,
  loadingOrError,
  pageHeading,
  row,
  section,
  timeAgo,
  viewUrl,
} from "../components.js";
import { el } from "../dom.js";
import { table } from "../lists.js";
import { setViewState, store } from "../store.js";

/**
 * @param {Overview} _overview
 * @param {string} id The prompt whose versions are shown. If it is empty, the first live prompt is.
 */
export function promptsView(_overview, id) {
  const heading = pageHeading("Prompts", "A version goes live only after its evals pass.");
  const list = poll("prompts/list", {});
  if (!list.value) return [heading, loadingOrError(list)];

  const { prompts } = list.value;
  const defaultPrompt = prompts.find((prompt) => prompt.live) ?? prompts[0];
  if (!defaultPrompt) {
    return [
      heading,
      emptyState("No prompt is deployed", "Deploy one from its file.", "crewbus prompt deploy prompts/"),
    ];
  }

  const promptsTable = table({
    columns: ["Prompt", "Live", "Accepted", "Latest"],
    items: prompts,
    key: (prompt) => prompt.prompt_id,
    cells: promptCells,
  });
  return [heading, promptsTable, versionSections(id || defaultPrompt.prompt_id)];
}

/** @param {PromptSummary} prompt */
function promptCells(prompt) {
  return [
    el("a", { href: viewUrl("prompts", prompt.prompt_id) }, prompt.prompt_id),
    prompt.live ? String(prompt.live.version) : "none",
    prompt.live && acceptanceRate(prompt.live),
    row(String(prompt.latest), badge(prompt.latest_stage)),
  ];
}

/**
 * How many of the marked decisions that were made with this version were accepted.
 * @param {PromptVersion} version
 */
function acceptanceRate(version) {
  const { accepted = 0, corrected = 0 } = version.results;
  const marked = accepted + corrected;
  if (marked === 0) return "no marks yet";
  return `${Math.round((100 * accepted) / marked)}% of ${marked}`;
}

/**
 * As in "triage@3".
 * @param {{ prompt_id: string, version: number }} version
 */
function versionName({ prompt_id, version }) {
  return `${prompt_id}@${version}`;
}

/** @param {string} id */
function versionSections(id) {
  const history = poll("prompts/history", { prompt_id: id });
  const versions = history.value?.versions.toReversed() ?? [];
  const [newest, previous] = versions;
  if (!newest) return loadingOrError(history);

  // Until the viewer chooses, the newest version is compared with the live one, or else with the one before it.
  const chosenLeft = versions.find((version) => versionName(version) === store.viewState.left);
  const chosenRight = versions.find((version) => versionName(version) === store.viewState.right);
  const right = chosenRight ?? newest;
  const live = versions.find((version) => version !== right && version.stage === "live");
  const left = chosenLeft ?? live ?? previous ?? right;

  const versionsTable = table({
    columns: ["Version", "Stage", "Accepted", "Staged", "Compare"],
    items: versions,
    key: (version) => String(version.version),
    cells: (version) => [
      String(version.version),
      badge(version.stage),
      acceptanceRate(version),
      timeAgo(version.staged_at),
      row(sideButton("left", version, left), sideButton("right", version, right)),
    ],
  });
  return [section(`${id}, side by side`, comparison(left, right)), section("Versions", versionsTable)];
}

/**
 * A button that puts a version on one side of the comparison.
 * @param {"left" | "right"} side
 * @param {PromptVersion} version
 * @param {PromptVersion} shownVersion The version that is on that side now.
 */
function sideButton(side, version, shownVersion) {
  const onclick = () => setViewState(side, versionName(version));
  return el("button", { type: "button", "aria-pressed": String(version === shownVersion), onclick }, side);
}

/**
 * @param {PromptVersion} left
 * @param {PromptVersion} right
 */
function comparison(left, right) {
  const query = { prompt_id: left.prompt_id, left: String(left.version), right: String(right.version) };
  /** @type {() => Promise<PromptChanges>} */
  const load = () => get("prompt-changes", query);
  const changes = fetchOnce(JSON.stringify(query), load);
  if (!changes.value) return loadingOrError(changes);
  const panels = [versionPanel(left, changes.value.left), left !== right && versionPanel(right, changes.value.right)];
  return el("div.comparison", {}, panels);
}

/**
 * A version's details and text. The lines that differ from the other version's, or have moved, are highlighted.
 * @param {PromptVersion} version
 * @param {PromptChanges["left"]} lines
 */
function versionPanel(version, lines) {
  const details = detailList({
    Stage: badge(version.stage),
    Reason: version.reason,
    Evals: version.gate ? `${version.gate.summary} (run ${version.gate.run_id})` : "not run",
    Calls: String(version.results.decisions ?? 0),
    Accepted: acceptanceRate(version),
    "Built on": version.base && versionName(version.base),
    Change: version.changelog,
  });
  const text = lines.map((line) => [line.is_changed ? el("mark", {}, line.text || " ") : line.text, "\n"]);
  const title = el("h3", {}, `Version ${version.version}`);
  return el("div.panel.padded.prompt-version", {}, title, details, el("pre", {}, text));
}
