// One agent: its state and definition, who has ruled on it, and its timeline.

import { agentButtons } from "../actions.js";
import { h } from "../dom.js";
import { agentLink, ago, badge, empty, facts, heading, path, section, spaced, table, taskLink } from "../parts.js";
import { heard, standing } from "./agents.js";
import { registered } from "./registered.js";
import { timeline } from "./timeline.js";

const LISTED = 12;

/** @param {Child[]} lines */
const stacked = (lines) =>
  lines.length > 0 && [
    lines.slice(0, LISTED).map((line) => h("div.spaced", {}, line)),
    lines.length > LISTED && h("div.muted", {}, `and ${lines.length - LISTED} more`),
  ];

/** @param {Snapshot} agent @param {Overview} overview @returns {[string, Child][]} */
function reported(agent, overview) {
  const enforcement =
    agent.governance === "quarantined" && (agent.quarantineEnforced ? "enforced" : "not enforced by the bus");
  const metric = (/** @type {[string, unknown]} */ [name, value]) =>
    h(
      "span",
      {},
      h("span.muted", {}, `${name} `),
      typeof value === "number" ? value.toLocaleString("en") : JSON.stringify(value),
    );
  const metrics = Object.entries(agent.metrics).slice(0, LISTED);
  return [
    [
      "Lifecycle",
      spaced([badge(agent.lifecycle), agent.lifecycleReason, h("span.muted", {}, `heard ${heard(agent, overview)}`)]),
    ],
    ["Health", badge(agent.health)],
    [
      "Others say",
      stacked(
        Object.entries(agent.peerReports).map(([peer, report]) => [
          badge(report.state),
          agentLink(peer),
          report.reason,
          h("span.muted", {}, ago(report.ts)),
        ]),
      ),
    ],
    ["Governance", spaced([badge(agent.governance), enforcement])],
    ["Activity", agent.activity],
    ["Tasks", stacked(Object.entries(agent.tasks).map(([id, state]) => [badge(state), h("span", {}, id)]))],
    [
      "Floor",
      stacked(
        Object.entries(agent.conversations).map(([id, floor]) => [
          badge(floor.state),
          h("span", {}, id),
          floor.role && h("span.muted", {}, floor.role),
        ]),
      ),
    ],
    ["Metrics", metrics.length > 0 && spaced(metrics.map(metric))],
    ["Can do", [...agent.capabilities, ...agent.protocols].join(", ")],
    ["Version", agent.version],
  ];
}

/** @param {Overview} overview @param {string} id */
export function agentView(overview, id) {
  const agent = overview.agents.find((agent) => agent.agentId === id);
  if (!agent && !overview.names.includes(id))
    return [heading(id, ""), empty("There is no such agent", "It may belong to another workspace.")];
  const held = overview.leases.filter((lease) => lease.holder === id).flatMap((lease) => lease.resources);
  const rulings = (agent?.governanceHistory ?? []).toReversed();
  return [
    heading(
      spaced([agent?.name ?? id, agent && standing(agent, overview)]),
      agent ? agent.name !== id && id : "It has never reported its state.",
      agentButtons(id, agent, overview),
    ),
    h(
      "div.panel.padded",
      {},
      facts([
        [
          "Working on",
          stacked(overview.claimed.filter((card) => card.holder === id).map((card) => [taskLink(card.id), card.title])),
        ],
        ["Holds", held.length > 0 && spaced(held.slice(0, LISTED).map(path))],
        ...(agent
          ? reported(agent, overview)
          : /** @type {[string, Child][]} */ ([["State", badge(overview.paused.includes(id) ? "paused" : "unknown")]])),
      ]),
    ),
    overview.names.includes(id) && registered(id),
    rulings.length > 0 &&
      section(
        "Governance history",
        table(
          ["State", "Set by", "Reason", "When"],
          rulings,
          (one) => one.ts,
          (one) => [badge(one.to), `${one.by} as ${one.source}`, one.reason, ago(one.ts)],
        ),
      ),
    section("Timeline", timeline(id)),
  ];
}
