// One task of a review: why to look at it, what its agent says, the proof, its cost and its diff.

/** @import { Artifact, TaskReview } from "../types.js" */

import { reworkButton } from "../actions/review.js";
import { agentLink, busMessage, commentList, detailList, plainButton, taskLink, textBlock } from "../components.js";
import { guardedButton } from "../controls.js";
import { el } from "../dom.js";
import { formatCompact, formatCount, formatDuration } from "../format.js";
import { diffView, fetchDiff } from "../review/diff.js";
import { Marks } from "../review/marks.js";
import { setViewState, store } from "../store.js";
import { formatCost, totalTokens } from "../usage.js";

/**
 * @typedef {object} Surroundings
 * @property {TaskReview[]} tasks All those of the review.
 * @property {Record<"previous" | "next" | "nextUnseen", TaskReview | undefined>} neighbours
 * @property {string | undefined} stayingReason Why it would not ship.
 * @property {boolean} isApproved Whether it is on its way to the branch, so that no mark can hold it back.
 * @property {(task: TaskReview) => void} open
 */

/**
 * @param {TaskReview} task
 * @param {Surroundings} surroundings
 */
export function reviewedTask(task, surroundings) {
  const marks = new Marks(task);
  const { seenCommit } = marks.read();
  const { nextUnseen } = surroundings.neighbours;
  if (nextUnseen) {
    fetchDiff(nextUnseen.id, { kind: "diff", commit: nextUnseen.commit });
  }

  // This shares a line, so that the first letter of a comment does not push the diff down.
  const staying = el("b", {}, fateOf(task, surroundings));
  const meta = el(
    "p.meta.muted",
    {},
    taskLink(task.id),
    task.author && agentLink(task.author),
    costLine(task),
    staying,
  );
  const warnings = [
    seenCommit && seenCommit !== task.commit && "Its patch has changed since you saw it.",
    task.stayed_because && `It did not ship with the rest, because ${task.stayed_because}.`,
    ...task.risks.map((risk) => risk.text),
  ];
  const details = detailList({
    "Done when": task.criteria,
    Summary: task.summary ? el("div.prose", {}, task.summary) : "Its agent has left none.",
    Proof: task.proof.map((line) => el("div", {}, busMessage(line))),
    "You asked": task.last_rework && [textBlock(task.last_rework.note), commentList(task.last_rework.comments)],
  });
  return el(
    "div.review-task",
    { "data-key": task.id },
    toolbar(task, marks, surroundings),
    el(
      "div.panel.padded.review-facts",
      {},
      el("h3", {}, task.title),
      meta,
      el(
        "ul.risks",
        {},
        warnings.filter(Boolean).map((text) => el("li", {}, text)),
      ),
      details,
    ),
    changeView(task, surroundings.isApproved ? null : marks),
  );
}

/**
 * @param {TaskReview} task
 * @param {Surroundings} surroundings
 */
function fateOf({ id }, { tasks, stayingReason, isApproved }) {
  if (!tasks.some((task) => task.id === id)) return "no longer in the stack; your comments are kept";
  if (isApproved) return "approved, so it is too late to leave it out";
  return stayingReason && `stays behind: it ${stayingReason}`;
}

/** @param {TaskReview} task */
function costLine({ cost }) {
  if (!cost) return el("span", {}, "cost not available");
  const tokenCount = totalTokens(cost);
  const money = cost.cost_usd == null ? "cost unknown" : formatCost(cost);
  const parts = [money, tokenCount > 0 && `${formatCompact(tokenCount)} tokens`, formatDuration(cost.running_ms)];
  return el("span", {}, parts.filter(Boolean).join(" · "));
}

/**
 * @param {TaskReview} task
 * @param {Marks} marks
 * @param {Surroundings} surroundings
 */
function toolbar(task, marks, { tasks, neighbours, isApproved, open }) {
  const { seenCommit, isLeftOut } = marks.read();
  const isSeen = seenCommit === task.commit;
  const target = `${task.id} ${task.commit}`;
  function toggleSeen() {
    marks.save({ seenCommit: isSeen ? undefined : task.commit });
    open((!isSeen && neighbours.nextUnseen) || task);
  }
  function toggleLeftOut() {
    marks.save({ isLeftOut: !isLeftOut });
    store.draw();
  }
  /** @type {(label: string, key: string, other: TaskReview | undefined) => Element} */
  const moveButton = (label, key, other) =>
    plainButton(label, () => other && open(other), { "aria-keyshortcuts": key, disabled: !other });

  const dependents = tasks.filter((other) => other.needs.includes(task.id)).map((other) => other.id);
  const commentCount = marks.writtenComments().length;
  const rework = reworkButton(task, marks, dependents);
  rework.append(commentCount > 0 ? ` (${formatCount(commentCount, "comment")})` : "");
  return el(
    "div.actions.review-toolbar",
    {},
    guardedButton({ label: isSeen ? "Not seen" : "Seen", target, roles: ["observer"], shortcut: "s" }, toggleSeen),
    guardedButton(
      { label: isLeftOut ? "Put back" : "Leave out", target, roles: [], shortcut: "x", isDisabled: isApproved },
      toggleLeftOut,
    ),
    rework,
    el(
      "span.actions.neighbours",
      {},
      moveButton("Previous", "k", neighbours.previous),
      moveButton("Next", "j", neighbours.next),
    ),
  );
}

/**
 * After a rework it begins with what has changed since, if the bus has that.
 * @param {TaskReview} task
 * @param {Marks | null} marks
 */
function changeView({ id, commit, last_rework }, marks) {
  /** @type {Artifact} */
  const whole = { kind: "diff", commit };
  /** @type {Artifact} */
  const sinceRework = { kind: "since_rework", commit };
  if (!last_rework || fetchDiff(id, sinceRework).value === null) return diffView(id, whole, marks);

  const stateKey = `whole ${commit}`;
  const showsWhole = Boolean(store.viewState[stateKey]);
  /** @type {(label: string, isWhole: boolean) => Element} */
  const choice = (label, isWhole) =>
    plainButton(label, () => setViewState(stateKey, isWhole ? "yes" : ""), {
      "aria-pressed": String(isWhole === showsWhole),
      "aria-keyshortcuts": isWhole !== showsWhole && "d",
    });
  return [
    el("div.actions", {}, choice("Since your last review", false), choice("The whole change", true)),
    diffView(id, showsWhole ? whole : sinceRework, marks),
  ];
}
