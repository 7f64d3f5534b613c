// What the crew has used, day by day, and its budgets. An agent's page shows the same chart and budgets for that agent.

/** @import { Budget, Usage } from "../types.js" */

import { poll } from "../cache.js";
import {
  agentLink,
  badge,
  emptyState,
  loadingOrError,
  muted,
  pageHeading,
  panel,
  section,
  taskLink,
} from "../components.js";
import { el } from "../dom.js";
import { formatCompact, formatCount, formatDollars, formatDuration } from "../format.js";
import { table } from "../lists.js";
import { setViewState, store } from "../store.js";

export const CHART_DAYS = 30;
const DAY_MS = 24 * 60 * 60 * 1000;
/** The gap on each side of a bar, as a share of one day's width. */
const BAR_MARGIN = 0.12;
/** A day with any usage stays visible, however little it was. */
const MIN_BAR_HEIGHT_PERCENT = 2;

/** @typedef {Budget["unit"]} Unit */

/** @type {Record<Unit, { label: string, amount: (usage: Usage) => number, format: (amount: number) => string }>} */
const UNITS = {
  usd: { label: "Cost", amount: (usage) => usage.cost_usd ?? 0, format: formatDollars },
  tokens: { label: "Tokens", amount: (usage) => usage.tokens_in + usage.tokens_out, format: formatCompact },
  ms: { label: "Running time", amount: (usage) => usage.running_ms, format: formatDuration },
};

export function costView() {
  return [
    pageHeading("Cost", `The last ${CHART_DAYS} days.`),
    usageChart(),
    budgetsSection(),
    breakdownSection("agent"),
    breakdownSection("model"),
  ];
}

/** The dates that the chart covers, in UTC and oldest first. */
function chartDates() {
  const dates = [];
  for (let daysAgo = CHART_DAYS - 1; daysAgo >= 0; daysAgo -= 1) {
    const date = new Date(Date.now() - daysAgo * DAY_MS);
    dates.push(date.toISOString().slice(0, "YYYY-MM-DD".length));
  }
  return dates;
}

/**
 * @param {"day" | "agent" | "model"} groupBy
 * @param {string} [agent]
 */
function pollUsage(groupBy, agent) {
  return poll("usage/cost", { from: chartDates()[0], by: [groupBy], agent_id: agent });
}

/**
 * A cost that is unknown, or known only in part, says so. It must not read as zero.
 * @param {Usage} usage
 */
function formatCost(usage) {
  if (usage.cost_usd == null) return "unknown";
  const dollars = formatDollars(usage.cost_usd);
  return usage.unpriced_tokens > 0 ? `at least ${dollars}` : dollars;
}

/**
 * @param {Usage} usage
 * @param {Unit} unit
 */
function formatUsage(usage, unit) {
  if (unit === "usd") return formatCost(usage);
  const { amount, format } = UNITS[unit];
  return format(amount(usage));
}

/**
 * A tile with the total in each unit, and a bar for each day in the unit that is selected.
 * @param {string} [agent] Without one, it covers the whole crew.
 */
export function usageChart(agent) {
  const daily = pollUsage("day", agent);
  if (!daily.value) return loadingOrError(daily);
  const { total, rows } = daily.value;
  if (rows.length === 0) {
    return emptyState("No usage yet", "Workers, heartbeats and OpenTelemetry report usage automatically.");
  }

  const units = /** @type {Unit[]} */ (Object.keys(UNITS));
  const defaultUnit = units.find((unit) => UNITS[unit].amount(total) > 0) ?? "usd";
  const selectedUnit = units.find((unit) => unit === store.viewState.unit) ?? defaultUnit;
  const tiles = units.map((unit) => unitTile(total, unit, selectedUnit));
  return [el("div.tiles", {}, tiles), panel(barChart(rows, selectedUnit)), unpricedNote(total)];
}

/**
 * @param {Usage} total
 * @param {Unit} unit
 * @param {Unit} selectedUnit
 */
function unitTile(total, unit, selectedUnit) {
  return el(
    "button.tile",
    { type: "button", "aria-pressed": String(unit === selectedUnit), onclick: () => setViewState("unit", unit) },
    el("b", {}, formatUsage(total, unit)),
    muted(UNITS[unit].label),
  );
}

/** @param {Usage} total */
function unpricedNote(total) {
  if (total.unpriced_tokens === 0) return null;
  return el(
    "p.muted.chart-note",
    {},
    `No price is set for ${formatCount(total.unpriced_tokens, "token")}, `,
    "so a day drawn in outline cost more than it shows. Set prices with ",
    el("code", {}, "crewbus price set"),
    ".",
  );
}

