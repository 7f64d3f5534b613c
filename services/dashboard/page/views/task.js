// One task: why it waits, what its agent is doing, and the buttons that steer it.

/** @import { Overview, Task } from "../types.js" */

import { reworkButton } from "../actions/review.js";
import { editTaskButton } from "../actions/task-form.js";
import {
  cancelTaskButton,
  messageButton,
  reopenTaskButton,
  replyButton,
  retryButton,
  stopButton,
  verdictButtons,
  wordsToAnswer,
} from "../actions/tasks.js";
import { call } from "../api.js";
import { fetchCached } from "../cache.js";
import { busMessage, loadingOrError, pageHeading, row, section, timeAgo } from "../components.js";
import { el } from "../dom.js";
import { Marks } from "../review/marks.js";
import { store } from "../store.js";
import { decisionCard } from "./decision.js";
import { detailSections, stateBadges } from "./task-details.js";
import { reviewedCommit, workSection } from "./task-work.js";

const MAX_REASONS = 20;

/**
 * @param {Overview} overview
 * @param {string} id
 */
export function taskView(overview, id) {
  // Any event may change why a task waits, such as the end of a lease.
  const version = store.versions.tasks + store.versions.events;
  const fetched = fetchCached("task", version, () => loadTaskAndReasons(id));
  if (!fetched.value) return [pageHeading(id), loadingOrError(fetched)];

  const { task, reasons } = fetched.value;
  const questions = overview.questions.filter(({ asked }) => task.questions.includes(asked.escalation_id));
  // A reason names a question only by its id, and the question's card says more.
  const otherReasons = reasons.filter((reason) => !questions.some(({ asked }) => reason.includes(asked.escalation_id)));
  const marks = canBeReworked(task) ? new Marks(task) : null;
  return [
    taskHeading(task, marks),
    questions.length > 0 && section("Your decision", questions.map(decisionCard)),
    !isFinished(task) && reasonsSection(task, otherReasons),
    workSection(task, marks),
    detailSections(task),
  ];
}

/** @param {string} id */
async function loadTaskAndReasons(id) {
  const [shown, why] = await Promise.all([call("delegation/show", { id }), call("delegation/why", { id })]);
  return { task: shown.task, reasons: why.reasons };
}

/** @param {Task} task */
function isFinished(task) {
  return task.state === "done" || task.state === "canceled";
}

/** @param {Task} task */
function canBeReworked(task) {
  return task.shipping === "unshipped" || Boolean(task.submission?.commit && task.submission.needs_review);
}

/**
 * @param {Task} task
 * @param {Marks | null} marks It has them if it can be reworked.
 */
function taskHeading(task, marks) {
  const { id, title, state } = task;
  const subtitle = row(
    stateBadges(task),
    el("span", {}, id),
    el("span", {}, `${task.priority} priority`),
    el("span", {}, "added ", timeAgo(task.created_at)),
  );
  const commit = reviewedCommit(task);
  const hasStopped = state === "failed" || state === "abandoned" || (state === "blocked" && task.deferred);
  const buttons = [
    state === "claimed" && [messageButton(task), retryButton(task), stopButton(task)],
    state === "verifying" && verdictButtons(task),
    wordsToAnswer(task) && replyButton(task),
    marks && commit && reworkButton({ id, title, commit }, marks, []),
    hasStopped && [reopenTaskButton(task), retryButton(task)],
    !isFinished(task) && [state !== "verifying" && editTaskButton(task), cancelTaskButton(task)],
  ];
  return pageHeading(title, subtitle, buttons);
}

/**
 * @param {Task} task
 * @param {string[]} reasons
 */
function reasonsSection(task, reasons) {
  if (reasons.length === 0) return null;
  const items = reasons.slice(0, MAX_REASONS).map((reason) => el("li", {}, el("p", {}, busMessage(reason))));
  return section(task.state === "claimed" ? "Status" : "Why it waits", el("ul.item-list.panel", {}, items));
}
