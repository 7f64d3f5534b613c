// Pausing, quarantining and restoring agents.

/** @import { AgentSnapshot, Overview } from "../types.js" */

import { actionButton, CHIEF_ONLY, dialogButton, textField } from "../controls.js";
import { el } from "../dom.js";

/**
 * The buttons that suit an agent's present state.
 * @param {string} id
 * @param {AgentSnapshot | undefined} agent It is missing if the agent has never reported.
 * @param {Overview} overview
 */
export function agentButtons(id, agent, overview) {
  const isRegistered = overview.registrations.has(id);
  const governance = agent?.governance ?? "normal";

  const buttons = [];
  if (agent && ["unreachable", "crashed"].includes(agent.lifecycle)) {
    buttons.push(dismissAgentButton(agent));
  }
  if (isRegistered) {
    buttons.push(overview.paused.includes(id) ? resumeAgentButton(id) : pauseAgentButton(id));
  }
  if (agent && governance !== "normal") {
    buttons.push(releaseAgentButton(agent));
  }
  if (governance !== "quarantined") {
    buttons.push(quarantineAgentButton(id, overview));
  }
  return buttons;
}

/**
 * Reports, as a supervisor would, that an agent which has gone silent is offline. It then no longer needs attention.
 * @param {AgentSnapshot} agent
 */
function dismissAgentButton(agent) {
  return actionButton({
    label: "Dismiss",
    target: `${agent.agentId} ${agent.lifecycle}`,
    roles: ["supervisor"],
    async run(send) {
      await send("status/report", {
        aspVersion: "0.1",
        type: "state_change",
        agentId: agent.agentId,
        eventId: crypto.randomUUID(),
        seq: Date.now(),
        ts: new Date().toISOString(),
        source: "supervisor",
        dimension: "lifecycle",
        from: agent.lifecycle,
        to: "offline",
        reason: "dismissed",
      });
      return `${agent.agentId} is offline`;
    },
  });
}

/** @param {string} name */
function pauseAgentButton(name) {
  return actionButton({
    label: "Pause",
    target: name,
    roles: ["operator", "supervisor"],
    async run(send) {
      await send("registry/pause", { name });
      return `${name} is paused, and takes no new work`;
    },
  });
}

/** @param {string} name */
function resumeAgentButton(name) {
  return actionButton({
    label: "Resume",
    target: name,
    roles: ["operator", "supervisor"],
    async run(send) {
      await send("registry/resume", { name });
      return `${name} is resumed`;
    },
  });
}

/**
 * @param {string} id
 * @param {Overview} overview
 */
function quarantineAgentButton(id, overview) {
  const isRegistered = overview.registrations.has(id);
  const taskIds = overview.claimed.filter((task) => task.holder === id).map((task) => task.id);
  const tasks = taskIds.length > 0 ? `Its tasks (${taskIds.join(", ")})` : "Its tasks";
  const effect = isRegistered
    ? `${tasks} and leases are revoked, and it gets no more until you release it.`
    : "It is not a registered agent, so the bus cannot enforce this. Its own runtime must.";
  return dialogButton({
    label: "Quarantine",
    target: id,
    roles: ["operator", "guardrail"],
    style: "danger",
    title: `Quarantine ${id}?`,
    body: () => [el("p.muted", {}, effect), textField("Reason", "reason", { maxlength: 256 })],
    async run(send, /** @type {{ reason?: string }} */ { reason }) {
      await send("status/govern", { agent_id: id, to: "quarantined", reason });
      return isRegistered ? `${id} is quarantined` : `${id} is marked as quarantined, for its own runtime to enforce`;
    },
  });
}

/** @param {AgentSnapshot} agent */
function releaseAgentButton({ agentId: id, governanceHistory }) {
  return actionButton({
    label: "Release",
    target: `${id} ${governanceHistory.at(-1)?.ts}`,
    roles: ["operator", "guardrail"],
    async run(send) {
      await send("status/govern", { agent_id: id, to: "normal" });
      return `${id} is released`;
    },
  });
}

/**
 * Makes a disabled agent active again.
 * @param {string} name
 */
export function enableAgentButton(name) {
  return dialogButton({
    label: "Enable",
    target: name,
    roles: CHIEF_ONLY,
    title: `Enable ${name}?`,
    body: () => [textField("Reason", "reason", { maxlength: 2000 })],
    async run(send, /** @type {{ reason?: string }} */ { reason }) {
      await send("registry/enable", { name, reason });
      return `${name} is active`;
    },
  });
}
