// The two ways in which a review ends: sending a change back, and shipping.

/** @import { StackReview, StackSummary, TaskReview } from "../types.js" */
/** @import { Marks } from "../review/marks.js" */

import { get } from "../api.js";
import { badge, commentList, muted, targetName } from "../components.js";
import { CHIEF_ONLY, dialogButton, textField } from "../controls.js";
import { el } from "../dom.js";
import { formatCount } from "../format.js";
import { isApproved, isSeen, stayingTasks } from "../review/selection.js";

/**
 * @param {{ id: string, title: string, commit: string }} change
 * @param {Marks} marks
 * @param {string[]} dependents The tasks that are known to go back with it.
 */
export function reworkButton({ id, title, commit }, marks, dependents) {
  const known = dependents.length > 0 ? `${dependents.join(", ")} will go back with it, as will any` : "So does any";
  return dialogButton({
    label: "Rework",
    target: `${id} ${commit}`,
    roles: CHIEF_ONLY,
    shortcut: "r",
    title: `Send ${id} back for a rework?`,
    submitLabel: "Send back",
    body() {
      const comments = marks.writtenComments();
      return [
        el("p", {}, el("b", {}, title)),
        el("p.muted", {}, `It goes back to a worker with its change. ${known} task that does not work without it.`),
        commentList(comments),
        textField("What should change", "note", { rows: 3, required: comments.length === 0, autofocus: true }),
      ];
    },
    async run(send, /** @type {{ note?: string }} */ { note }) {
      const { task } = await send("delegation/rework", { id, commit, note, comments: marks.writtenComments() });
      marks.save({ comments: [], seenCommit: undefined });
      const isInStack = task.shipping === "rework";
      return isInStack ? `${id} goes back to a worker once the rest is checked without it` : `${id} is sent back`;
    },
  });
}

/** @param {TaskReview} task */
function shippingItem(task) {
  return el("li", {}, el("code", {}, task.id), ` ${task.title} `, !isSeen(task) && badge("not seen"));
}

/**
 * Lists the tasks that approving a stack's open offer would ship. It fails if the viewer's marks hold any of them back.
 * @param {string} repository
 * @param {string} base
 */
export async function offeredTasksList(repository, base) {
  /** @type {StackReview} */
  const review = await get("review", { repository, base });
  const offered = review.tasks.filter((task) => task.is_offered);
  const staying = stayingTasks(review);
  const heldBack = offered.filter((task) => staying.has(task.id)).map((task) => task.id);
  if (heldBack.length > 0) {
    throw new Error(`This would ship ${heldBack.join(", ")}, which you have held back in Review. Ship from there.`);
  }
  return el("ul.dialog-list", {}, offered.map(shippingItem));
}

/**
 * It approves the very changes that are on the page when it is pressed.
 * @param {StackSummary} stack
 * @param {TaskReview[]} allTasks
 * @param {Map<string, string>} staying The reason for each task that stays, by its id.
 */
export function shipButton(stack, allTasks, staying) {
  const { repository, base } = stack;
  const shipping = allTasks.filter((task) => !staying.has(task.id));
  const tasks = shipping.map(({ id, commit }) => ({ id, commit }));
  const label = `Ship ${formatCount(tasks.length, "task")}`;
  const stayingItem = (/** @type {TaskReview} */ { id, title }) =>
    staying.has(id) && el("li", {}, el("code", {}, id), ` ${title} `, muted(staying.get(id)));

  return dialogButton({
    label,
    target: `${repository} ${base} ${tasks.map((task) => task.commit).join()}`,
    roles: CHIEF_ONLY,
    style: "primary",
    shortcut: "Shift+S",
    isDisabled: tasks.length === 0 || isApproved(stack),
    title: `${label} to ${targetName(stack)}?`,
    body: () => [
      el("ul.dialog-list", {}, shipping.map(shippingItem)),
      stack.handed_over > 0 &&
        el("p.muted", {}, `${formatCount(stack.handed_over, "task")} that you approved before will go along.`),
      staying.size > 0 && [
        el("p", {}, el("b", {}, "Staying behind")),
        el("ul.dialog-list", {}, allTasks.map(stayingItem)),
        el("p.muted", {}, "The rest is checked without these. A task that does not work without them stays too."),
      ],
    ],
    async run(send) {
      await send("delegation/approve", { stack: { repository, base }, tasks });
      return "Approved. This page says when it has shipped.";
    },
  });
}
