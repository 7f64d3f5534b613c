// The review of one stack: its unshipped tasks with the riskiest first, one of them in full, and the button that ships.

/** @import { Overview, StackReview, StackSummary, TaskReview } from "../types.js" */

import { shipButton } from "../actions/review.js";
import { get } from "../api.js";
import { fetchCached, tick } from "../cache.js";
import { badge, emptyState, loadingOrError, pageHeading, targetName, viewUrl } from "../components.js";
import { el } from "../dom.js";
import { formatCount } from "../format.js";
import { diffSize } from "../review/diff.js";
import { Marks } from "../review/marks.js";
import { homeTarget } from "../session.js";
import { setViewState, store } from "../store.js";
import { reviewedTask } from "./review-task.js";
import { shippingNotices } from "./shipping.js";

/** A diff or a cost can arrive without an event, so the review is also fetched this often. */
const POLL_INTERVAL_MS = 5000;

/** @param {{ repository: string, base?: string | null }} stack */
export function reviewUrl({ repository, base }) {
  return viewUrl("review", `${repository} ${base}`);
}

/**
 * @param {Overview} overview
 * @param {string} id A stack's repository and branch. If it is empty, one that has work is shown.
 */
export function reviewView(overview, id) {
  const stack = chooseStack(overview.stacks, id);
  if (!stack) {
    return [pageHeading("Review"), emptyState("Nothing to review", "Start a crew in your project:", "crewbus start")];
  }
  const { repository, base } = stack;
  const version = `${store.versions.tasks} ${tick(POLL_INTERVAL_MS)}`;
  /** @type {() => Promise<StackReview>} */
  const load = () => get("review", { repository, base });
  const fetched = fetchCached(`review ${repository} ${base}`, version, load);
  const tabs = stackTabs(overview.stacks, stack);
  if (!fetched.value) return [pageHeading("Review", targetName(stack)), tabs, loadingOrError(fetched)];

  const { tasks } = fetched.value;
  const staying = stayingTasks(tasks);
  const shipping = tasks.filter((task) => !staying.has(task.id));
  const counts = [
    targetName(stack),
    `${tasks.filter(isSeen).length} of ${formatCount(tasks.length, "task")} seen`,
    staying.size > 0 && `${staying.size} staying behind`,
    fetched.value.stack.unshipped > tasks.length && `${fetched.value.stack.unshipped - tasks.length} more after these`,
  ];
  const ship = tasks.length > 0 && shipButton(stack, { shipping, staying, isSeen });
  return [
    pageHeading("Review", counts.filter(Boolean).join(" · "), ship),
    tabs,
    fetched.error && el("p.notice.warn", {}, `This may be out of date. ${fetched.error}`),
    shippingNotices(stack, fetched.value, overview),
    tasks.length > 0
      ? reviewPanes(tasks, staying)
      : emptyState("Nothing to review", "Tasks appear here once they have passed their checks."),
  ];
}

/**
 * Once a stack is on screen it stays, even when it has been shipped.
 * @param {StackSummary[]} stacks
 * @param {string} id
 */
function chooseStack(stacks, id) {
  const keyOf = (/** @type {StackSummary} */ stack) => `${stack.repository} ${stack.base}`;
  const chosen = stacks.find((stack) => keyOf(stack) === (id || store.viewState.stack));
  if (chosen || id) return chosen;

  const home = homeTarget();
  const atHome = stacks.filter((stack) => stack.repository === home?.repository && stack.base === home.base);
  const candidates = [...atHome, ...stacks];
  const withWork = candidates.find((stack) => stack.unshipped > 0);
  store.viewState.stack = withWork ? keyOf(withWork) : "";
  return withWork ?? candidates[0];
}

/**
 * @param {StackSummary[]} stacks
 * @param {StackSummary} current
 */
function stackTabs(stacks, current) {
  const shown = stacks.filter((stack) => stack === current || stack.unshipped > 0);
  if (shown.length < 2) return null;
  const tab = (/** @type {StackSummary} */ stack) =>
    el(
      "a",
      { href: reviewUrl(stack), "aria-current": stack === current && "page" },
      `${targetName(stack)} (${stack.unshipped})`,
    );
  return el("div.actions.stack-tabs", {}, shown.map(tab));
}

/** @param {TaskReview} task */
function isSeen(task) {
  return new Marks(task.id, task.fence).read().seenCommit === task.commit;
}

/**
 * The tasks that would not ship, each with the reason.
 * @param {TaskReview[]} tasks
 */
function stayingTasks(tasks) {
  /** @type {Map<string, string>} */
  const staying = new Map();
  for (const task of tasks) {
    const marks = new Marks(task.id, task.fence);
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

/**
 * @param {TaskReview[]} tasks There is at least one.
 * @param {Map<string, string>} staying
 */
function reviewPanes(tasks, staying) {
  const firstUnseen = tasks.find((task) => !isSeen(task));
  const current = tasks.find((task) => task.id === store.viewState.task) ?? firstUnseen ?? tasks[0];
  if (!current) return null;
  // The task stays on screen, whatever arrives or moves in the list.
  store.viewState.task = current.id;

  const index = tasks.indexOf(current);
  const nextUnseen = [...tasks.slice(index + 1), ...tasks.slice(0, index)].find((task) => !isSeen(task));
  const neighbours = { previous: tasks[index - 1], next: tasks[index + 1], nextUnseen };
  const items = tasks.map((task) => listItem(task, task === current, staying.has(task.id)));
  return el(
    "div.review",
    {},
    el("ol.review-list.panel", { "aria-label": "Tasks, riskiest first" }, items),
    reviewedTask(current, { tasks, neighbours, stayingReason: staying.get(current.id), open }),
  );
}

/**
 * It draws at once, so that the next key acts on the task that is then on screen.
 * @param {TaskReview} task
 */
function open(task) {
  setViewState("task", task.id);
  store.draw();
  document.querySelector(".review-list [aria-current]")?.scrollIntoView({ block: "nearest" });
  const shown = document.querySelector(".review-task");
  if (shown && (shown.getBoundingClientRect().top < 0 || matchMedia("(width < 56rem)").matches)) {
    shown.scrollIntoView();
  }
}

/**
 * @param {TaskReview} task
 * @param {boolean} isCurrent
 * @param {boolean} isStaying
 */
function listItem(task, isCurrent, isStaying) {
  const attributes = { type: "button", "aria-current": isCurrent && "true", onclick: () => open(task) };
  const button = el(
    "button",
    attributes,
    el("span.title", {}, task.title),
    el(
      "small.row.muted",
      {},
      task.id,
      task.diff && diffSize(task.diff),
      isSeen(task) && badge("seen"),
      isStaying && badge("stays"),
    ),
    task.risks.length > 0 && el("small.risk-labels", {}, task.risks.map((risk) => risk.label).join(" · ")),
  );
  return el("li", { "data-key": task.id }, button);
}
