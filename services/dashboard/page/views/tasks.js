// The tasks: a count for each state, the graph, and a list.

/** @import { Overview, TaskNode, TaskRow, TaskState } from "../types.js" */

import { addTaskButton } from "../actions/task-form.js";
import { get } from "../api.js";
import { fetchCached } from "../cache.js";
import {
  agentLink,
  emptyState,
  loadingOrError,
  pageHeading,
  row,
  section,
  targetName,
  taskLink,
  viewUrl,
} from "../components.js";
import { el } from "../dom.js";
import { matchesSearch, searchBox, stateTiles, table } from "../lists.js";
import { store } from "../store.js";
import { stateBadges } from "./task-details.js";
import { drawGraph, layOutGraph } from "./task-graph.js";

/** @type {TaskState[]} */
const STATES = ["blocked", "ready", "claimed", "verifying", "done", "failed", "canceled", "abandoned"];
/** The list of unfinished tasks begins with those that have gone wrong, and then those in progress. */
const LIST_ORDER = ["failed", "abandoned", "verifying", "claimed", "ready", "blocked"];
/** The gateway sends at most this many finished tasks. */
const MAX_FINISHED_TASKS = 1000;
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
    state === "done" || state === "canceled" ? finishedTasks({ state }) : unfinishedTasks(state),
    !state && store.viewState.search?.trim() && section("Finished", finishedTasks({})),
  ];
}

/**
 * The gateway searches them. Until it has answered, the last answer is filtered here.
 * @param {Record<string, string>} filter
 */
function finishedTasks(filter) {
  const text = store.viewState.search ?? "";
  /** @type {() => Promise<TaskRow[]>} */
  const load = () => get("search", { ...filter, text });
  const fetched = fetchCached(`finished ${filter.state}`, `${store.versions.tasks} ${text}`, load);
  if (!fetched.value) return loadingOrError(fetched);
  const isCut = fetched.value.length >= MAX_FINISHED_TASKS;
  return [
    tasksTable(fetched.value),
    isCut && el("p.muted.footnote", {}, "These are the newest. A search finds any other."),
  ];
}

/** @param {string} state If it is empty, every unfinished task is listed. */
function unfinishedTasks(state) {
  const fetched = fetchCached("graph", store.versions.tasks, fetchGraphAndList);
  if (!fetched.value) return loadingOrError(fetched);

  const { layout, tasks } = fetched.value;
  const isFiltered = Boolean(state || store.viewState.search);
  if (tasks.length === 0 && !isFiltered) {
    return emptyState("Every task is finished", 'Click the "done" tile to see them.');
  }

  return [
    layout && !isFiltered && section("Order of work", drawGraph(layout)),
    section("Unfinished", tasksTable(tasks.filter((task) => !state || task.state === state))),
  ];
}

async function fetchGraphAndList() {
  /** @type {TaskNode[]} */
  const tasks = await get("graph");
  return {
    layout: layOutGraph(tasks),
    tasks: LIST_ORDER.flatMap((state) => tasks.filter((task) => task.state === state)),
  };
}

/** @param {TaskRow[]} tasks */
function tasksTable(tasks) {
  const targetOf = (/** @type {TaskRow} */ task) => task.target && targetName(task.target);
  return table({
    columns: ["Task", "State", "Repository", "Agent", "Waits for"],
    items: tasks.filter((task) => matchesSearch(task.id, task.title, task.holder, targetOf(task))),
    key: (task) => task.id,
    cells: (task) => [
      titleCell(task),
      row(stateBadges(task)),
      targetOf(task),
      task.holder && agentLink(task.holder),
      blockersCell(task),
    ],
  });
}

/** @param {TaskRow} task */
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

/** @param {TaskRow} task */
function blockersCell({ waits_for: blockers = [] }) {
  if (blockers.length === 0) return null;
  const links = blockers.slice(0, MAX_BLOCKER_LINKS).map(taskLink);
  const omitted = blockers.length - links.length;
  return row(links, omitted > 0 && `+${omitted}`);
}
