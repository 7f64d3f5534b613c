// What the registry knows of an agent: its definition, its liveness, its record and its cost.

import { enableButton } from "../actions.js";
import { h } from "../dom.js";
import { ago, badge, facts, section, spaced, table, waiting } from "../parts.js";
import { budgets, costChart, polled } from "./cost.js";

/** @param {Defined} defined @returns {[string, Child][]} */
function terms({ agent, definition, definition_path, revision, skills, transition }) {
  const granted = Object.entries(definition.permissions).filter(([, isGranted]) => isGranted);
  const codes = (/** @type {string[]} */ words) => words.length > 0 && spaced(words.map((word) => h("code", {}, word)));
  return [
    [
      "Liveness",
      spaced([
        badge(agent.liveness),
        transition && [transition.reason, h("span.muted", {}, ago(transition.timestamp))],
        agent.liveness === "disabled" && enableButton(definition.agent_id),
      ]),
    ],
    ["Stopped", agent.over_budget],
    ["Autonomy", agent.autonomy],
    [
      "File",
      definition_path
        ? spaced([h("code", {}, definition_path), `revision ${revision}`])
        : "None; the bus has generated its definition.",
    ],
    ["For", definition.title ?? definition.description?.slice(0, 300)],
    ["Runs on", [definition.runtime, definition.model].filter(Boolean).join(", ")],
    ["Permissions", codes(granted.map(([name]) => name)) || "None"],
    ["Scope", codes(definition.scope ? [definition.scope] : (definition.targets ?? []))],
    ["Tools", codes(definition.tool_set)],
    ["Skills", codes(skills.map((skill) => skill.slug))],
    [
      "Schedule",
      definition.schedule && spaced([h("code", {}, definition.schedule), `when idle, ${definition.idle_behavior}`]),
    ],
    ["Last decision", agent.last_decision_at && ago(agent.last_decision_at)],
  ];
}

/** @param {string} name */
export function registered(name) {
  const defined = /** @type {{ value?: Defined, problem?: string }} */ (polled("registry/definition", { name }));
  const trust = /** @type {{ value?: { kinds: Record<string, Confidence> } }} */ (
    polled("memory/trust", { agent_id: name })
  );
  const kinds = Object.entries(trust.value?.kinds ?? {});
  const cells = (/** @type {[string, Confidence]} */ [kind, { confidence, samples, standing }]) => [
    kind,
    confidence === null ? "no marks yet" : `${Math.round(100 * confidence)}% of ${samples}`,
    badge(standing),
  ];
  return [
    section("Definition", defined.value ? h("div.panel.padded", {}, facts(terms(defined.value))) : waiting(defined)),
    kinds.length > 0 &&
      section(
        "Trust",
        table(["Kind of decision", "Accepted", "Its observations are"], kinds, ([kind]) => kind, cells),
      ),
    section("Usage in the last 30 days", costChart(name)),
    budgets(name),
  ];
}
