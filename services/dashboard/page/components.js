// The small pieces that several views are made of. Tables and other long lists are in `lists.js`.

/** @import { Attributes, Child, Fetched, LineComment, Target, Tone } from "./types.js" */

import { el } from "./dom.js";
import { formatAge } from "./format.js";
import { homeTarget } from "./session.js";
import { store } from "./store.js";

/** A state that is not listed here is neutral. A hyphen here also stands for a space. */
const STATES_BY_TONE = {
  good: `healthy normal online idle done completed passed ready joined active ok authoritative live seen shipped
    accepted`,
  active: `busy working claimed has-floor at-capacity verifying awaiting-approval delegated candidate running
    approved not-shipped handed-over awaits-rework`,
  bad: `unreachable crashed stalled unhealthy auth-error quarantined policy-violation failed rejected lost timed-out
    abandoned floor-revoked revoked gap disabled rolled_back over-budget stops-work`,
  warn: `degraded rate-limited quota-exhausted dependency-down overloaded sandboxed under-review paused input-required
    auth-required retrying requesting-floor hindered setup_failed waiting warning advisory blocked exceeded stays
    not-seen reverted being-reverted waived`,
};

/** @type {Map<string, Tone>} */
const TONE_BY_STATE = new Map();
for (const [tone, states] of Object.entries(STATES_BY_TONE)) {
  for (const state of states.split(/\s+/)) {
    TONE_BY_STATE.set(state, /** @type {Tone} */ (tone));
  }
}

const FILE_PREFIX = /^file:([^/]+)\//;
/** Only these first words of a message are capitalised. Any other may be a name or an id, whose case matters. */
const CAPITALISED_START = /^(it|tasks|work|the|a) /;

/**
 * @param {string} state
 * @returns {Tone}
 */
export function toneOf(state) {
  return TONE_BY_STATE.get(state.replaceAll(" ", "-")) ?? "neutral";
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
 * The address of the view of one agent, task, prompt or stack.
 * @param {"agent" | "task" | "prompts" | "review"} view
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
 * As in "main in shop".
 * @param {Target} target
 */
export function targetName({ repository, repository_name, base }) {
  const name = repository_name ?? repository;
  return base ? `${base} in ${name}` : name;
}

/**
 * A file's path, without `file:<repository>/`. Any other resource stays as it is.
 * @param {string} resource
 */
export function pathOf(resource) {
  return resource.replace(FILE_PREFIX, "");
}

/**
 * A file is shown as its path and the name of its repository.
 * @param {string} resource
 */
export function resourceName(resource) {
  const repository = resource.match(FILE_PREFIX)?.[1];
  const name = repository && repositoryName(repository);
  return el("span", {}, el("code", {}, pathOf(resource)), name && muted(` in ${name}`));
}

/**
 * A resource has only its repository's id, which by default is a commit's. Stacks and tasks have the name too.
 * @param {string} repository
 */
function repositoryName(repository) {
  const { stacks = [], claimed = [], reviews = [], file_waits = [] } = store.overview ?? {};
  const targets = [homeTarget(), ...stacks, ...[...claimed, ...reviews, ...file_waits].map((task) => task.target)];
  const named = targets.find((target) => target?.repository === repository && target.repository_name);
  return named?.repository_name ?? repository.replace(/^([0-9a-f]{8})[0-9a-f]{32,}$/, "$1");
}

/**
 * A long block scrolls, and `tabindex` lets the keyboard scroll it.
 * @param {string | null | undefined} text
 */
export function textBlock(text) {
  return text && el("pre", { tabindex: 0 }, text);
}

/** @param {LineComment[]} comments */
export function commentList(comments) {
  const items = comments.map(({ path, line, text }) => el("li", {}, el("code", {}, `${path}:${line}`), ` ${text}`));
  return items.length > 0 && el("ul.comment-list", {}, items);
}

/**
 * A button that changes only what the page shows. Those that act on the bus are in `controls.js`.
 * @param {string} label
 * @param {(click: Event) => unknown} onclick
 * @param {Attributes} attributes
 */
export function plainButton(label, onclick, attributes = {}) {
  return el("button", { type: "button", onclick, ...attributes }, label);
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
