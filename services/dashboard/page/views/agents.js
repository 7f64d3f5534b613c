// The agents: a count for each lifecycle state, and a table that begins with those that most need attention.

/** @import { AgentSnapshot, Overview } from "../types.js" */

import { agentLink, badge, emptyState, pageHeading, row, toneOf } from "../components.js";
import { el } from "../dom.js";
import { formatAge, formatCount } from "../format.js";
import { matchesSearch, searchBox, stateTiles, table } from "../lists.js";
import { store } from "../store.js";

/** These have a tile even when no agent is in them. */
const MAIN_LIFECYCLE_STATES = ["unreachable", "busy", "idle", "online", "offline"];
/** Agents can make up states of their own, so the number of tiles needs a limit. */
const MAX_TILES = 14;
const MAX_UNREPORTED_NAMES = 30;
/** An agent in one of these states is not running, so the health that it last reported no longer holds. */
export const GONE_LIFECYCLE_STATES = ["offline", "unreachable", "crashed"];
/** The states of ASP in which a task is over. */
const ENDED_TASK_STATES = ["completed", "failed", "canceled", "rejected", "timed-out"];

/** @param {Overview} overview */
export function agentsView(overview) {
  const { agents } = overview;
  if (agents.length === 0) {
    const advice = "Start a worker, or point an ASP or OpenTelemetry client at this address.";
    return [
      pageHeading("Agents"),
      emptyState("No agent has reported yet", advice, "crewbus work ana --with claude-code"),
      unreportedAgents(overview),
    ];
  }

  const byLifecycle = Map.groupBy(agents, (agent) => agent.lifecycle);
  const states = [...new Set([...MAIN_LIFECYCLE_STATES, ...byLifecycle.keys()])].slice(0, MAX_TILES);
  const selectedState = store.viewState.state;
  const selected = selectedState ? (byLifecycle.get(selectedState) ?? []) : agents;
  const matching = selected.filter((agent) =>
    matchesSearch(agent.agentId, agent.name, healthOf(agent, overview), agent.governance),
  );
  // The gateway's order takes no account of the registry.
  const { unwell = [], others = [] } = Object.groupBy(matching, (agent) =>
    agent.governance !== "normal" || toneOf(healthOf(agent, overview)) === "bad" ? "unwell" : "others",
  );
  const subtitle = `${formatCount(agents.length, "agent")}, sorted by need for attention`;
  return [
    pageHeading("Agents", subtitle, searchBox("Find an agent")),
    stateTiles(states, (state) => byLifecycle.get(state)?.length ?? 0),
    table({
      columns: ["Agent", "Lifecycle", "Health", "Task", "Floor", "Last seen"],
      items: [...unwell, ...others],
      key: (agent) => agent.agentId,
      cells: (agent) => agentCells(agent, overview),
    }),
    unreportedAgents(overview),
  ];
}

/**
 * What keeps a registered agent from working, whatever it reports.
 * @param {string} id
 * @param {Overview} overview
 */
export function registryProblem(id, overview) {
  const registration = overview.registrations.get(id);
  if (registration?.liveness === "disabled" || registration?.liveness === "retired") return registration.liveness;
  return registration?.over_budget ? "over budget" : null;
}

/**
 * An agent is "healthy" only if it says so, is there, and is allowed to work.
 * @param {AgentSnapshot} agent
 * @param {Overview} overview
 */
export function healthOf(agent, overview) {
  const problem = registryProblem(agent.agentId, overview);
  if (problem) return problem;
  if (GONE_LIFECYCLE_STATES.includes(agent.lifecycle)) return agent.lifecycle;
  if (agent.health !== "healthy") return agent.health;
  return overview.registrations.get(agent.agentId)?.liveness === "degraded" ? "degraded" : "healthy";
}

/**
 * How long ago the agent last reported. The snapshot's figure was true when the overview arrived.
 * @param {AgentSnapshot} agent
 * @param {Overview} overview
 */
export function lastSeen(agent, overview) {
  const overviewAgeSeconds = (Date.now() - overview.receivedAt) / 1000;
  return formatAge(agent.lastEventAgeSec + overviewAgeSeconds);
}

/**
 * The badges that go beside an agent's name. A "gap" is a guardrail that is unreachable, crashed or stalled.
 * @param {AgentSnapshot} agent
 * @param {Overview} overview
 */
export function warningBadges(agent, overview) {
  return [
    agent.guardrailGap && badge("gap"),
    agent.governance !== "normal" && badge(agent.governance),
    overview.paused.includes(agent.agentId) && badge("paused"),
  ];
}

/**
 * The names that are registered but have never reported a state.
 * @param {Overview} overview
 */
function unreportedAgents(overview) {
  const reported = new Set(overview.agents.map((agent) => agent.agentId));
  const names = [...overview.registrations.keys()].filter((name) => !reported.has(name) && matchesSearch(name));
  if (names.length === 0) return null;

  const links = names.slice(0, MAX_UNREPORTED_NAMES).map((name) => {
    const problem = registryProblem(name, overview);
    return [agentLink(name), problem && badge(problem)];
  });
  return el("p.muted.row.footnote", {}, "Registered, but never reported:", links, names.length > links.length && "…");
}

/**
 * @param {AgentSnapshot} agent
 * @param {Overview} overview
 */
function agentCells(agent, overview) {
  const tasks = Object.entries(agent.tasks).map(([id, state]) => ({ id, state }));
  const openTasks = tasks.filter((task) => !ENDED_TASK_STATES.includes(task.state));
  const conversations = Object.entries(agent.conversations).map(([id, floor]) => ({ id, state: floor.state }));
  const openConversations = conversations.filter((conversation) => conversation.state !== "left");
  return [
    nameCell(agent, overview),
    badge(agent.lifecycle),
    healthCell(agent, overview),
    firstStateCell(openTasks, agent),
    firstStateCell(openConversations, agent),
    el("span.muted.nowrap", {}, lastSeen(agent, overview)),
  ];
}

/**
 * @param {AgentSnapshot} agent
 * @param {Overview} overview
 */
function nameCell(agent, overview) {
  const detail = agent.activity || (agent.name === agent.agentId ? "" : agent.agentId);
  return [
    row(agentLink(agent.agentId, agent.name), warningBadges(agent, overview)),
    detail && el("small.muted.truncate", {}, detail),
  ];
}

/**
 * The agent's health, and the first peer that reports a different one.
 * @param {AgentSnapshot} agent
 * @param {Overview} overview
 */
function healthCell(agent, overview) {
  const cell = el("div", {}, badge(healthOf(agent, overview)));
  const disagreement = Object.entries(agent.peerReports).find(([, report]) => report.state !== agent.health);
  if (disagreement) {
    const [peer, report] = disagreement;
    cell.append(el("small.muted.truncate", {}, `${peer}: ${report.state}`));
  }
  return cell;
}

/**
 * The first of an agent's tasks or conversations, and how many more it has.
 * @param {{ id: string, state: string }[]} items
 * @param {AgentSnapshot} agent
 */
function firstStateCell(items, agent) {
  const [first, ...others] = items;
  if (!first) return null;
  const notes = [first.id, agent.stale && "(stale)", others.length > 0 && `+${others.length}`];
  return el("div", {}, badge(first.state), el("small.muted.truncate", {}, notes.filter(Boolean).join(" ")));
}
