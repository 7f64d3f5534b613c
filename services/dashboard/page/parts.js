// The pieces that several views are made of.

import { h } from "./dom.js";
import { choose, store } from "./store.js";

const PAGE = 50;

/** @type {[Tone, string][]} */
const TONES = [
  ["good", "healthy normal online idle done completed passed ready joined active ok authoritative live"],
  ["active", "busy working claimed has-floor at-capacity verifying awaiting-approval delegated candidate"],
  [
    "bad",
    "unreachable crashed stalled unhealthy auth-error quarantined policy-violation failed rejected lost timed-out abandoned floor-revoked revoked gap disabled exceeded rolled_back",
  ],
  [
    "warn",
    "degraded rate-limited quota-exhausted dependency-down overloaded sandboxed under-review paused input-required auth-required retrying requesting-floor hindered setup_failed waiting warning advisory blocked",
  ],
];

const TONE_OF = new Map(TONES.flatMap(([tone, states]) => states.split(" ").map((state) => [state, tone])));

/** @param {string} state @returns {Tone} */
export const toneOf = (state) => TONE_OF.get(state) ?? "quiet";

/** Each tone has a shape as well as a colour, and the state is always spelled out. @param {string} state */
export const badge = (state) => h(`span.badge.${toneOf(state)}`, {}, state);

/** @param {number} n @param {string} noun */
export const count = (n, noun) => `${n.toLocaleString("en")} ${noun}${n === 1 ? "" : "s"}`;

/** @param {number} seconds */
export function age(seconds) {
  if (seconds < 2) return "just now";
  if (seconds < 120) return `${Math.floor(seconds)} s ago`;
  if (seconds < 7200) return `${Math.floor(seconds / 60)} min ago`;
  return seconds < 172800 ? `${Math.floor(seconds / 3600)} h ago` : `${Math.floor(seconds / 86400)} days ago`;
}

/** @param {string} time */
export const ago = (time) => h("time", { datetime: time, title: time }, age((Date.now() - Date.parse(time)) / 1000));

const CLOCK = new Intl.DateTimeFormat(undefined, { timeStyle: "medium", hourCycle: "h23" });
const DATE = new Intl.DateTimeFormat(undefined, {
  month: "short",
  day: "numeric",
  hour: "2-digit",
  minute: "2-digit",
  hourCycle: "h23",
});

/** @param {string | number} time */
export function clock(time) {
  const date = new Date(time);
  return (date.toDateString() === new Date().toDateString() ? CLOCK : DATE).format(date);
}

/** @param {"agent" | "task"} kind @param {string} id */
export const address = (kind, id) => `#/${kind}/${encodeURIComponent(id)}`;

/** @param {string} id */
export const agentLink = (id, name = id) =>
  id === "chief" || id.startsWith("bus-") ? h("b", {}, id) : h("a.name", { href: address("agent", id) }, name);

/** @param {string} id */
export const taskLink = (id) => h("a.id", { href: address("task", id) }, id);

