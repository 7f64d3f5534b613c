// What the viewer has noted about one task's change: that it is seen or left out, and comments on its lines.
//
// They are kept in this browser's local storage, so they outlast a reload. The bus learns of them only with a rework or
// an approval. They stay with the task when it gets another attempt, so that nothing ships against them.

/** @import { LineComment } from "../types.js" */

import { scheduleRedraw, store } from "../store.js";

const KEY_PREFIX = "review ";
const RETENTION_MS = 30 * 24 * 60 * 60 * 1000;

/**
 * @typedef {object} SavedMarks
 * @property {string} [seenCommit] A change that gets another patch is no longer seen.
 * @property {boolean} [isLeftOut]
 * @property {LineComment[]} comments
 * @property {number} [savedAt]
 */

/** @typedef {Pick<LineComment, "path" | "line" | "is_removed">} Place */

/** @param {Place} place */
export function placeKey({ path, line, is_removed }) {
  return `${is_removed ? "-" : "+"}${line} ${path}`;
}

export class Marks {
  /** @param {{ id: string, created_at: string }} task */
  constructor({ id, created_at }) {
    this.key = `${KEY_PREFIX}${store.viewer?.workspace} ${id} ${created_at}`;
  }

  /** @returns {SavedMarks} */
  read() {
    return JSON.parse(localStorage.getItem(this.key) ?? '{"comments":[]}');
  }

  /** @param {Partial<SavedMarks>} changes */
  save(changes) {
    localStorage.setItem(this.key, JSON.stringify({ ...this.read(), ...changes, savedAt: Date.now() }));
    scheduleRedraw();
  }

  /** The comments that are not blank. */
  writtenComments() {
    return this.read().comments.filter((comment) => comment.text.trim());
  }

  /**
   * Adds a comment, or replaces the one on the same line.
   * @param {LineComment} comment
   */
  setComment(comment) {
    const { comments } = this.read();
    const index = comments.findIndex((other) => placeKey(other) === placeKey(comment));
    this.save({ comments: index < 0 ? [...comments, comment] : comments.with(index, comment) });
  }

  /** @param {Place} place */
  removeComment(place) {
    this.save({ comments: this.read().comments.filter((comment) => placeKey(comment) !== placeKey(place)) });
  }
}

export function forgetOldMarks() {
  for (const [key, text] of Object.entries(localStorage)) {
    if (key.startsWith(KEY_PREFIX) && Date.now() - JSON.parse(text).savedAt > RETENTION_MS) {
      localStorage.removeItem(key);
    }
  }
}
