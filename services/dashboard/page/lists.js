// Tables and other long lists, and the controls that filter them.

/** @import { Child, FeedEvent } from "./types.js" */

import { agentLink, badge, busMessage, emptyState, muted, taskLink } from "./components.js";
import { el } from "./dom.js";
import { formatNumber, formatTime } from "./format.js";
import { setViewState, store } from "./store.js";

const DEFAULT_PAGE_SIZE = 50;
/** The most items that a list inside a panel shows. */
export const MAX_SHORT_LIST_ITEMS = 12;

/**
 * A tile with a count for each state. Clicking one sets or clears `viewState.state`, by which the view then filters.
 * @template {string} State
 * @param {State[]} states
 * @param {(state: State) => number} countOf
 */
export function stateTiles(states, countOf) {
  const tiles = states.map((state) => stateTile(state, countOf(state)));
  return el("div.tiles", {}, tiles);
}

/**
 * @param {string} state
 * @param {number} count
 */
function stateTile(state, count) {
  const isSelected = store.viewState.state === state;
  const attributes = {
    type: "button",
    "data-key": state,
    "aria-pressed": String(isSelected),
    onclick: () => setViewState("state", isSelected ? "" : state),
  };
  const selector = count === 0 ? "button.tile.zero" : "button.tile";
  return el(selector, attributes, el("b", {}, formatNumber(count)), badge(state));
}

/** @param {string} label */
export function searchBox(label) {
  return el("input.search", {
    type: "search",
    value: store.viewState.search,
    placeholder: label,
    "aria-label": label,
    oninput: (event) => setViewState("search", /** @type {HTMLInputElement} */ (event.target).value),
  });
}

/**
 * Whether the texts contain what is typed in the search box. Everything matches an empty box.
 * @param {(string | null | undefined)[]} texts
 */
export function matchesSearch(...texts) {
  const search = store.viewState.search;
  if (!search) return true;
  return texts.join(" ").toLowerCase().includes(search.trim().toLowerCase());
}

/**
 * Returns the items to draw, and a "Show more" button if there are others. Drawing only these keeps the page fast for a
 * large crew.
 * @template T
 * @param {string} listName It tells this list from the others in the view.
 * @param {T[]} items
 * @returns {{ shown: T[], showMore: Child }}
 */
export function paginate(listName, items, pageSize = DEFAULT_PAGE_SIZE) {
  const stateKey = `shown ${listName}`;
  const limit = Number(store.viewState[stateKey] ?? pageSize);
  const shown = items.slice(0, limit);
  if (items.length <= limit) return { shown, showMore: null };

  const onclick = () => setViewState(stateKey, String(limit + pageSize));
  const button = el("button", { type: "button", onclick }, "Show more");
  const showMore = el("p.show-more.muted", {}, `${limit} of ${formatNumber(items.length)}`, button);
  return { shown, showMore };
}

/**
 * @template T
 * @param {object} options
 * @param {string[]} options.columns
 * @param {T[]} options.items
 * @param {(item: T) => string} options.key Identifies an item's row from one drawing to the next.
 * @param {(item: T) => Child[]} options.cells Returns one cell for each column.
 */
export function table({ columns, items, key, cells }) {
  if (items.length === 0) return emptyState("Nothing matches", "Clear the search, or choose another state.");

  const { shown, showMore } = paginate(columns.join(), items);
  const headers = columns.map((column) => el("th", { scope: "col" }, column));
  const rows = shown.map((item) => {
    // A narrow screen has no header row, and shows `data-label` above each cell instead.
    const labelled = cells(item).map((cell, index) => el("td", { "data-label": columns[index] }, cell));
    return el("tr", { "data-key": key(item) }, labelled);
  });
  const head = el("thead", {}, el("tr", {}, headers));
  const body = el("tbody", {}, rows);
  return [el("div.panel", {}, el("table", {}, head, body)), showMore];
}

/**
 * The first few items, one to a line, and a count of the rest. It returns nothing if there are no items.
 * @template T
 * @param {T[]} items
 * @param {(item: T, index: number) => Child} line
 */
export function shortList(items, line) {
  if (items.length === 0) return null;
  const lines = items.slice(0, MAX_SHORT_LIST_ITEMS).map((item, index) => el("div.row", {}, line(item, index)));
  const omitted = items.length - lines.length;
  return [lines, omitted > 0 && el("div.muted", {}, `and ${omitted} more`)];
}

/** @param {FeedEvent[]} events */
export function eventList(events, pageSize = DEFAULT_PAGE_SIZE) {
  const { shown, showMore } = paginate("events", events, pageSize);
  return [el("ol.events.panel", {}, shown.map(eventItem)), showMore];
}

/** @param {FeedEvent} event */
function eventItem(event) {
  if (event.kind === "gap")
    return el("li.gap.muted", { "data-key": event.cursor }, el("span", {}, busMessage(event.text ?? "")));
  return el(
    "li",
    { "data-key": event.cursor },
    el("time.muted", { datetime: event.ts }, formatTime(event.ts)),
    el("span", {}, agentLink(event.agent), ` ${event.text}`, event.by && muted(` (by ${event.by})`)),
    event.task ? taskLink(event.task) : el("span.event-kind.muted", {}, event.kind),
  );
}