/** @param {string} resource */
export const path = (resource) => h("code", {}, resource.replace(/^file:[^/]+\//, ""));

/** One of the bus's remarks as a sentence, with its commands set as code. @param {string} text */
export const sentence = (text) =>
  text
    .replace(/^[a-z]+ /, (word) =>
      ["it ", "tasks ", "work ", "the ", "a "].includes(word) ? word.charAt(0).toUpperCase() + word.slice(1) : word,
    )
    .split("`")
    .map((part, n) => (n % 2 ? h("code", {}, part) : part));

/** @param {Child[]} items */
export const spaced = (items) => h("span.spaced", {}, items);

/** @param {Child} title @param {Child} lead @param {Child[]} actions */
export const heading = (title, lead, ...actions) =>
  h(
    "header.heading",
    {},
    h("div", {}, h("h1", { tabindex: -1 }, title), lead && h("p.muted", {}, lead)),
    h("div.actions", {}, actions),
  );

/** @param {string} title @param {Child[]} body */
export const section = (title, ...body) => h("section", { "data-key": title }, h("h2", {}, title), body);

/** @param {string} title @param {string} advice */
export const empty = (title, advice, command = "") =>
  h("div.empty", {}, h("strong", {}, title), h("p.muted", {}, advice), command && h("code.command", {}, command));

/** @param {{ problem?: string }} pending */
export const waiting = ({ problem }) =>
  problem ? empty("This could not be loaded", problem) : h("p.muted", {}, "Loading…");

/** Those that have no value are left out. @param {[string, Child][]} pairs */
export const facts = (pairs) =>
  h(
    "dl.facts",
    {},
    pairs.filter(([, value]) => value).map(([name, value]) => [h("dt", {}, name), h("dd", {}, value)]),
  );

/** Counts that also filter. @param {string} choice @param {[string, number][]} counts */
export function tiles(choice, counts) {
  const tile = (/** @type {[string, number]} */ [state, n]) => {
    const isChosen = store.choices[choice] === state;
    const attributes = {
      type: "button",
      "data-key": state,
      "aria-pressed": String(isChosen),
      onclick: () => choose(choice, isChosen ? "" : state),
    };
    return h(`button.tile.${n ? "" : "none"}`, attributes, h("b", {}, n.toLocaleString("en")), badge(state));
  };
  return h("div.tiles", {}, counts.map(tile));
}

/** @param {string} label */
export const search = (label) =>
  h("input.search", {
    type: "search",
    placeholder: label,
    "aria-label": label,
    oninput: (event) => choose("search", /** @type {HTMLInputElement} */ (event.target).value),
  });

/** @param {(string | null | undefined)[]} texts */
export const isSought = (...texts) =>
  !store.choices.search || texts.join(" ").toLowerCase().includes(store.choices.search.trim().toLowerCase());

/**
 * Only the first of a long list are drawn, which is what keeps a large crew quick.
 * @template T @param {string} name @param {T[]} items @returns {[T[], Child]}
 */
export function paged(name, items, page = PAGE) {
  const shown = Number(store.choices[`shown ${name}`] ?? page);
  const more = h(
    "button",
    { type: "button", onclick: () => choose(`shown ${name}`, String(shown + page)) },
    "Show more",
  );
  return [
    items.slice(0, shown),
    items.length > shown && h("p.more.muted", {}, `${shown} of ${items.length.toLocaleString("en")}`, more),
  ];
}

/** @template T @param {string[]} columns @param {T[]} items @param {(item: T) => string} key @param {(item: T) => Child[]} cells */
export function table(columns, items, key, cells) {
  if (!items.length) return empty("Nothing matches", "Clear the search, or choose another state.");
  const [shown, more] = paged(columns.join(), items);
  const row = (/** @type {T} */ item) =>
    h(
      "tr",
      { "data-key": key(item) },
      cells(item).map((cell, n) => h("td", { "data-label": columns[n] }, cell)),
    );
  const head = h(
    "thead",
    {},
    h(
      "tr",
      {},
      columns.map((column) => h("th", { scope: "col" }, column)),
    ),
  );
  return [h("div.panel", {}, h("table", {}, head, h("tbody", {}, shown.map(row)))), more];
}

/** @param {Told[]} events */
export function eventList(events, page = PAGE) {
  const [shown, more] = paged("events", events, page);
  const item = (/** @type {Told} */ event) =>
    h(
      "li",
      { "data-key": event.cursor },
      h("time.muted", { datetime: event.ts }, clock(event.ts)),
      h("span", {}, agentLink(event.agent), ` ${event.text}`, event.by && h("span.muted", {}, ` (by ${event.by})`)),
      event.task ? taskLink(event.task) : h("span.kind.muted", {}, event.kind),
    );
  return [h("ol.events.panel", {}, shown.map(item)), more];
}
