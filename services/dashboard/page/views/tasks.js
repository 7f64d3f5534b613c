// The tasks: a count for each state, the graph, and a list.

/** @import { Overview, ReplyOf, Task, TaskNode, TaskState } from "../types.js" */

import { addTaskButton } from "../actions.js";
import { call, fetchUnfinishedTasks } from "../api.js";
import { fetchCached } from "../cache.js";
import {
  agentLink,
  badge,
  emptyState,
  loadingOrError,
  pageHeading,
  row,
  section,
  taskLink,
  viewUrl,
} from "../components.js";
import { el } from "../dom.js";
import { matchesSearch, searchBox, stateTiles, table } from "../lists.js";
import { store } from "../store.js";
import { drawGraph, layOutGraph } from "./task-graph.js";

/** @type {TaskState[]} */
const STATES = ["blocked", "ready", "claimed", "verifying", "done", "failed", "canceled", "abandoned"];
/** The list of unfinished tasks begins with those that have gone wrong, and then those in progress. */
const LIST_ORDER = ["failed", "abandoned", "verifying", "claimed", "ready", "blocked"];
/** Finished tasks beyond this many pages of `delegation/list` are not shown. */
const MAX_FINISHED_PAGES = 10;
const MAX_BLOCKER_LINKS = 3;

/** @param {Overview} overview */
export function tasksView({ tasks: counts }) {
  const hasTasks = Object.values(counts).some((count) => count > 0);
  if (!hasTasks) {
    return [
      pageHeading("Tasks", "", addTaskButton()),
      emptyState("No tasks yet", "Add one here, or a whole plan from a file:", "crewbus task plan plan.yaml"),
    ];
  }

  const state = store.viewState.state ?? "";
  return [
    pageHeading("Tasks", "", searchBox("Find a task"), addTaskButton()),
    stateTiles(STATES, (state) => counts[state] ?? 0),
    state === "done" || state === "canceled" ? finishedTasks(state) : unfinishedTasks(state),
  ];
}

/** @param {TaskState} state */
function finishedTasks(state) {
  const fetched = fetchCached(state, store.versions.tasks, () => fetchNewestFirst(state));
  return fetched.value ? tasksTable(fetched.value) : loadingOrError(fetched);
}

/** @param {TaskState} state */
async function fetchNewestFirst(state) {
  /** @type {Task[]} */
  const tasks = [];
  let cursor;
  for (let pageCount = 0; pageCount < MAX_FINISHED_PAGES; pageCount += 1) {
    /** @type {ReplyOf<"delegation/list">} */
    const page = await call("delegation/list", { state, cursor });
    tasks.push(...page.tasks);
    cursor = page.cursor;
    if (!cursor) break;
  }
  return tasks.sort((first, second) => Date.parse(second.created_at) - Date.parse(first.created_at));
}

/** @param {string} state If it is empty, every unfinished task is listed. */
function unfinishedTasks(state) {
  const fetched = fetchCached("graph", store.versions.tasks, fetchGraphAndList);
  if (!fetched.value) return loadingOrError(fetched);

  const { layout, tasks } = fetched.value;
  if (tasks.length === 0 && !state) {
    return emptyState("Every task is finished", 'Click the "done" tile to see them.');
  }

  const isFiltered = Boolean(state || store.viewState.search);
  return [
    layout && !isFiltered && section("Order of work", drawGraph(layout)),
    section("Unfinished", tasksTable(tasks.filter((task) => !state || task.state === state))),
  ];
}

async function fetchGraphAndList() {
  const tasks = await fetchUnfinishedTasks();
  return {
    layout: layOutGraph(tasks),
    tasks: LIST_ORDER.flatMap((state) => tasks.filter((task) => task.state === state)),
  };
}

/** @param {TaskNode[]} tasks */
function tasksTable(tasks) {
  return table({
    columns: ["Task", "State", "Holder", "Waits for"],
    items: tasks.filter((task) => matchesSearch(task.id, task.title, task.holder)),
    key: (task) => task.id,
    cells: (task) => [titleCell(task), badge(task.state), task.holder && agentLink(task.holder), blockersCell(task)],
  });
}

/** @param {TaskNode} task */
function titleCell(task) {
  const notes = [
    task.id,
    task.priority !== "normal" && `${task.priority} priority`,
    task.is_critical && "on the critical path",
  ];
  return [
    el("a.title", { href: viewUrl("task", task.id) }, task.title),
    el("small.muted.truncate", {}, notes.filter(Boolean).join(" · ")),
  ];
}

/** @param {TaskNode} task */
function blockersCell(task) {
  if (task.waits_for.length === 0) return null;
  const links = task.waits_for.slice(0, MAX_BLOCKER_LINKS).map(taskLink);
  const omitted = task.waits_for.length - links.length;
  return row(links, omitted > 0 && `+${omitted}`);
}
