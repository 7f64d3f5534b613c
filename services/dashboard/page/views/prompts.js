// The prompts, and two versions of one side by side.

import { h } from "../dom.js";
import { ago, badge, empty, facts, heading, section, table, waiting } from "../parts.js";
import { choose, store } from "../store.js";
import { polled } from "./cost.js";

/** @param {PromptVersion} version */
function accepted({ results }) {
  const marks = results.accepted + results.corrected;
  return marks ? `${Math.round((100 * results.accepted) / marks)}% of ${marks}` : "no marks yet";
}

/** @param {PromptVersion} one @returns {string[]} */
const linesOf = ({ prompt_id, version }) =>
  /** @type {{ value?: { text: string } }} */ (polled("prompts/text", { prompt_id, version })).value?.text.split(
    "\n",
  ) ?? [];

/** The lines that the other lacks are marked. @param {PromptVersion} one @param {PromptVersion} other */
function column(one, other) {
  const shared = new Set(linesOf(other));
  const terms = facts([
    ["Stage", badge(one.stage)],
    ["Why", one.reason],
    ["Evals", one.gate ? `${one.gate.summary} (run ${one.gate.run_id})` : "not run"],
    ["Calls", String(one.results.decisions)],
    ["Accepted", accepted(one)],
    ["Built on", one.base && `${one.base.prompt_id}@${one.base.version}`],
    ["Change", one.changelog],
  ]);
  const text = linesOf(one).map((line) => [shared.has(line) ? line : h("mark", {}, line), "\n"]);
  return h("div.panel.padded.version", {}, h("h3", {}, `Version ${one.version}`), terms, h("pre", {}, text));
}

/** @param {string} id */
function versions(id) {
  const history = /** @type {{ value?: { versions: PromptVersion[] }, problem?: string }} */ (
    polled("prompts/history", { prompt_id: id })
  );
  const all = history.value?.versions.toReversed() ?? [];
  if (!all[0]) return waiting(history);
  const chosen = (/** @type {string} */ side) => all.find((one) => `${id}@${one.version}` === store.choices[side]);
  const right = chosen("right") ?? all[0];
  const left = chosen("left") ?? all.find((one) => one !== right && one.stage === "live") ?? all[1] ?? right;
  const pick = (/** @type {PromptVersion} */ one, /** @type {"left" | "right"} */ side) => {
    const isShown = String(one === { left, right }[side]);
    return h(
      "button",
      { type: "button", "aria-pressed": isShown, onclick: () => choose(side, `${id}@${one.version}`) },
      side,
    );
  };
  const cells = (/** @type {PromptVersion} */ one) => [
    String(one.version),
    badge(one.stage),
    accepted(one),
    ago(one.staged_at),
    h("span.spaced", {}, pick(one, "left"), pick(one, "right")),
  ];
  return [
    section(`${id}, side by side`, h("div.compared", {}, column(left, right), left !== right && column(right, left))),
    section(
      "Its versions",
      table(["Version", "Stage", "Accepted", "Staged", "Show on the"], all, (one) => String(one.version), cells),
    ),
  ];
}

/** @param {Overview} _ @param {string} id */
export function promptsView(_, id) {
  const listed = /** @type {{ value?: { prompts: PromptSummary[] }, problem?: string }} */ (polled("prompts/list", {}));
  const [all, title] = [listed.value?.prompts ?? [], heading("Prompts", "A version serves only once its evals pass.")];
  if (!listed.value) return [title, waiting(listed)];
  if (!all[0])
    return [title, empty("No prompt is deployed", "Deploy one from its file.", "crewbus prompt deploy prompts/")];
  const cells = (/** @type {PromptSummary} */ one) => [
    h("a", { href: `#/prompts/${encodeURIComponent(one.prompt_id)}` }, one.prompt_id),
    one.live ? String(one.live.version) : "none",
    one.live && accepted(one.live),
    h("span.spaced", {}, String(one.latest), badge(one.latest_stage)),
  ];
  const shown = id || (all.find((one) => one.live) ?? all[0]).prompt_id;
  return [title, table(["Prompt", "Live", "Accepted", "Latest"], all, (one) => one.prompt_id, cells), versions(shown)];
}
