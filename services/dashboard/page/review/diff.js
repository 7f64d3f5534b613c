// Shows a stored diff, one page at a time, and takes comments on its lines.

/** @import { Artifact, DiffSummary, Fetched, LineComment } from "../types.js" */
/** @import { Marks } from "./marks.js" */
/** @import { Row } from "./parse-diff.js" */

import { call, callIfFound } from "../api.js";
import { fetchCached, fetchOnce, tick } from "../cache.js";
import { loadingOrError, muted, plainButton } from "../components.js";
import { showToast } from "../controls.js";
import { el, lazy } from "../dom.js";
import { formatCount, formatNumber } from "../format.js";
import { setViewState, store } from "../store.js";
import { highlight, styledText } from "./highlight.js";
import { placeKey } from "./marks.js";
import { parseDiff } from "./parse-diff.js";

/** A change of 5,000 lines fits on one page, with its headings and some context. */
const ROWS_PER_PAGE = 6000;
/** A block is redrawn only when it changes, and the browser lays out only the blocks that are in sight. */
const ROWS_PER_BLOCK = 100;
const LIVE_INTERVAL_MS = 2000;
const MAX_QUOTE_CHARS = 200;
/** @type {Partial<Record<Row["kind"], string>>} */
const SIGNS = { added: "+", removed: "−" };

/** @typedef {{ text: string, rows: Row[], summary: DiffSummary | null | undefined, serial: number }} Diff */

let lastSerial = 0;

/**
 * Starts to load a diff, unless it is loaded. Its value is `null` if the bus does not have it.
 * @param {string} id
 * @param {Artifact} artifact
 * @returns {Fetched<Diff | null>}
 */
export function fetchDiff(id, artifact) {
  const key = `diff ${id} ${JSON.stringify(artifact)}`;
  if (artifact.kind !== "work") return fetchOnce(key, () => loadDiff(id, artifact, null));
  return fetchCached(key, tick(LIVE_INTERVAL_MS), (/** @type {Diff | null | undefined} */ known) =>
    loadDiff(id, artifact, known ?? null),
  );
}

/**
 * @param {string} id
 * @param {Artifact} artifact
 * @param {Diff | null} known It is returned again if the text is the same, which saves redrawing it.
 */
async function loadDiff(id, artifact, known) {
  const first = await callIfFound("artifacts/read", { id, artifact });
  if (!first) return null;
  const laterPages = Array.from({ length: first.pages - 1 }, (_, index) => index + 1);
  const rest = await Promise.all(laterPages.map((page) => call("artifacts/read", { id, artifact, page })));
  const text = [first, ...rest].map((page) => page.text).join("");
  if (known?.text === text) return known;
  lastSerial += 1;
  return { text, rows: parseDiff(text), summary: first.summary, serial: lastSerial };
}

/** @param {DiffSummary} summary */
export function diffSize({ added_lines, removed_lines, file_count }) {
  return el(
    "span.nowrap",
    {},
    el("span.added-count", {}, `+${formatNumber(added_lines)} `),
    el("span.removed-count", {}, `−${formatNumber(removed_lines)}`),
    ` in ${formatCount(file_count, "file")}`,
  );
}

/**
 * @param {string} id
 * @param {Artifact} artifact
 * @param {Marks | null} marks Without them, it takes no comments.
 */
export function diffView(id, artifact, marks) {
  const fetched = fetchDiff(id, artifact);
  if (fetched.value === null)
    return el("p.notice", {}, "No diff is stored for this. It appears here as soon as one is.");
  if (!fetched.value) return loadingOrError(fetched);
  if (fetched.value.rows.length === 0) return el("p.notice", {}, "No line has changed.");
  return new DiffView(`${id} ${JSON.stringify(artifact)}`, fetched.value, artifact, marks).draw();
}

/** @param {Row} row */
function quoteOf(row) {
  return [...row.text].slice(0, MAX_QUOTE_CHARS).join("");
}

