// The small pieces that several views are made of. Tables and other long lists are in `lists.js`.

/** @import { Child, Fetched, Tone } from "./types.js" */

import { el } from "./dom.js";
import { formatAge } from "./format.js";

/** A state that is not listed here is neutral. */
const STATES_BY_TONE = {
  good: "healthy normal online idle done completed passed ready joined active ok authoritative live",
  active: "busy working claimed has-floor at-capacity verifying awaiting-approval delegated candidate",
  bad: `unreachable crashed stalled unhealthy auth-error quarantined policy-violation failed rejected lost timed-out
    abandoned floor-revoked revoked gap disabled exceeded rolled_back`,
  warn: `degraded rate-limited quota-exhausted dependency-down overloaded sandboxed under-review paused input-required
    auth-required retrying requesting-floor hindered setup_failed waiting warning advisory blocked`,
};

/** @type {Map<string, Tone>} */
const TONE_BY_STATE = new Map();
for (const [tone, states] of Object.entries(STATES_BY_TONE)) {
  for (const state of states.split(/\s+/)) {
    TONE_BY_STATE.set(state, /** @type {Tone} */ (tone));
  }
}

/** Only these first words of a message are capitalised. Any other may be a name or an id, whose case matters. */
const CAPITALISED_START = /^(it|tasks|work|the|a) /;

/**
 * @param {string} state
 * @returns {Tone}
 */
export function toneOf(state) {
  return TONE_BY_STATE.get(state) ?? "neutral";
}

/**
 * A state's name, with the colour and the shape of its tone.
 * @param {string} state
 */
export function badge(state) {
  return el(`span.badge.${toneOf(state)}`, {}, state);
}

/** @param {Child[]} children */
export function muted(...children) {
  return el("span.muted", {}, children);
}

/**
 * Items side by side, with gaps between them.
 * @param {Child[]} items
 */
export function row(...items) {
  return el("span.row", {}, items);
}

/** @param {string} time */
export function timeAgo(time) {
  const seconds = (Date.now() - Date.parse(time)) / 1000;
  return el("time", { datetime: time, title: time }, formatAge(seconds));
}

/**
 * The address of the view of one agent, task or prompt.
 * @param {"agent" | "task" | "prompts"} view
 * @param {string} id
 */
export function viewUrl(view, id) {
  return `#/${view}/${encodeURIComponent(id)}`;
}

/**
 * The Chief and the bus's services have no page, so their names are not links.
 * @param {string} id
 */
export function agentLink(id, name = id) {
  if (id === "chief" || id.startsWith("bus-")) return el("b", {}, id);
  return el("a.agent-name", { href: viewUrl("agent", id) }, name);
}

/** @param {string} id */
export function taskLink(id) {
  return el("a.task-id", { href: viewUrl("task", id) }, id);
}

/**
 * A file is shown by its path alone, without `file:<repository>/`.
 * @param {string} resource
 */
export function resourceName(resource) {
  return el("code", {}, resource.replace(/^file:[^/]+\//, ""));
}

/**
 * A message from the bus as a sentence, with what is in backticks set as code.
 * @param {string} text
 */
export function busMessage(text) {
  const sentence = CAPITALISED_START.test(text) ? text.charAt(0).toUpperCase() + text.slice(1) : text;
  return sentence.split("`").map((part, index) => (index % 2 === 1 ? el("code", {}, part) : part));
}

/**
 * @param {Child} title
 * @param {Child} subtitle
 * @param {Child[]} controls
 */
export function pageHeading(title, subtitle = "", ...controls) {
  // With `tabindex`, the title can be given the focus when the view is opened.
  const text = el("div", {}, el("h1", { tabindex: -1 }, title), subtitle && el("p.muted", {}, subtitle));
  return el("header.heading", {}, text, el("div.actions", {}, controls));
}

/**
 * @param {string} title
 * @param {Child[]} body
 */
export function section(title, ...body) {
  return el("section", { "data-key": title }, el("h2", {}, title), body);
}

/** @param {Child[]} body */
export function panel(...body) {
  return el("div.panel.padded", {}, body);
}

/**
 * What a view shows when it has nothing to list.
 * @param {string} title
 * @param {string} advice
 * @param {string} command A command to try, if there is one.
 */
export function emptyState(title, advice, command = "") {
  return el(
    "div.empty",
    {},
    el("strong", {}, title),
    el("p.muted", {}, advice),
    command && el("code.command", {}, command),
  );
}

/**
 * What a view shows in place of data that has not arrived.
 * @param {Fetched<unknown>} fetched
 */
export function loadingOrError({ error }) {
  return error ? emptyState("This could not be loaded", error) : el("p.muted", {}, "Loading…");
}

/**
 * Labels and their values. A label that has no value is left out.
 * @param {Record<string, Child>} values
 */
export function detailList(values) {
  const present = Object.entries(values).filter(([, value]) => value);
  const items = present.map(([label, value]) => [el("dt", {}, label), el("dd", {}, value)]);
  return el("dl.details", {}, items);
}

export function logo() {
  const icon = el("img", { src: "/dashboard/page/icon.svg", alt: "", width: 26, height: 26 });
  return el("div.logo", {}, icon, "crewbus");
}
