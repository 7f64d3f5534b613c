// A drawing of which tasks wait for which. It runs from left to right, with the critical path along the top.

/** @import { TaskNode } from "../types.js" */

import { toneOf, viewUrl } from "../components.js";
import { el } from "../dom.js";
import { formatCount, formatNumber } from "../format.js";

// These sizes are in pixels.
const BOX_WIDTH = 188;
const BOX_HEIGHT = 56;
const COLUMN_GAP = 44;
const ROW_GAP = 14;
const MARGIN = 16;

const MAX_BOXES = 60;
const MAX_CRITICAL_PATH_BOXES = 30;

/**
 * A task's place in the grid, and the top left corner of its box.
 * @typedef {{ task: TaskNode, column: number, row: number, x: number, y: number }} Box
 */

/**
 * @typedef {object} Layout
 * @property {Map<string, Box>} boxes The tasks that are drawn, by id.
 * @property {number} linkedCount How many tasks wait for another or are waited for.
 * @property {number} criticalCount How many tasks are on the critical path.
 */

/**
 * Lays the graph out. It is done once for each fetch, and not each time that the page is drawn.
 * @param {TaskNode[]} tasks Each comes after all those that it waits for.
 * @returns {Layout | undefined} There is none if no task waits for another.
 */
export function layOutGraph(tasks) {
  const awaited = new Set(tasks.flatMap((task) => task.waits_for));
  const linked = tasks.filter((task) => task.waits_for.length > 0 || awaited.has(task.id));
  if (linked.length === 0) return undefined;

  return {
    boxes: placeBoxes(selectTasks(linked)),
    linkedCount: linked.length,
    criticalCount: tasks.filter((task) => task.is_critical).length,
  };
}

/**
 * Picks as many tasks as fit: the start of the critical path, then its neighbours, then others. They keep their order.
 * @param {TaskNode[]} tasks
 */
function selectTasks(tasks) {
  const criticalPath = tasks.filter((task) => task.is_critical).slice(0, MAX_CRITICAL_PATH_BOXES);
  const others = tasks.filter((task) => !task.is_critical);
  const nearPath = new Set(criticalPath.flatMap((task) => [task.id, ...task.waits_for]));
  const neighbours = others.filter((task) => nearPath.has(task.id) || task.waits_for.some((id) => nearPath.has(id)));

  const byImportance = [...new Set([...criticalPath, ...neighbours, ...others])];
  const selected = new Set(byImportance.slice(0, MAX_BOXES));
  return tasks.filter((task) => selected.has(task));
}

/**
 * Puts each task one column to the right of all that it waits for. It takes the first free row, starting from that
 * of its first blocker. The top row is kept for the critical path.
 * @param {TaskNode[]} tasks
 */
function placeBoxes(tasks) {
  /** @type {Map<string, Box>} */
  const boxes = new Map();
  const occupied = new Set();
  for (const task of tasks) {
    const blockers = blockerBoxes(task, boxes);
    const column = Math.max(0, ...blockers.map((blocker) => blocker.column + 1));
    let row = task.is_critical ? 0 : Math.max(1, blockers[0]?.row ?? 1);
    while (occupied.has(`${column} ${row}`)) {
      row += 1;
    }
    occupied.add(`${column} ${row}`);

    const x = MARGIN + column * (BOX_WIDTH + COLUMN_GAP);
    const y = MARGIN + row * (BOX_HEIGHT + ROW_GAP);
    boxes.set(task.id, { task, column, row, x, y });
  }
  return boxes;
}

/**
 * The boxes of the tasks that this one waits for. A task that is not drawn has none.
 * @param {TaskNode} task
 * @param {Map<string, Box>} boxes
 */
function blockerBoxes(task, boxes) {
  return task.waits_for.map((id) => boxes.get(id)).filter((box) => box !== undefined);
}

/** @param {Layout} layout */
export function drawGraph(layout) {
  const boxes = [...layout.boxes.values()];
  const width = Math.max(...boxes.map((box) => box.x)) + BOX_WIDTH + MARGIN;
  const height = Math.max(...boxes.map((box) => box.y)) + BOX_HEIGHT + MARGIN;
  const arrows = boxes.flatMap((box) => blockerBoxes(box.task, layout.boxes).map((blocker) => drawArrow(blocker, box)));
  const drawing = el("svg", { width, height }, arrows, boxes.map(drawBox));

  let caption = `The heavy line is the critical path, of ${formatCount(layout.criticalCount, "task")}.`;
  if (boxes.length < layout.linkedCount) {
    caption += ` ${boxes.length} of ${formatNumber(layout.linkedCount)} linked tasks are drawn.`;
  }
  return [
    el("div.panel.graph", { tabindex: 0, role: "group", "aria-label": "The task graph" }, drawing),
    el("p.muted.footnote", {}, caption),
  ];
}

/**
 * An arrow runs level as far as the last gap between columns, and there curves to the row of its target.
 * @param {Box} from
 * @param {Box} to
 */
function drawArrow(from, to) {
  const startX = from.x + BOX_WIDTH;
  const startY = from.y + BOX_HEIGHT / 2;
  const endX = to.x - 3;
  const endY = to.y + BOX_HEIGHT / 2;
  const bendX = endX - COLUMN_GAP / 2;

  const line = `M${startX} ${startY}H${to.x - COLUMN_GAP}`;
  const curve = `C${bendX} ${startY} ${bendX} ${endY} ${endX - 6} ${endY}H${endX}`;
  const head = "m-6 -4l6 4l-6 4";
  const isCritical = from.task.is_critical && to.task.is_critical;
  return el(isCritical ? "path.edge.critical" : "path.edge", { d: line + curve + head });
}

/** @param {Box} box */
function drawBox({ task, x, y }) {
  const detail = [task.id, task.state, task.holder].filter(Boolean).join(" · ");
  return el(
    `svg:a.node.${toneOf(task.state)}${task.is_critical ? ".critical" : ""}`,
    { href: viewUrl("task", task.id), "data-key": task.id },
    el("title", {}, task.title),
    el("rect", { x, y, width: BOX_WIDTH, height: BOX_HEIGHT, rx: 8 }),
    // HTML can cut a line at the box's edge, whatever its letters' widths. SVG's own text cannot.
    el(
      "foreignObject",
      { x, y, width: BOX_WIDTH, height: BOX_HEIGHT },
      el("p", {}, task.title),
      el("p.detail", {}, detail),
    ),
  );
}
