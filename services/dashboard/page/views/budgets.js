// The table of budgets, which says of each whether it stops work.

/** @import { Budget } from "../types.js" */

import { budgetButtons } from "../actions/budgets.js";
import { poll } from "../cache.js";
import { agentLink, badge, loadingOrError, section, taskLink } from "../components.js";
import { el } from "../dom.js";
import { formatCount } from "../format.js";
import { table } from "../lists.js";
import { UNITS } from "../usage.js";

/** @param {string} [agent] Without one, it lists every budget. */
export function budgetsSection(agent) {
  const fetched = poll("usage/budgets", {});
  if (fetched.error) return section("Budgets", loadingOrError(fetched));
  const allBudgets = fetched.value?.budgets ?? [];
  const budgets = allBudgets.filter((budget) => !agent || budget.agent_id === agent);
  if (budgets.length === 0) return null;

  const columns = ["Applies to", "Spent", "Renews", "State", ""];
  return section("Budgets", table({ columns, items: budgets, key: (budget) => budget.id, cells: budgetCells }));
}

/** @param {Budget} budget */
function budgetCells(budget) {
  const state = budgetState(budget);
  const notes = [
    budget.warn_only && "it only warns",
    budget.waived && "it stops nothing",
    budget.unpriced_tokens > 0 && `not counting ${formatCount(budget.unpriced_tokens, "token")} with no price`,
  ];
  return [
    budgetSubject(budget),
    formatSpent(budget),
    budget.ends_at?.slice(0, "YYYY-MM-DD".length) ?? "never",
    [badge(state), notes.map((note) => note && el("small.muted", {}, note))],
    state === "stops work" && el("div.actions", {}, budgetButtons(budget)),
  ];
}

/** @param {Budget} budget */
function budgetState({ state, waived, warn_only }) {
  if (waived) return "waived";
  return state === "exceeded" && !warn_only ? "stops work" : state;
}

/**
 * As in "$4.00 of $5.00".
 * @param {Budget} budget
 */
export function formatSpent({ unit, spent, limit, extra }) {
  const { format } = UNITS[unit];
  return `${format(spent)} of ${format(limit + extra)}${unit === "tokens" ? " tokens" : ""}`;
}

/** @param {Budget} budget */
export function budgetSubject(budget) {
  if (budget.agent_id) return agentLink(budget.agent_id);
  if (budget.task_id) return taskLink(budget.task_id);
  return el("b", {}, "The crew");
}