/**
 * @param {Usage[]} days A day with no usage is missing.
 * @param {Unit} unit
 */
function barChart(days, unit) {
  const { label, amount, format } = UNITS[unit];
  // It is never zero, because each bar's height is divided by it.
  const maximum = Math.max(...days.map(amount), Number.MIN_VALUE);
  const dates = chartDates();
  const bars = dates.map((date, index) => {
    const usage = days.find((usage) => usage.day === date);
    return usage && bar(usage, unit, index, maximum);
  });
  return el(
    "figure.bar-chart",
    {},
    el("small.muted", {}, `${label} per day, up to ${format(maximum)}`),
    el("svg", { role: "img", "aria-label": `${label} for each of the last ${CHART_DAYS} days` }, bars),
    el("figcaption.muted", {}, el("small", {}, dates[0]), el("small", {}, "today (UTC)")),
  );
}

/**
 * @param {Usage} usage
 * @param {Unit} unit
 * @param {number} index The day's place in the chart.
 * @param {number} maximum The amount that fills the chart's height.
 */
function bar(usage, unit, index, maximum) {
  const height = Math.max((100 * UNITS[unit].amount(usage)) / maximum, MIN_BAR_HEIGHT_PERCENT);
  const shape = {
    x: `${(100 * (index + BAR_MARGIN)) / CHART_DAYS}%`,
    width: `${(100 * (1 - 2 * BAR_MARGIN)) / CHART_DAYS}%`,
    y: `${100 - height}%`,
    height: `${height}%`,
    rx: 2,
  };
  const isPartial = unit === "usd" && usage.unpriced_tokens > 0;
  return el(isPartial ? "rect.partial" : "rect", shape, el("title", {}, `${usage.day}: ${formatUsage(usage, unit)}`));
}

/** @param {"agent" | "model"} groupBy */
function breakdownSection(groupBy) {
  const rows = pollUsage(groupBy).value?.rows ?? [];
  if (rows.length === 0) return null;

  const totals = table({
    columns: [groupBy === "agent" ? "Agent" : "Model", "Cost", "Tokens in", "Tokens out", "Running time"],
    items: rows.toSorted(costliestFirst),
    key: (usage) => `${usage.agent_id}${usage.model}`,
    cells: (usage) => [
      usage.agent_id ? agentLink(usage.agent_id) : usage.model || muted("not reported"),
      formatCost(usage),
      formatCompact(usage.tokens_in),
      formatCompact(usage.tokens_out),
      formatDuration(usage.running_ms),
    ],
  });
  return section(`By ${groupBy}`, totals);
}

/**
 * Orders by cost, and equal costs by tokens.
 * @param {Usage} first
 * @param {Usage} second
 */
function costliestFirst(first, second) {
  const byCost = UNITS.usd.amount(second) - UNITS.usd.amount(first);
  const byTokens = UNITS.tokens.amount(second) - UNITS.tokens.amount(first);
  return byCost || byTokens;
}

/** @param {string} [agent] Without one, it lists every budget. */
export function budgetsSection(agent) {
  const allBudgets = poll("usage/budgets", {}).value?.budgets ?? [];
  const budgets = allBudgets.filter((budget) => !agent || budget.agent_id === agent);
  if (budgets.length === 0) return null;

  const columns = ["Applies to", "Spent", "Renews", "State"];
  return section("Budgets", table({ columns, items: budgets, key: (budget) => budget.id, cells: budgetCells }));
}

/** @param {Budget} budget */
function budgetCells(budget) {
  const { format } = UNITS[budget.unit];
  const unitName = budget.unit === "tokens" ? " tokens" : "";
  const unpriced = `not counting ${formatCount(budget.unpriced_tokens, "token")} with no price`;
  return [
    budgetSubject(budget),
    `${format(budget.spent)} of ${format(budget.limit + budget.extra)}${unitName}`,
    budget.ends_at?.slice(0, "YYYY-MM-DD".length) ?? "never",
    [badge(budget.state), budget.unpriced_tokens > 0 && el("small.muted", {}, unpriced)],
  ];
}

/** @param {Budget} budget */
function budgetSubject(budget) {
  if (budget.agent_id) return agentLink(budget.agent_id);
  if (budget.task_id) return taskLink(budget.task_id);
  return el("b", {}, "The crew");
}
