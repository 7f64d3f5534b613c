// The sections of an agent's page that only a registered agent has: its definition, trust, usage and budgets.

/** @import { Confidence, ReplyOf } from "../types.js" */

import { enableAgentButton } from "../actions/agents.js";
import { poll } from "../cache.js";
import { badge, detailList, loadingOrError, muted, panel, row, section, timeAgo } from "../components.js";
import { el } from "../dom.js";
import { table } from "../lists.js";
import { budgetsSection } from "./budgets.js";
import { usageChart } from "./cost.js";

const MAX_DESCRIPTION_CHARS = 300;

/** @param {string} name */
export function registrySections(name) {
  const definition = poll("registry/definition", { name });
  return [
    section("Definition", definition.value ? definitionPanel(definition.value) : loadingOrError(definition)),
    trustSection(name),
    section("Usage", usageChart(name)),
    budgetsSection(name),
  ];
}

/** @param {ReplyOf<"registry/definition">} reply */
function definitionPanel({ agent, definition, definition_path, revision, skills, transition }) {
  const liveness = row(
    badge(agent.liveness),
    transition && [transition.reason, muted(timeAgo(transition.timestamp))],
    agent.liveness === "disabled" && enableAgentButton(definition.agent_id),
  );
  const file = definition_path
    ? row(el("code", {}, definition_path), `revision ${revision}`)
    : "None; the bus has generated its definition.";
  const permissions = Object.entries(definition.permissions ?? {});
  const granted = permissions.filter(([, isGranted]) => isGranted).map(([permission]) => permission);
  const scopes = definition.scope ? [definition.scope] : (definition.targets ?? []);

  const details = detailList({
    Liveness: liveness,
    "Over budget": agent.over_budget,
    Autonomy: agent.autonomy,
    File: file,
    Purpose: definition.title ?? definition.description?.slice(0, MAX_DESCRIPTION_CHARS),
    "Runs on": [definition.runtime, definition.model].filter(Boolean).join(", "),
    Permissions: codeRow(granted) ?? "None",
    Scope: codeRow(scopes),
    Tools: codeRow(definition.tool_set ?? []),
    Skills: codeRow(skills.map((skill) => skill.slug)),
    Schedule: definition.schedule && row(el("code", {}, definition.schedule), `when idle, ${definition.idle_behavior}`),
    "Last decision": agent.last_decision_at && timeAgo(agent.last_decision_at),
  });
  return panel(details);
}

/** @param {string[]} words */
function codeRow(words) {
  if (words.length === 0) return null;
  return row(words.map((word) => el("code", {}, word)));
}

/**
 * How often each kind of the agent's decisions was accepted, and so how far its observations are trusted.
 * @param {string} name
 */
function trustSection(name) {
  const trust = poll("memory/trust", { agent_id: name });
  const kinds = Object.entries(trust.value?.kinds ?? {});
  if (kinds.length === 0) return null;

  const kindsTable = table({
    columns: ["Kind of decision", "Accepted", "Trust in its observations"],
    items: kinds,
    key: ([kind]) => kind,
    cells: ([kind, confidence]) => [kind, acceptanceRate(confidence), badge(confidence.standing)],
  });
  return section("Trust", kindsTable);
}

/** @param {Confidence} confidence */
function acceptanceRate({ confidence, samples }) {
  if (confidence == null) return "no marks yet";
  return `${Math.round(100 * confidence)}% of ${samples}`;
}
