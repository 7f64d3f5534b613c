// The agents: a count for each lifecycle, and a table with those who most need attention first.

import { h } from "../dom.js";
import { age, agentLink, badge, count, empty, heading, isSought, search, spaced, table, tiles } from "../parts.js";
import { store } from "../store.js";

const ALWAYS_COUNTED = ["unreachable", "busy", "idle", "online", "offline"];
const ENDED = ["completed", "failed", "canceled", "rejected", "timed-out"];

/** @param {Snapshot} agent @param {Overview} overview */
export const heard = (agent, overview) => age(agent.lastEventAgeSec + (Date.now() - overview.at) / 1000);

/** @param {Snapshot} agent @param {Overview} overview */
export const standing = (agent, overview) => [
  agent.guardrailGap && badge("gap"),
  agent.governance !== "normal" && badge(agent.governance),
  overview.paused.includes(agent.agentId) && badge("paused"),
];

/** The first of some states, and how many more there are. @param {[string, string][]} entries */
function firstOf([first, ...rest], isStale = false) {
  if (!first) return "";
  const remarks = [first[0], isStale && "(stale)", rest.length > 0 && `+${rest.length}`].filter(Boolean).join(" ");
  return h("div", {}, badge(first[1]), h("small.muted.clip", {}, remarks));
}

/** @param {Snapshot} agent @param {Overview} overview */
function cells(agent, overview) {
  const doubts = Object.entries(agent.peerReports).filter(([, report]) => report.state !== agent.health);
  const floors = Object.entries(agent.conversations).filter(([, floor]) => floor.state !== "left");
  const detail = agent.activity || (agent.name !== agent.agentId && agent.agentId);
  return [
    [
      spaced([agentLink(agent.agentId, agent.name), standing(agent, overview)]),
      detail && h("small.muted.clip", {}, detail),
    ],
    badge(agent.lifecycle),
    h(
      "div",
      {},
      badge(agent.health),
      doubts.slice(0, 1).map(([peer, report]) => h("small.muted.clip", {}, `${peer}: ${report.state}`)),
    ),
    firstOf(
      Object.entries(agent.tasks).filter(([, state]) => !ENDED.includes(state)),
      agent.stale,
    ),
    firstOf(
      floors.map(([id, floor]) => [id, floor.state]),
      agent.stale,
    ),
    h("span.muted.whole", {}, heard(agent, overview)),
  ];
}

/** @param {Overview} overview */
export function agentsView(overview) {
  const { agents, names } = overview;
  const reporting = new Set(agents.map((agent) => agent.agentId));
  const silent = names.filter((name) => !reporting.has(name) && isSought(name));
  const others =
    silent.length > 0 &&
    h(
      "p.muted.spaced.after",
      {},
      "Have never reported:",
      silent.slice(0, 30).map((name) => agentLink(name)),
      silent.length > 30 && "…",
    );
  if (!agents.length) {
    return [
      heading("Agents", ""),
      empty(
        "No agent has reported yet",
        "Start a worker, or point an ASP or OpenTelemetry client at this address.",
        "crewbus work ana --with claude-code",
      ),
      others,
    ];
  }
  const groups = Map.groupBy(agents, (agent) => agent.lifecycle);
  const states = [...new Set([...ALWAYS_COUNTED, ...groups.keys()])].slice(0, 14);
  const wanted = (store.choices.state ? (groups.get(store.choices.state) ?? []) : agents).filter((agent) =>
    isSought(agent.agentId, agent.name, agent.health, agent.governance),
  );
  return [
    heading("Agents", `${count(agents.length, "agent")}, sorted by need for attention`, search("Find an agent")),
    tiles(
      "state",
      states.map((state) => [state, groups.get(state)?.length ?? 0]),
    ),
    table(
      ["Agent", "Lifecycle", "Health", "Task", "Floor", "Heard"],
      wanted,
      (agent) => agent.agentId,
      (agent) => cells(agent, overview),
    ),
    others,
  ];
}
