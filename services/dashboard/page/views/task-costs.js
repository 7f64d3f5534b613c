// What tasks have cost, and how much of that went on attempts that were rejected.

/** @import { OutcomeCosts, Task } from "../types.js" */

import { poll } from "../cache.js";
import { agentLink, badge, loadingOrError, muted, section, taskLink } from "../components.js";
import { el } from "../dom.js";
import { formatCount, formatDollars, formatNumber } from "../format.js";
import { table } from "../lists.js";
import { formatCost } from "../usage.js";

/** @typedef {OutcomeCosts & { agent_id: string, model: string }} WorkerCosts */

/**
 * The workers and the tasks of a period.
 * @param {string[]} dates
 */
export function taskCostSections(dates) {
  const fetched = poll("usage/tasks", { from: dates[0], to: dates.at(-1) });
  if (!fetched.value) return fetched.error && section("Accepted tasks", loadingOrError(fetched));
  const { workers, tasks, total, cursor } = fetched.value;
  if (tasks.length === 0) return null;

  const taskTable = figures({
    columns: ["Task", "Worker", "Model", "Cost", "On rejected attempts", "On review"],
    items: tasks,
    key: (task) => task.task_id,
    cells: (task) => [
      el("div.row", {}, taskLink(task.task_id), task.accepted > 0 ? badge("accepted") : muted("not accepted")),
      ...workerCells(task),
      formatCost(task),
      rejectedCell(task),
      formatPart(task.review_usd),
    ],
  });
  const more =
    cursor && el("p.muted", {}, "These are the latest. For all, run ", el("code", {}, "crewbus cost --per-task"));
  return [
    section("Accepted tasks", workerTable(workers), el("p.muted.chart-note", {}, summary(total))),
    section("By task", taskTable, more),
  ];
}

/**
 * What one task has cost, for its own page.
 * @param {Task} task
 */
export function taskCostSection(task) {
  const from = task.created_at.slice(0, "YYYY-MM-DD".length);
  const fetched = poll("usage/tasks", { from, task_id: task.id });
  if (!fetched.value) return fetched.error && section("Cost", loadingOrError(fetched));
  const { workers, total } = fetched.value;
  if (total.cost_usd == null && total.unpriced_tokens === 0) return null;

  const costs = figures({
    columns: ["Worker", "Model", "Cost", "On rejected attempts", "On review"],
    items: workers,
    key: workerKey,
    cells: (worker) => [
      ...workerCells(worker),
      formatCost(worker),
      rejectedCell(worker),
      formatPart(worker.review_usd),
    ],
  });
  return section("Cost", costs);
}

/**
 * A table whose first column is no wider than the others.
 * @type {typeof table}
 */
const figures = (options) => [el("div.figures", {}, table(options))];

/** @param {OutcomeCosts} total */
function summary(total) {
  const accepted = `${formatCount(total.accepted, "task")} accepted`;
  const each = total.per_accepted_usd == null ? "" : `, at ${perAccepted(total)} each`;
  const rejected = `${formatCount(total.rejected, "attempt")} rejected`;
  const wasted =
    total.rejected > 0 && total.rejected_usd != null ? `, which cost ${formatPart(total.rejected_usd)}` : "";
  return `${accepted}${each}. ${rejected}${wasted}.`;
}

/** @param {WorkerCosts[]} workers */
function workerTable(workers) {
  return figures({
    columns: ["Worker", "Model", "Accepted", "Cost per accepted task", "On rejected attempts", "On review", "Cost"],
    items: workers,
    key: workerKey,
    cells: (worker) => [
      ...workerCells(worker),
      formatNumber(worker.accepted),
      worker.accepted > 0 ? perAccepted(worker) : muted("none accepted"),
      rejectedCell(worker),
      formatPart(worker.review_usd),
      formatCost(worker),
    ],
  });
}

/** @param {WorkerCosts} worker */
function workerKey({ agent_id, model }) {
  return `${agent_id} ${model}`;
}

/** @param {WorkerCosts} worker */
function workerCells({ agent_id, model }) {
  return [agentLink(agent_id), model || muted("not reported")];
}

/** @param {OutcomeCosts} costs */
function perAccepted(costs) {
  return formatCost({ ...costs, cost_usd: costs.per_accepted_usd });
}

/** @param {OutcomeCosts} costs */
function rejectedCell({ rejected, rejected_usd }) {
  if (rejected === 0) return muted("none");
  return [formatPart(rejected_usd), muted(` for ${formatCount(rejected, "attempt")}`)];
}

/** @param {number | null | undefined} usd */
function formatPart(usd) {
  return usd == null ? "unknown" : formatDollars(usd);
}
