// What the crew has used, day by day, and its budgets.

import { call } from "../bus.js";
import { h } from "../dom.js";
import { agentLink, badge, count, empty, heading, section, table, taskLink, waiting } from "../parts.js";
import { choose, remote, store } from "../store.js";

const DAYS = 30;
const DAY_MS = 86400000;
/** Usage makes no event that the page hears of, so it is fetched this often while it is shown. */
const REFRESH_MS = 5000;

/** @param {number} usd */
const dollars = (usd) => `$${usd.toFixed(usd > 0 && usd < 0.1 ? 4 : 2)}`;
/** @param {number} n */
const compact = (n) => n.toLocaleString("en", { notation: "compact", maximumFractionDigits: 1 });
/** @param {number} ms */
const time = (ms) =>
  ms < 120000
    ? `${Math.round(ms / 1000)} s`
    : ms < 7200000
      ? `${Math.round(ms / 60000)} min`
      : `${compact(ms / 3600000)} h`;

/** @type {Record<Budget["unit"], { name: string, of: (row: Spending) => number, say: (amount: number) => string }>} */
const UNITS = {
  usd: { name: "Cost", of: (row) => row.cost_usd ?? 0, say: dollars },
  tokens: { name: "Tokens", of: (row) => row.tokens_in + row.tokens_out, say: compact },
  ms: { name: "Running time", of: (row) => row.running_ms, say: time },
};

/** A cost that is not known never reads as nothing. @param {Spending} row */
const cost = (row) =>
  row.cost_usd === null ? "unknown" : `${row.unpriced_tokens ? "at least " : ""}${dollars(row.cost_usd)}`;

const days = () =>
  Array.from({ length: DAYS }, (_, n) => new Date(Date.now() - (DAYS - 1 - n) * DAY_MS).toISOString().slice(0, 10));

/** @template T @param {string} verb @param {object} body @returns {{ value?: T, problem?: string }} */
export const polled = (verb, body) =>
  remote(verb + JSON.stringify(body), Math.floor(Date.now() / REFRESH_MS), () => call(verb, body));

/** @param {string} by @param {string} [agent] @returns {{ value?: Costs, problem?: string }} */
const costs = (by, agent) => polled("usage/cost", { from: days()[0], by: [by], agent_id: agent });

/** @param {Costs} daily @param {Budget["unit"]} unit */
function bars({ rows }, unit) {
  const { name, of, say } = UNITS[unit];
  const top = Math.max(...rows.map(of), Number.MIN_VALUE);
  const bar = (/** @type {string} */ day, /** @type {number} */ n) => {
    const row = rows.find((row) => row.day === day);
    if (!row) return null;
    const [isPartial, height] = [unit === "usd" && row.unpriced_tokens > 0, Math.max((100 * of(row)) / top, 2)];
    const shape = {
      x: `${(100 * (n + 0.12)) / DAYS}%`,
      width: `${76 / DAYS}%`,
      y: `${100 - height}%`,
      height: `${height}%`,
      rx: 2,
    };
    return h(
      `rect.${isPartial ? "partial" : ""}`,
      shape,
      h("title", {}, `${day}: ${unit === "usd" ? cost(row) : say(of(row))}`),
    );
  };
  return h(
    "figure.bars",
    {},
    h("small.muted", {}, `${name} per day, up to ${say(top)}`),
    h("svg", { role: "img", "aria-label": `${name} for each of the last ${DAYS} days` }, days().map(bar)),
    h("figcaption.muted", {}, h("small", {}, days()[0]), h("small", {}, "today (UTC)")),
  );
}

/** @param {string} [agent] */
export function costChart(agent) {
  const daily = costs("day", agent);
  if (!daily.value) return waiting(daily);
  const { total, rows } = daily.value;
  if (!rows.length)
    return empty("Nothing has been used", "Workers, heartbeats and OpenTelemetry report usage by themselves.");
  const units = /** @type {Budget["unit"][]} */ (Object.keys(UNITS));
  const chosen =
    units.find((unit) => unit === store.choices.unit) ?? units.find((unit) => UNITS[unit].of(total) > 0) ?? "usd";
  const tile = (/** @type {Budget["unit"]} */ unit) =>
    h(
      "button.tile",
      { type: "button", "aria-pressed": String(unit === chosen), onclick: () => choose("unit", unit) },
      h("b", {}, unit === "usd" ? cost(total) : UNITS[unit].say(UNITS[unit].of(total))),
      h("span.muted", {}, UNITS[unit].name),
    );
  const unpriced = `${count(total.unpriced_tokens, "token")} have no price, so a day drawn in outline cost more than it shows. `;
  return [
    h("div.tiles", {}, units.map(tile)),
    h("div.panel.padded", {}, bars(daily.value, chosen)),
    total.unpriced_tokens > 0 &&
      h("p.muted.remark", {}, unpriced, h("code", {}, "crewbus price set"), " gives them one."),
  ];
}

/** @param {"agent" | "model"} by */
function breakdown(by) {
  const rows = costs(by).value?.rows ?? [];
  const order = (/** @type {Spending} */ one, /** @type {Spending} */ other) =>
    UNITS.usd.of(other) - UNITS.usd.of(one) || UNITS.tokens.of(other) - UNITS.tokens.of(one);
  return (
    rows.length > 0 &&
    section(
      `By ${by}`,
      table(
        [by === "agent" ? "Agent" : "Model", "Cost", "Tokens in", "Tokens out", "Running time"],
        rows.toSorted(order),
        (row) => `${row.agent_id}${row.model}`,
        (row) => [
          row.agent_id ? agentLink(row.agent_id) : row.model || h("span.muted", {}, "not reported"),
          cost(row),
          compact(row.tokens_in),
          compact(row.tokens_out),
          time(row.running_ms),
        ],
      ),
    )
  );
}

/** @param {string} [agent] */
export function budgets(agent) {
  const all = /** @type {{ value?: { budgets: Budget[] } }} */ (polled("usage/budgets", {})).value?.budgets ?? [];
  const shown = all.filter((budget) => !agent || budget.agent_id === agent);
  const cells = (/** @type {Budget} */ one) => [
    one.agent_id ? agentLink(one.agent_id) : one.task_id ? taskLink(one.task_id) : h("b", {}, "The crew"),
    `${UNITS[one.unit].say(one.spent)} of ${UNITS[one.unit].say(one.limit + one.extra)}${one.unit === "tokens" ? " tokens" : ""}`,
    one.ends_at?.slice(0, 10) ?? "never",
    [
      badge(one.state),
      one.unpriced_tokens > 0 && h("small.muted", {}, `cannot see ${count(one.unpriced_tokens, "token")}`),
    ],
  ];
  return (
    shown.length > 0 &&
    section(
      "Budgets",
      table(["On", "Spent", "Renews", "State"], shown, (one) => one.id, cells),
    )
  );
}

export const costView = () => [
  heading("Cost", `The last ${DAYS} days.`),
  costChart(),
  budgets(),
  breakdown("agent"),
  breakdown("model"),
];
