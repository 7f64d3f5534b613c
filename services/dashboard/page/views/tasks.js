// The tasks: a count for each state, the graph, and a list.

import { addTaskButton } from "../actions.js";
import { call, get } from "../bus.js";
import { h } from "../dom.js";
import {
  address,
  agentLink,
  badge,
  empty,
  heading,
  isSought,
  search,
  section,
  spaced,
  table,
  taskLink,
  tiles,
  waiting,
} from "../parts.js";
import { remote, store } from "../store.js";
import { graph } from "./graph.js";

const STATES = ["blocked", "ready", "claimed", "verifying", "done", "failed", "canceled", "abandoned"];
const FINISHED = ["done", "canceled"];
/** The list begins with what is moving or has gone wrong. */
const ORDER = ["failed", "abandoned", "verifying", "claimed", "ready", "blocked"];
const FINISHED_PAGES = 10;

/** @param {string} state */
async function finished(state) {
  /** @type {{ tasks: Task[], cursor?: string }[]} */
  const pages = [];
  while (pages.length < FINISHED_PAGES && (!pages.length || pages.at(-1)?.cursor))
    pages.push(await call("delegation/list", { state, cursor: pages.at(-1)?.cursor }));
  return pages.flatMap((page) => page.tasks).sort((a, b) => Date.parse(b.created_at) - Date.parse(a.created_at));
}

/** @param {Row} task */
const cells = (task) => [
  [
    h("a.title", { href: address("task", task.id) }, task.title),
    h(
      "small.muted.clip",
      {},
      [task.id, task.priority !== "normal" && `${task.priority} priority`, task.is_critical && "on the critical path"]
        .filter(Boolean)
        .join(" · "),
    ),
  ],
  badge(task.state),
  task.holder && agentLink(task.holder),
  task.waits_for.length > 0 &&
    spaced([task.waits_for.slice(0, 3).map(taskLink), task.waits_for.length > 3 && `+${task.waits_for.length - 3}`]),
];

/** @param {Row[]} rows */
const list = (rows) =>
  table(
    ["Task", "State", "With", "Waits for"],
    rows.filter((task) => isSought(task.id, task.title, task.holder)),
    (task) => task.id,
    cells,
  );

/** @param {Overview} overview */
export function tasksView({ tasks: counts }) {
  if (!Object.values(counts).some(Boolean)) {
    return [
      heading("Tasks", "", addTaskButton()),
      empty("No tasks yet", "Add one here, or a whole plan from a file:", "crewbus task plan plan.yaml"),
    ];
  }
  const [state, version] = [store.choices.state ?? "", store.versions.tasks];
  const top = [
    heading("Tasks", "", search("Find a task"), addTaskButton()),
    tiles(
      "state",
      STATES.map((state) => [state, counts[state] ?? 0]),
    ),
  ];
  if (FINISHED.includes(state)) {
    const ended = remote(state, version, () => finished(state));
    return [top, ended.value ? list(ended.value) : waiting(ended)];
  }
  const open = remote("graph", version, async () => {
    const nodes = /** @type {Row[]} */ (await get("graph"));
    return { drawn: graph(nodes), rows: ORDER.flatMap((state) => nodes.filter((task) => task.state === state)) };
  });
  if (!open.value) return [top, waiting(open)];
  const { drawn, rows } = open.value;
  if (!rows.length && !state) return [top, empty("Every task is finished", "Choose done to see them.")];
  return [
    top,
    drawn && !state && !store.choices.search && section("Order of work", drawn()),
    section("Unfinished", list(rows.filter((task) => !state || task.state === state))),
  ];
}
