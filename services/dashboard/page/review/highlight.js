// Has the gateway highlight the rows of a diff. They are drawn plain until it has answered.

/** @import { Token } from "../types.js" */
/** @import { Row } from "./parse-diff.js" */

import { post } from "../api.js";
import { el } from "../dom.js";

/** The gateway leaves a longer line plain, so there is no need to send it. */
const MAX_LINE_CHARS = 1000;
/** This keeps a request within the gateway's limit. */
const MAX_REQUEST_CHARS = 600_000;

/**
 * Gives the rows their `tokens`. The old and the new version of each hunk are highlighted apart, since only each by
 * itself is source code.
 * @param {Row[]} rows
 */
export async function highlight(rows) {
  /** @type {Row[][]} */
  const hunks = [[]];
  for (const row of rows) {
    if (row.kind === "hunk") {
      hunks.push([]);
    } else if (row.oldLine !== undefined || row.newLine !== undefined) {
      hunks.at(-1)?.push(row);
    }
  }
  const sides = hunks.flatMap((hunk) => [
    hunk.some((row) => row.kind === "removed") ? hunk.filter((row) => row.kind !== "added") : [],
    hunk.filter((row) => row.kind !== "removed"),
  ]);

  let room = MAX_REQUEST_CHARS;
  const fragments = sides.map((side) => {
    const lines = side.map((row) => (row.text.length > MAX_LINE_CHARS ? "" : row.text));
    const fitting = lines.filter((line) => {
      room -= line.length + 1;
      return room > 0;
    });
    return { path: side[0]?.path ?? "", lines: fitting };
  });

  /** @type {Token[][][]} */
  const tokens = await post("highlight", fragments);
  for (const [sideIndex, side] of sides.entries()) {
    for (const [lineIndex, row] of side.entries()) {
      row.tokens = tokens[sideIndex]?.[lineIndex];
    }
  }
  return true;
}

/**
 * The row's text, all of it, in the styles of its tokens.
 * @param {Row} row
 */
export function styledText({ text, tokens = [] }) {
  let start = 0;
  const pieces = tokens.map(({ length, style }) => {
    const piece = text.slice(start, start + length);
    start += length;
    return style ? el(`span.token-${style}`, {}, piece) : piece;
  });
  return [pieces, text.slice(start)];
}
