// The review of one stack: its unshipped tasks with the riskiest first, one of them in full, and the button that ships.

/** @import { Child, Overview, StackReview, StackSummary, TaskReview } from "../types.js" */

import { shipButton } from "../actions/review.js";
import { get } from "../api.js";
import { fetchCached, tick } from "../cache.js";
import { badge, emptyState, loadingOrError, pageHeading, targetName, viewUrl } from "../components.js";
import { el } from "../dom.js";
import { formatCount } from "../format.js";
import { diffSize } from "../review/diff.js";
import { isApproved, isSeen, stayingTasks } from "../review/selection.js";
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
  const staying = stayingTasks(fetched.value);
  const counts = [
    targetName(stack),
    `${tasks.filter(isSeen).length} of ${formatCount(tasks.length, "task")} seen`,
    staying.size > 0 && `${staying.size} staying behind`,
    fetched.value.stack.unshipped > tasks.length && `${fetched.value.stack.unshipped - tasks.length} more after these`,
  ];
  const ship = tasks.length > 0 && shipButton(stack, tasks, staying);
  return [
    pageHeading("Review", counts.filter(Boolean).join(" · "), ship),
    tabs,
    fetched.error && el("p.notice.warn", {}, `This may be out of date. ${fetched.error}`),
    shippingNotices(stack, fetched.value, overview),
    reviewPanes(fetched.value, staying) ??
      emptyState("Nothing to review", "Tasks appear here once they have passed their checks."),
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

/**
 * The task that was on screen at the last drawing, and its place in the list.
 * @type {{ task: TaskReview, index: number } | undefined}
 */
let lastShown;

/**
 * A task stays on screen, whatever arrives or moves in the list. If it leaves the list, the next takes its place, but
 * not while a comment on it is being typed.
 * @param {TaskReview[]} tasks
 */
function chooseTask(tasks) {
  const previous = lastShown?.task.id === store.viewState.task ? lastShown : undefined;
  if (previous && document.activeElement?.matches(".comment textarea")) return previous.task;

  const chosen = tasks.find((task) => task.id === store.viewState.task);
  const successor = previous && (tasks[previous.index] ?? tasks.at(-1));
  const task = chosen ?? successor ?? tasks.find((task) => !isSeen(task)) ?? tasks[0];
  if (task) {
    store.viewState.task = task.id;
    lastShown = { task, index: tasks.indexOf(task) };
  }
  return task;
}

/**
 * @param {StackReview} review
 * @param {Map<string, string>} staying
 */
function reviewPanes({ stack, tasks }, staying) {
  const current = chooseTask(tasks);
  if (!current) return null;

  const index = tasks.findIndex((task) => task.id === current.id);
  const nextUnseen = [...tasks.slice(index + 1), ...tasks.slice(0, index)].find((task) => !isSeen(task));
  const neighbours = { previous: tasks[index - 1], next: tasks[index + 1], nextUnseen };
  const isShipping = (/** @type {TaskReview} */ task) => task.is_offered && isApproved(stack);
  const items = tasks.map((task) => {
    const badges = [isSeen(task) && "seen", staying.has(task.id) && "stays", isShipping(task) && "approved"];
    return listItem(
      task,
      task.id === current.id,
      badges.map((state) => state && badge(state)),
    );
  });
  const surroundings = {
    tasks,
    neighbours,
    stayingReason: staying.get(current.id),
    isApproved: isShipping(current),
    open,
  };
  return el(
    "div.review",
    {},
    el("ol.review-list.panel", { "aria-label": "Tasks, riskiest first" }, items),
    reviewedTask(current, surroundings),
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
 * @param {Child} badges
 */
function listItem(task, isCurrent, badges) {
  const attributes = { type: "button", "aria-current": isCurrent && "true", onclick: () => open(task) };
  const button = el(
    "button",
    attributes,
    el("span.title", {}, task.title),
    el("small.row.muted", {}, task.id, task.diff && diffSize(task.diff), badges),
    task.risks.length > 0 && el("small.risk-labels", {}, task.risks.map((risk) => risk.label).join(" · ")),
  );
  return el("li", { "data-key": task.id }, button);
}
