// One agent: its state, its definition, who has changed its governance, and its timeline.

/** @import { AgentSnapshot, Overview } from "../types.js" */

import { agentButtons } from "../actions/agents.js";
import {
  agentLink,
  badge,
  detailList,
  emptyState,
  muted,
  pageHeading,
  panel,
  resourceName,
  row,
  section,
  taskLink,
  timeAgo,
} from "../components.js";
import { el } from "../dom.js";
import { formatNumber } from "../format.js";
import { MAX_SHORT_LIST_ITEMS, shortList, table } from "../lists.js";
import { healthOf, lastSeen, registryProblem, warningBadges } from "./agents.js";
import { registrySections } from "./registry.js";
import { timeline } from "./timeline.js";

/**
 * @param {Overview} overview
 * @param {string} id
 */
export function agentView(overview, id) {
  const agent = overview.agents.find((agent) => agent.agentId === id);
  const isRegistered = overview.registrations.has(id);
  if (!agent && !isRegistered) {
    return [pageHeading(id), emptyState("There is no such agent", "It may belong to another workspace.")];
  }

  return [
    agentHeading(id, agent, overview),
    statePanel(id, agent, overview),
    isRegistered && registrySections(id),
    agent && governanceHistory(agent),
    section("Timeline", timeline(id)),
  ];
}

/**
 * @param {string} id
 * @param {AgentSnapshot | undefined} agent
 * @param {Overview} overview
 */
function agentHeading(id, agent, overview) {
  const buttons = agentButtons(id, agent, overview);
  if (!agent) return pageHeading(row(id), "It has never reported its state.", buttons);
  return pageHeading(row(agent.name, warningBadges(agent, overview)), agent.name === id ? "" : id, buttons);
}

/**
 * @param {string} id
 * @param {AgentSnapshot | undefined} agent
 * @param {Overview} overview
 */
function statePanel(id, agent, overview) {
  const tasks = overview.claimed.filter((task) => task.holder === id);
  const resources = overview.leases.filter((lease) => lease.holder === id).flatMap((lease) => lease.resources);
  const work = {
    "Working on": shortList(tasks, (task) => [taskLink(task.id), task.title]),
    Holds: resources.length > 0 && row(resources.slice(0, MAX_SHORT_LIST_ITEMS).map(resourceName)),
  };

  if (agent) return panel(detailList({ ...work, ...reportedState(agent, overview) }));
  const state = registryProblem(id, overview) ?? (overview.paused.includes(id) ? "paused" : "unknown");
  return panel(detailList({ ...work, State: badge(state) }));
}

/**
 * @param {AgentSnapshot} agent
 * @param {Overview} overview
 */
function reportedState(agent, overview) {
  const enforcement = agent.quarantineEnforced ? "enforced" : "not enforced by the bus";
  const metrics = Object.entries(agent.metrics).slice(0, MAX_SHORT_LIST_ITEMS);
  return {
    Lifecycle: row(badge(agent.lifecycle), agent.lifecycleReason, muted(`last seen ${lastSeen(agent, overview)}`)),
    Health: badge(healthOf(agent, overview)),
    "Peer reports": shortList(Object.entries(agent.peerReports), ([peer, report]) => [
      badge(report.state),
      agentLink(peer),
      report.reason,
      muted(timeAgo(report.ts)),
    ]),
    Governance: row(badge(agent.governance), agent.governance === "quarantined" && enforcement),
    Activity: agent.activity,
    Tasks: shortList(Object.entries(agent.tasks), ([id, state]) => [badge(state), el("span", {}, id)]),
    Floor: shortList(Object.entries(agent.conversations), ([id, floor]) => [
      badge(floor.state),
      el("span", {}, id),
      floor.role && muted(floor.role),
    ]),
    Metrics: metrics.length > 0 && row(metrics.map(([name, value]) => metric(name, value))),
    Capabilities: [...agent.capabilities, ...agent.protocols].join(", "),
    Version: agent.version,
  };
}

/**
 * @param {string} name
 * @param {unknown} value
 */
function metric(name, value) {
  const text = typeof value === "number" ? formatNumber(value) : JSON.stringify(value);
  return el("span", {}, muted(`${name} `), text);
}

/** @param {AgentSnapshot} agent */
function governanceHistory(agent) {
  if (agent.governanceHistory.length === 0) return null;
  const changes = table({
    columns: ["State", "Set by", "Reason", "When"],
    items: agent.governanceHistory.toReversed(),
    key: (change) => change.ts,
    cells: (change) => [badge(change.to), `${change.by} as ${change.source}`, change.reason, timeAgo(change.ts)],
  });
  return section("Governance history", changes);
}
