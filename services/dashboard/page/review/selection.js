// Which of a review's tasks the viewer has seen, and which the viewer's marks keep from shipping.

/** @import { StackReview, StackSummary, TaskReview } from "../types.js" */

import { Marks } from "./marks.js";

/** @param {StackSummary} stack */
export function isApproved({ offer }) {
  return Boolean(offer?.is_approved && !offer.has_lapsed);
}

/** @param {TaskReview} task */
export function isSeen(task) {
  return new Marks(task).read().seenCommit === task.commit;
}

/**
 * The tasks that would not ship, each with the reason. No mark holds back one that is approved already.
 * @param {StackReview} review
 */
export function stayingTasks({ stack, tasks: allTasks }) {
  const tasks = allTasks.filter((task) => !(task.is_offered && isApproved(stack)));
  /** @type {Map<string, string>} */
  const staying = new Map();
  for (const task of tasks) {
    const marks = new Marks(task);
    if (marks.read().isLeftOut) {
      staying.set(task.id, "is left out");
    } else if (marks.writtenComments().length > 0) {
      staying.set(task.id, "has unsent comments");
    }
  }
  // A map's iterator also visits what is added on the way.
  for (const id of staying.keys()) {
    for (const task of tasks.filter((task) => task.needs.includes(id) && !staying.has(task.id))) {
      staying.set(task.id, `needs ${id}`);
    }
  }
  return staying;
}
