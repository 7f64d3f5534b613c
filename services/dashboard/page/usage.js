// Amounts of usage as text, and the periods over which the page adds them up.

/** @import { Budget, Usage } from "./types.js" */

import { formatCompact, formatDollars, formatDuration } from "./format.js";

const DAY_MS = 24 * 60 * 60 * 1000;

/** @typedef {Budget["unit"]} Unit */

/** @type {Record<Unit, { label: string, amount: (usage: Usage) => number, format: (amount: number) => string }>} */
export const UNITS = {
  usd: { label: "Cost", amount: (usage) => usage.cost_usd ?? 0, format: formatDollars },
  tokens: { label: "Tokens", amount: totalTokens, format: formatCompact },
  ms: { label: "Running time", amount: (usage) => usage.running_ms, format: formatDuration },
};

/** @param {Usage} usage */
export function totalTokens({ tokens_in = 0, tokens_out = 0 }) {
  return tokens_in + tokens_out;
}

/**
 * A cost that is unknown, known only in part, or estimated for a subscription, says so. It must not read as zero.
 * @param {Pick<Usage, "cost_usd" | "unpriced_tokens" | "estimated_usd">} usage
 */
export function formatCost({ cost_usd, unpriced_tokens, estimated_usd }) {
  if (cost_usd == null) return "unknown";
  const dollars = formatDollars(cost_usd);
  const amount = unpriced_tokens > 0 ? `at least ${dollars}` : dollars;
  return estimated_usd ? `${amount} (estimate)` : amount;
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