class DiffView {
  /**
   * @param {string} key
   * @param {Diff} diff
   * @param {Artifact} artifact
   * @param {Marks | null} marks
   */
  constructor(key, diff, artifact, marks) {
    this.key = key;
    this.diff = diff;
    this.marks = marks;
    // The removed lines of such a diff are those of the earlier change, and not of the branch.
    this.takesCommentsOnRemoved = artifact.kind !== "since_rework";
    /** The index of the row that the keyboard is on, or -1. */
    this.cursor = Number(store.viewState[`cursor ${key}`] ?? -1);
    this.pageCount = Math.ceil(diff.rows.length / ROWS_PER_PAGE);
    this.page = Math.min(Math.floor(Math.max(this.cursor, 0) / ROWS_PER_PAGE), this.pageCount - 1);
    this.comments = new Map(marks?.read().comments.map((comment) => [placeKey(comment), comment]));
  }

  draw() {
    const { rows, summary, serial } = this.diff;
    const start = this.page * ROWS_PER_PAGE;
    const end = Math.min(start + ROWS_PER_PAGE, rows.length);
    const highlighting = fetchCached(`highlight ${this.key} ${this.page}`, serial, async () => {
      await highlight(rows.slice(start, end));
      return serial;
    });

    const blocks = [];
    for (let first = start; first < end; first += ROWS_PER_BLOCK) {
      blocks.push(this.block(first, highlighting.value === serial));
    }
    return el(
      "div.diff",
      { "data-key": this.key },
      summary?.is_cut && el("p.notice.warn", {}, "This is not the whole change, which is too large to show."),
      el("div.diff-bar", {}, summary && diffSize(summary), this.pager(), this.marks && this.cursorButtons()),
      this.commentsElsewhere(),
      el(this.marks ? "div.diff-rows.commentable" : "div.diff-rows", {}, blocks),
      this.pager(),
    );
  }

  /** The comments on lines that this diff does not have, as when the change has been replaced since they were made. */
  commentsElsewhere() {
    if (this.comments.size === 0) return null;
    const placed = new Set(this.diff.rows.map((row) => this.commentOn(row)));
    const others = [...this.comments.values()].filter((comment) => !placed.has(comment));
    const items = others.map((comment) => [
      el(
        "p.muted",
        {},
        `On line ${comment.line} of ${comment.path}, which is not in this diff: `,
        el("code", {}, comment.quote),
      ),
      this.commentEditor(comment),
    ]);
    return items.length > 0 && el("div.notice.warn", { "data-key": "elsewhere" }, items);
  }

  pager() {
    if (this.pageCount === 1) return null;
    const turn = (/** @type {number} */ step) => () => this.moveCursor((this.page + step) * ROWS_PER_PAGE);
    return el(
      "span.actions.pager",
      {},
      plainButton("Previous page", turn(-1), { disabled: this.page === 0 }),
      muted(`Page ${this.page + 1} of ${this.pageCount}`),
      plainButton("Next page", turn(1), { disabled: this.page === this.pageCount - 1 }),
    );
  }

  cursorButtons() {
    const { rows } = this.diff;
    const isChanged = (/** @type {number} */ index) => rows[index]?.kind === "added" || rows[index]?.kind === "removed";
    const isLine = (/** @type {number} */ index) => isChanged(index) || rows[index]?.kind === "context";
    const startsChange = (/** @type {number} */ index) => isChanged(index) && !isChanged(index - 1);
    /** @type {(label: string, key: string, step: number, isWanted: (index: number) => boolean) => Element} */
    const moveButton = (label, key, step, isWanted) =>
      plainButton(label, () => this.moveToNext(step, isWanted), { "aria-keyshortcuts": key });
    return el(
      "span.actions.cursor-buttons",
      {},
      moveButton("↑ change", "[", -1, startsChange),
      moveButton("↓ change", "]", 1, startsChange),
      moveButton("↑ line", "p", -1, isLine),
      moveButton("↓ line", "n", 1, isLine),
      plainButton(
        "Comment",
        () => this.comment(this.cursor < 0 ? rows.findIndex((_, at) => isChanged(at)) : this.cursor),
        {
          "aria-keyshortcuts": "c",
        },
      ),
    );
  }

  /**
   * @param {number} step
   * @param {(index: number) => boolean} isWanted
   */
  moveToNext(step, isWanted) {
    for (let index = this.cursor + step; index >= 0 && index < this.diff.rows.length; index += step) {
      if (isWanted(index)) return this.moveCursor(index);
    }
  }

