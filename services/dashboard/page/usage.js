// Amounts of usage as text, and the periods over which the page adds them up.

/** @import { Budget, Usage } from "./types.js" */

import { formatCompact, formatDollars, formatDuration } from "./format.js";

const DAY_MS = 24 * 60 * 60 * 1000;

/** @typedef {Budget["unit"]} Unit */

/** @type {Record<Unit, { label: string, amount: (usage: Usage) => number, format: (amount: number) => string }>} */
export const UNITS = {
  usd: { label: "Cost", amount: (usage) => usage.cost_usd ?? 0, format: formatDollars },
  tokens: { label: "Tokens", amount: (usage) => usage.tokens_in + usage.tokens_out, format: formatCompact },
  ms: { label: "Running time", amount: (usage) => usage.running_ms, format: formatDuration },
};

/**
 * A cost that is unknown, or known only in part, says so. It must not read as zero.
 * @param {Usage} usage
 */
export function formatCost(usage) {
  if (usage.cost_usd == null) return "unknown";
  const dollars = formatDollars(usage.cost_usd);
  return usage.unpriced_tokens > 0 ? `at least ${dollars}` : dollars;
}

/**
 * @param {Usage} usage
 * @param {Unit} unit
 */
export function formatUsage(usage, unit) {
  if (unit === "usd") return formatCost(usage);
  const { amount, format } = UNITS[unit];
  return format(amount(usage));
}

/**
 * The dates of each period that can be chosen, by its name. They are in UTC and oldest first. The first period is that
 * of `crewbus cost`.
 * @returns {Map<string, string[]>}
 */
export function periods() {
  const now = new Date();
  const dayOfMonth = now.getUTCDate();
  const lastMonthDays = new Date(now.getTime() - dayOfMonth * DAY_MS).getUTCDate();
  return new Map([
    ["This month", dates(dayOfMonth)],
    ["Today", dates(1)],
    ["7 days", dates(7)],
    ["30 days", dates(30)],
    ["Last month", dates(lastMonthDays, dayOfMonth)],
  ]);
}

/**
 * @param {number} count
 * @param {number} endedDaysAgo
 */
function dates(count, endedDaysAgo = 0) {
  return Array.from({ length: count }, (_, index) => {
    const daysAgo = endedDaysAgo + count - 1 - index;
    return new Date(Date.now() - daysAgo * DAY_MS).toISOString().slice(0, "YYYY-MM-DD".length);
  });
}
