// The agents: a count for each lifecycle state, and a table that begins with those that most need attention.

/** @import { AgentSnapshot, Overview } from "../types.js" */

import { agentLink, badge, emptyState, pageHeading, row } from "../components.js";
import { el } from "../dom.js";
import { formatAge, formatCount } from "../format.js";
import { matchesSearch, searchBox, stateTiles, table } from "../lists.js";
import { store } from "../store.js";

/** These have a tile even when no agent is in them. */
const MAIN_LIFECYCLE_STATES = ["unreachable", "busy", "idle", "online", "offline"];
/** Agents can make up states of their own, so the number of tiles needs a limit. */
const MAX_TILES = 14;
const MAX_UNREPORTED_NAMES = 30;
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
  const subtitle = `${formatCount(agents.length, "agent")}, sorted by need for attention`;
  return [
    pageHeading("Agents", subtitle, searchBox("Find an agent")),
    stateTiles(states, (state) => byLifecycle.get(state)?.length ?? 0),
    table({
      columns: ["Agent", "Lifecycle", "Health", "Task", "Floor", "Last seen"],
      items: selected.filter((agent) => matchesSearch(agent.agentId, agent.name, agent.health, agent.governance)),
      key: (agent) => agent.agentId,
      cells: (agent) => agentCells(agent, overview),
    }),
    unreportedAgents(overview),
  ];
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
  const names = overview.names.filter((name) => !reported.has(name) && matchesSearch(name));
  if (names.length === 0) return null;

  const links = names.slice(0, MAX_UNREPORTED_NAMES).map((name) => agentLink(name));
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
    healthCell(agent),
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
 */
function healthCell(agent) {
  const cell = el("div", {}, badge(agent.health));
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
