// Turns the text of a git diff into rows. Every line that it does not understand is still shown, as a note.

const HUNK_HEADER = /^@@ -(\d+)(?:,\d+)? \+(\d+)(?:,\d+)? @@/;
/** These header lines say nothing that the file's heading does not. */
const SILENT_HEADERS = /^(index |--- |\+\+\+ |similarity index |rename to |copy to )/;
/** Characters that are invisible, or that change the order in which the others are drawn. A tab is not one. */
const HIDDEN_CHARACTERS = /[^\P{Cc}\t]|[\u200b\u200e\u200f\u2028-\u202e\u2060-\u2069\ufeff]/gu;
/** @type {Record<string, Row["kind"]>} */
const KIND_BY_SIGN = { "+": "added", "-": "removed", " ": "context" };

/**
 * @typedef {object} Row
 * @property {"file" | "hunk" | "note" | "added" | "removed" | "context"} kind
 * @property {string} path
 * @property {string} text
 * @property {number} [oldLine]
 * @property {number} [newLine]
 * @property {import("../types.js").Token[]} [tokens] They are added once the row has been highlighted.
 */

/** @param {string} diff */
export function parseDiff(diff) {
  /** @type {Row[]} */
  const rows = [];
  /** @type {Row} */
  let file = { kind: "file", path: "", text: "" };
  /** @type {{ oldLine: number, newLine: number } | null} */
  let next = null;

  for (const line of diff ? diff.split("\n") : []) {
    const kind = KIND_BY_SIGN[line.charAt(0)];
    const hunk = line.match(HUNK_HEADER);
    if (next && kind) {
      const oldLine = kind === "added" ? undefined : next.oldLine++;
      const newLine = kind === "removed" ? undefined : next.newLine++;
      rows.push({ kind, path: file.path, text: showHidden(line.slice(1)), oldLine, newLine });
    } else if (hunk) {
      next = { oldLine: Number(hunk[1]), newLine: Number(hunk[2]) };
      rows.push({ kind: "hunk", path: file.path, text: showHidden(line) });
    } else if (line.startsWith("diff --git ")) {
      // Unless the file is renamed, its name is there twice.
      const names = line.slice("diff --git ".length);
      const path = unquote(names.slice(Math.ceil(names.length / 2))).replace(/^b\//, "");
      file = { kind: "file", path, text: showHidden(path) };
      next = null;
      rows.push(file);
    } else if (!next && /^(rename|copy) to /.test(line)) {
      file.path = unquote(line.replace(/^\w+ to /, ""));
      file.text = showHidden(file.path);
    } else if (!SILENT_HEADERS.test(line)) {
      rows.push({ kind: "note", path: file.path, text: showHidden(line) });
    }
  }
  return rows;
}

/**
 * Git puts a name with unusual characters in quotes. The escapes of invisible ones are left as they are.
 * @param {string} name
 */
function unquote(name) {
  return name.replace(/^"(.*)"$/, "$1").replace(/\\(["\\])/g, "$1");
}

/**
 * Spells out what could make a line look like another. A carriage return at its end becomes a small sign.
 * @param {string} text
 */
function showHidden(text) {
  const spellOut = (/** @type {string} */ character) =>
    `<U+${character.charCodeAt(0).toString(16).toUpperCase().padStart(4, "0")}>`;
  return text.replace(/\r$/, "␍").replace(HIDDEN_CHARACTERS, spellOut);
}
