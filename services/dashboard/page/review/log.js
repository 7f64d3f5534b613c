// Shows a stored log, which is a transcript or the output of checks. It opens at the end, and follows a live one.

/** @import { Artifact } from "../types.js" */

import { call, callIfFound } from "../api.js";
import { fetchCached, tick } from "../cache.js";
import { loadingOrError, muted, plainButton } from "../components.js";
import { el, lazy } from "../dom.js";
import { formatTime } from "../format.js";
import { setViewState, store } from "../store.js";

/** At least this many lines are shown at once, if the log has them. */
const LINES_PER_SCREEN = 10_000;
/** A block is redrawn only when it changes, and the browser lays out only the blocks that are in sight. */
const LINES_PER_BLOCK = 100;
const LIVE_INTERVAL_MS = 1000;
/** A worker may still send lines for a while after its attempt has ended. */
const ENDED_INTERVAL_MS = 5000;
const CONCURRENT_READS = 4;
/** The style of a line, by how it begins. */
const STYLES = [
  ["→ ", "call"],
  ["← denied", "denied"],
  ["← failed", "failed"],
  ["← ", "result"],
  ["│ ", "detail"],
  ["» ", "remark"],
];

/**
 * The stored pages of a log, each as its lines. One that has not been read is `undefined`.
 * @typedef {(string[] | undefined)[]} Pages
 */

/**
 * @param {string} id
 * @param {Artifact} artifact
 * @param {boolean} isLive
 */
export function logView(id, artifact, isLive) {
  const key = `log ${id} ${JSON.stringify(artifact)}`;
  // The last stored page of each screen that the viewer has gone back to.
  const screenEnds = (store.viewState[key] ?? "").split(",").filter(Boolean).map(Number);
  const chosenEnd = screenEnds.at(-1);
  const version = `${chosenEnd} ${tick(isLive ? LIVE_INTERVAL_MS : ENDED_INTERVAL_MS)}`;
  const fetched = fetchCached(key, version, (/** @type {Pages | undefined} */ known) =>
    loadPages(id, artifact, known ?? [], chosenEnd),
  );
  const pages = fetched.value;
  if (!pages) return loadingOrError(fetched);
  if (pages.length === 0) return el("p.notice", {}, isLive ? "Nothing has been printed yet." : "No output is stored.");

  const last = chosenEnd ?? pages.length - 1;
  const first = firstPageOfScreen(pages, last);
  const blocks = pages.slice(first, last + 1).map((lines, offset) => pageBlocks(lines ?? [], first + offset));
  const goTo = (/** @type {number[]} */ ends) => () => setViewState(key, ends.join());
  const hidesDetails = Boolean(store.viewState.hidesDetails);
  const bar = el(
    "div.diff-bar",
    {},
    plainButton("Hide tool output", () => setViewState("hidesDetails", hidesDetails ? "" : "yes"), {
      "aria-pressed": String(hidesDetails),
    }),
    isLive && chosenEnd === undefined && muted("Following"),
    (first > 0 || chosenEnd !== undefined) &&
      el(
        "span.actions.pager",
        {},
        plainButton("Earlier", goTo([...screenEnds, first - 1]), { disabled: first === 0 }),
        plainButton("Later", goTo(screenEnds.slice(0, -1)), { disabled: chosenEnd === undefined }),
      ),
  );
  const attributes = { tabindex: 0, role: "group", "aria-label": "Log", "data-key": String(chosenEnd) };
  const lines = el(hidesDetails ? "div.log.brief" : "div.log", attributes, el("div", {}, blocks));
  return el("div", { "data-key": key }, fetched.error && el("p.notice.warn", {}, fetched.error), bar, lines);
}

/**
 * Goes back from `last` until the pages have enough lines, or one has not been read.
 * @param {Pages} pages
 * @param {number} last
 */
function firstPageOfScreen(pages, last) {
  let first = last;
  let lineCount = pages[last]?.length ?? 0;
  while (first > 0 && lineCount < LINES_PER_SCREEN && pages[first - 1]) {
    first -= 1;
    lineCount += pages[first]?.length ?? 0;
  }
  return first;
}

/**
 * Reads what is new at the end of the log, and what the chosen screen still lacks.
 * @param {string} id
 * @param {Artifact} artifact
 * @param {Pages} known
 * @param {number | undefined} chosenEnd
 */
async function loadPages(id, artifact, known, chosenEnd) {
  const pages = [...known];
  const page = Math.max(pages.length - 1, 0);
  const knownLines = pages[page] ?? [];
  const news = await callIfFound("artifacts/read", { id, artifact, page, skip_lines: knownLines.length });
  if (!news) return pages;
  pages[page] = [...knownLines, ...splitLines(news.text)];
  pages.length = news.pages;

  const last = chosenEnd ?? pages.length - 1;
  while (true) {
    const first = firstPageOfScreen(pages, last);
    const lineCount = pages.slice(first, last + 1).reduce((sum, lines) => sum + (lines?.length ?? 0), 0);
    if (pages[last] && pages.at(-1) && (first === 0 || lineCount >= LINES_PER_SCREEN)) return pages;

    const earlier = Array.from({ length: CONCURRENT_READS }, (_, back) => first - 1 - back);
    const missing = [...new Set([pages.length - 1, last, ...earlier])].filter((page) => page >= 0 && !pages[page]);
    const read = async (/** @type {number} */ page) => {
      pages[page] = splitLines((await call("artifacts/read", { id, artifact, page })).text);
    };
    await Promise.all(missing.map(read));
  }
}

/** @param {string} text */
function splitLines(text) {
  return text ? text.replace(/\n$/, "").split("\n") : [];
}

/**
 * @param {string[]} lines
 * @param {number} page
 */
function pageBlocks(lines, page) {
  const blocks = [];
  for (let first = 0; first < lines.length; first += LINES_PER_BLOCK) {
    const part = lines.slice(first, first + LINES_PER_BLOCK);
    const selector = part.length === LINES_PER_BLOCK ? "div.block.full" : "div.block";
    blocks.push(lazy(selector, { key: `${page} ${first}`, version: part.length }, () => drawLines(part)));
  }
  return blocks;
}

/**
 * A time is shown only where it differs from that of the line above.
 * @param {string[]} lines
 */
function drawLines(lines) {
  let previousTime = "";
  return lines.map((line) => {
    const [, time = "", text = line] = line.match(/^(\d{4}-\d\d-\d\dT\d\d:\d\d:\d\dZ) (.*)$/s) ?? [];
    const shownTime = time !== previousTime && Date.parse(time) ? formatTime(time) : null;
    previousTime = time;
    const style = STYLES.find(([start = ""]) => text.startsWith(start))?.[1] ?? "";
    return el(`div.entry.${style}`, { "data-time": shownTime }, text);
  });
}
