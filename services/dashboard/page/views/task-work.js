// What one attempt at a task has produced: its transcript, its change and the output of its checks.

/** @import { Task } from "../types.js" */
/** @import { Marks } from "../review/marks.js" */

import { latestFence } from "../actions/tasks.js";
import { plainButton, section } from "../components.js";
import { el } from "../dom.js";
import { formatTime } from "../format.js";
import { diffView, fetchDiff } from "../review/diff.js";
import { logView } from "../review/log.js";
import { setViewState, store } from "../store.js";

const PARTS = ["Transcript", "Change", "Checks"];

/**
 * The commit that identifies the change which is to be reviewed: the merged one, or else the submitted one.
 * @param {Task} task
 */
export function reviewedCommit(task) {
  return task.merged ? (task.patch_of ?? task.merged.commit) : task.submission?.commit;
}

/**
 * @param {Task} task
 * @param {Marks | null} marks With them, the latest change takes comments.
 */
export function workSection(task, marks) {
  const fences = [...new Set([...task.history.map((attempt) => attempt.fence), latestFence(task)])].filter(Boolean);
  const fence = fences.find((fence) => String(fence) === store.viewState.fence) ?? fences.at(-1);
  if (fence === undefined) return null;

  const part = store.viewState.part ?? (reviewedCommit(task) ? "Change" : "Transcript");
  // It stays on screen when the task moves on.
  store.viewState.part = part;
  const partButtons = PARTS.map((name) =>
    plainButton(name, () => setViewState("part", name), { "aria-pressed": String(name === part) }),
  );
  const choices = el("div.actions.topics", {}, partButtons, fences.length > 1 && attemptChoice(task, fences, fence));
  if (part === "Change") return section("Work", choices, changeOf(task, fence, marks));
  const kind = part === "Checks" ? "checks" : "transcript";
  const isLive = fence === task.fence && task.state === (kind === "checks" ? "verifying" : "claimed");
  return section("Work", choices, logView(task.id, { kind, fence }, isLive));
}

/**
 * Choosing the latest attempt also follows those after it.
 * @param {Task} task
 * @param {number[]} fences
 * @param {number} shown
 */
function attemptChoice(task, fences, shown) {
  const options = fences.map((fence, index) => {
    const isLatest = index === fences.length - 1;
    const ended = task.history.find((attempt) => attempt.fence === fence);
    const label =
      isLatest || !ended ? "The latest attempt" : `${ended.agent}, ${ended.outcome} at ${formatTime(ended.ended_at)}`;
    return el("option", { value: isLatest ? "" : fence, selected: fence === shown }, label);
  });
  const oninput = (/** @type {Event} */ event) =>
    setViewState("fence", /** @type {HTMLSelectElement} */ (event.target).value);
  return el("select", { "aria-label": "Attempt", "data-key": fences.length, oninput }, options);
}

/**
 * The judge stores the diff of a commit that it is given. Any other attempt has only the work that its worker last saw.
 * @param {Task} task
 * @param {number} fence
 * @param {Marks | null} marks
 */
function changeOf(task, fence, marks) {
  const isLatest = fence === latestFence(task);
  const commit = (isLatest && reviewedCommit(task)) || task.history.find((attempt) => attempt.fence === fence)?.commit;
  const hasDiff = commit && fetchDiff(task.id, { kind: "diff", commit }).value !== null;
  if (!hasDiff) return diffView(task.id, { kind: "work", fence }, null);
  return diffView(task.id, { kind: "diff", commit }, isLatest ? marks : null);
}
