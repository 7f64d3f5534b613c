// The two ways in which a review ends: sending a change back, and shipping.

/** @import { StackSummary, TaskReview } from "../types.js" */
/** @import { Marks } from "../review/marks.js" */

import { badge, commentList, targetName } from "../components.js";
import { CHIEF_ONLY, dialogButton, textField } from "../controls.js";
import { el } from "../dom.js";
import { formatCount } from "../format.js";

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
      marks.clear();
      const isInStack = task.shipping === "rework";
      return isInStack ? `${id} goes back to a worker once the rest is checked without it` : `${id} is sent back`;
    },
  });
}

/**
 * @typedef {object} Shipment
 * @property {TaskReview[]} shipping
 * @property {Map<string, string>} staying The reason for each task that stays, by its id.
 * @property {(task: TaskReview) => boolean} isSeen
 */

/**
 * It approves the very changes that are on the page when it is pressed.
 * @param {StackSummary} stack
 * @param {Shipment} shipment
 */
export function shipButton(stack, { shipping, staying, isSeen }) {
  const { repository, base } = stack;
  const tasks = shipping.map(({ id, commit }) => ({ id, commit }));
  const label = `Ship ${formatCount(tasks.length, "task")}`;
  const shippingItem = (/** @type {TaskReview} */ task) =>
    el("li", {}, el("code", {}, task.id), ` ${task.title} `, !isSeen(task) && badge("not seen"));
  const stayingItem = (/** @type {[string, string]} */ [id, reason]) => el("li", {}, el("code", {}, id), ` ${reason}`);

  return dialogButton({
    label,
    target: `${repository} ${base} ${tasks.map((task) => task.commit).join()}`,
    roles: CHIEF_ONLY,
    style: "primary",
    shortcut: "Shift+S",
    isDisabled: tasks.length === 0 || Boolean(stack.offer?.is_approved && !stack.offer.has_lapsed),
    title: `${label} to ${targetName(stack)}?`,
    body: () => [
      el("ul.dialog-list", {}, shipping.map(shippingItem)),
      stack.handed_over > 0 &&
        el("p.muted", {}, `${formatCount(stack.handed_over, "task")} that you approved before will go along.`),
      staying.size > 0 && [
        el("p", {}, el("b", {}, "Staying behind")),
        el("ul.dialog-list", {}, [...staying].map(stayingItem)),
        el("p.muted", {}, "The rest is checked without these. A task that does not work without them stays too."),
      ],
    ],
    async run(send) {
      await send("delegation/approve", { stack: { repository, base }, tasks });
      return "Approved, and not shipped yet. This page shows how it goes.";
    },
  });
}
