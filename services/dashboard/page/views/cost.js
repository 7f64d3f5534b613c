// What the crew has used, day by day, and its budgets. An agent's page shows the same chart and budgets for that agent.

/** @import { Usage } from "../types.js" */
/** @import { Unit } from "../usage.js" */

import { poll } from "../cache.js";
import {
  agentLink,
  emptyState,
  loadingOrError,
  muted,
  pageHeading,
  panel,
  plainButton,
  section,
} from "../components.js";
import { el } from "../dom.js";
import { formatCompact, formatCount, formatDollars, formatDuration } from "../format.js";
import { table } from "../lists.js";
import { setViewState, store } from "../store.js";
import { formatCost, formatUsage, periods, UNITS } from "../usage.js";
import { budgetsSection } from "./budgets.js";
import { taskCostSections } from "./task-costs.js";

/** A short period's bars are no wider than they would be in a chart of this many days. */
const MIN_CHART_DAYS = 7;
/** The gap on each side of a bar, as a share of one day's width. */
const BAR_MARGIN = 0.12;
/** A day with any usage stays visible, however little it was. */
const MIN_BAR_HEIGHT_PERCENT = 2;

export function costView() {
  const { dates } = chosenPeriod();
  return [
    pageHeading("Cost", `From ${dates[0]} to ${dates.at(-1)}, in UTC`),
    usageChart(),
    budgetsSection(),
    breakdownSection("agent"),
    breakdownSection("model"),
    taskCostSections(dates),
  ];
}

function chosenPeriod() {
  const name = store.viewState.period ?? "This month";
  return { name, dates: periods().get(name) ?? [] };
}

/**
 * @param {"day" | "agent" | "model"} groupBy
 * @param {string} [agent]
 */
function pollUsage(groupBy, agent) {
  const { dates } = chosenPeriod();
  return poll("usage/cost", { from: dates[0], to: dates.at(-1), by: [groupBy], agent_id: agent });
}

/**
 * The choice of period, and the usage in it.
 * @param {string} [agent] Without one, it covers the whole crew.
 */
export function usageChart(agent) {
  const chosen = chosenPeriod().name;
  const choices = [...periods().keys()].map((name) =>
    plainButton(name, () => setViewState("period", name), { "aria-pressed": String(name === chosen) }),
  );
  return [el("div.actions.topics", {}, choices), totalsAndBars(agent)];
}

/**
 * A tile with the total in each unit, and a bar for each day in the unit that is selected.
 * @param {string} [agent]
 */
function totalsAndBars(agent) {
  const daily = pollUsage("day", agent);
  if (!daily.value) return loadingOrError(daily);
  const { total, rows } = daily.value;
  if (rows.length === 0) {
    return emptyState("No usage in this period", "Workers, heartbeats and OpenTelemetry report usage automatically.");
  }

  const units = /** @type {Unit[]} */ (Object.keys(UNITS));
  const defaultUnit = units.find((unit) => UNITS[unit].amount(total) > 0) ?? "usd";
  const selectedUnit = units.find((unit) => unit === store.viewState.unit) ?? defaultUnit;
  const tiles = units.map((unit) => unitTile(total, unit, selectedUnit));
  return [
    el("div.tiles.totals", {}, tiles),
    panel(barChart(rows, selectedUnit)),
    unpricedNote(total),
    estimateNote(total),
  ];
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

/** @param {Usage} total */
function estimateNote({ estimated_usd }) {
  if (!estimated_usd) return null;
  const text = "is an estimate of what the API would charge for usage that a subscription covers.";
  return el("p.muted.chart-note", {}, `${formatDollars(estimated_usd)} of the cost ${text}`);
}

/**
 * @param {Usage[]} days A day with no usage is missing.
 * @param {Unit} unit
 */
function barChart(days, unit) {
  const { label, amount, format } = UNITS[unit];
  // It is never zero, because each bar's height is divided by it.
  const maximum = Math.max(...days.map(amount), Number.MIN_VALUE);
  const { dates } = chosenPeriod();
  const dayCount = Math.max(dates.length, MIN_CHART_DAYS);
  const bars = dates.map((date, index) => {
    const usage = days.find((usage) => usage.day === date);
    return usage && bar(usage, unit, { index: dayCount - dates.length + index, dayCount, maximum });
  });
  return el(
    "figure.bar-chart",
    {},
    el("small.muted", {}, `${label} per day, up to ${format(maximum)}`),
    el("svg", { role: "img", "aria-label": `${label} for each day` }, bars),
    el("figcaption.muted", {}, el("small", {}, dates.length === dayCount && dates[0]), el("small", {}, dates.at(-1))),
  );
}

/**
 * @param {Usage} usage
 * @param {Unit} unit
 * @param {{ index: number, dayCount: number, maximum: number }} scale `maximum` is the amount that fills the height.
 */
function bar(usage, unit, { index, dayCount, maximum }) {
  const height = Math.max((100 * UNITS[unit].amount(usage)) / maximum, MIN_BAR_HEIGHT_PERCENT);
  const shape = {
    x: `${(100 * (index + BAR_MARGIN)) / dayCount}%`,
    width: `${(100 * (1 - 2 * BAR_MARGIN)) / dayCount}%`,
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
      withParts(usage.tokens_in, { "cache read": usage.tokens_cache_read, "cache write": usage.tokens_cache_write }),
      withParts(usage.tokens_out, { reasoning: usage.tokens_reasoning }),
      formatDuration(usage.running_ms),
    ],
  });
  return section(`By ${groupBy}`, totals);
}

/**
 * A count of tokens, and beneath it those of its parts that are not zero.
 * @param {number | undefined} count
 * @param {Record<string, number | undefined>} parts
 */
function withParts(count, parts) {
  const texts = Object.entries(parts).flatMap(([name, part]) => (part ? [`${formatCompact(part)} ${name}`] : []));
  return [formatCompact(count ?? 0), texts.length > 0 && el("div", {}, el("small.muted", {}, texts.join(", ")))];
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