  /**
   * It draws at once, so that the next key finds the cursor in its new place.
   * @param {number} index
   */
  moveCursor(index) {
    setViewState(`cursor ${this.key}`, String(index));
    store.draw();
    document.querySelector(".diff .cursor")?.scrollIntoView({ block: "nearest" });
  }

  /** @param {Row | undefined} row */
  placeOf(row) {
    const line = row?.newLine ?? (this.takesCommentsOnRemoved ? row?.oldLine : undefined);
    return row && line !== undefined ? { path: row.path, line, is_removed: row.kind === "removed" } : null;
  }

  /**
   * Begins a comment on a row, or goes to the one that it has. If the row takes none, the nearest that does stands in.
   * @param {number} wanted
   */
  comment(wanted) {
    const { rows } = this.diff;
    const later = rows.findIndex((row, at) => at >= wanted && row.path === rows[wanted]?.path && this.placeOf(row));
    const index = later >= 0 ? later : rows.findLastIndex((row, at) => at < wanted && this.placeOf(row));
    const row = rows[index];
    const place = this.placeOf(row);
    if (!this.marks) return;
    if (!row || !place) return showToast("No line here can take a comment. Write a note with Rework instead.", "bad");
    // An earlier comment on a line of this number keeps its text.
    const earlier = this.marks.read().comments.find((comment) => placeKey(comment) === placeKey(place));
    this.marks.setComment({ ...place, quote: quoteOf(row), text: earlier?.text ?? "" });
    this.moveCursor(index);
    /** @type {HTMLElement | null} */ (document.querySelector(".diff .cursor + .comment textarea"))?.focus();
  }

  /** @param {Row} row */
  commentOn(row) {
    const place = this.comments.size > 0 ? this.placeOf(row) : null;
    const comment = place ? this.comments.get(placeKey(place)) : undefined;
    return comment?.quote === quoteOf(row) ? comment : undefined;
  }

  /**
   * @param {number} first
   * @param {boolean} isHighlighted
   */
  block(first, isHighlighted) {
    const rows = this.diff.rows.slice(first, first + ROWS_PER_BLOCK);
    const hasCursor = this.cursor >= first && this.cursor < first + ROWS_PER_BLOCK;
    const commented = rows.flatMap((row, offset) => (this.commentOn(row) ? [offset] : []));
    const version = [this.diff.serial, isHighlighted, hasCursor && this.cursor, commented].join();
    const selector = rows.length === ROWS_PER_BLOCK ? "div.block.full" : "div.block";
    return lazy(selector, { key: String(first), version }, () =>
      rows.map((row, offset) => this.row(row, first + offset)),
    );
  }

  /**
   * @param {Row} row
   * @param {number} index
   */
  row(row, index) {
    const selector = `div.line.${row.kind}.${index === this.cursor ? "cursor" : ""}`;
    if (row.oldLine === undefined && row.newLine === undefined) return el(selector, {}, row.text);

    // The numbers are drawn by the style sheet, so that copying lines leaves them out.
    const numbers = { "data-old": row.oldLine, "data-new": row.newLine, "data-sign": SIGNS[row.kind] };
    const gutter = el("span.gutter", { ...numbers, onclick: () => this.comment(index) });
    const code = el(row.kind === "added" ? "ins" : row.kind === "removed" ? "del" : "span", {}, styledText(row));
    const comment = this.commentOn(row);
    return [el(selector, {}, gutter, code), comment && this.commentEditor(comment)];
  }

  /**
   * Each keystroke is saved, so there is no button for that.
   * @param {LineComment} comment
   */
  commentEditor(comment) {
    /** @param {Event} event */
    const oninput = (event) =>
      this.marks?.setComment({ ...comment, text: /** @type {HTMLTextAreaElement} */ (event.target).value });
    const label = `Comment on line ${comment.line} of ${comment.path}`;
    return el(
      "div.comment",
      { "data-key": placeKey(comment) },
      el("textarea", { rows: 2, "aria-label": label, placeholder: "What should change here?", oninput }, comment.text),
      plainButton("Remove", () => this.marks?.removeComment(comment)),
    );
  }
}
