// The first view, "Needs you": decisions, work that awaits review, and whatever is stuck.

/** @import { AgentSnapshot, Child, EscalationOption, Need, OpenEscalation } from "../types.js" */
/** @import { Overview, TaskState, TaskSummary } from "../types.js" */

import {
  addTaskButton,
  agentButtons,
  CHIEF_ONLY,
  cancelTaskButton,
  decideEscalation,
  reopenTaskButton,
  replyButton,
  verdictButtons,
} from "../actions.js";
import {
  agentLink,
  badge,
  busMessage,
  detailList,
  emptyState,
  pageHeading,
  row,
  section,
  taskLink,
  timeAgo,
} from "../components.js";
import { el } from "../dom.js";
import { formatCount, formatNumber } from "../format.js";
import { eventList, paginate } from "../lists.js";
import { canActAs, store } from "../store.js";

const ITEMS_PER_PAGE = 10;
const MAX_WARNINGS = 5;
const MAX_RECENT_EVENTS = 8;
/** @type {TaskState[]} */
const OPEN_TASK_STATES = ["blocked", "ready", "claimed", "verifying"];
const GONE_LIFECYCLE_STATES = ["offline", "unreachable", "crashed"];

/** @param {Overview} overview */
export function needsYouView(overview) {
  const liveAgents = overview.agents.filter(
    (agent) => agent.monitored && !GONE_LIFECYCLE_STATES.includes(agent.lifecycle),
  );
  const openTaskCount = OPEN_TASK_STATES.reduce((sum, state) => sum + (overview.tasks[state] ?? 0), 0);
  const doneTaskCount = overview.tasks.done ?? 0;
  const totals = [
    `${formatCount(liveAgents.length, "agent")} live`,
    `${formatCount(openTaskCount, "task")} open`,
    `${formatNumber(doneTaskCount)} done`,
  ];
  const header = [pageHeading("Needs you", totals.join(" · "), addTaskButton()), notices(overview)];

  if (overview.needs_you.length > 0) {
    return [
      header,
      decisionsSection(overview.questions),
      needsSection("Questions about tasks", ["question"], overview),
      needsSection("Awaiting review", ["review"], overview),
      needsSection("Stuck agents", ["gap", "agent"], overview),
      needsSection("Stuck tasks", ["stuck"], overview),
      needsSection("Shared data", ["proposal", "policy"], overview),
    ];
  }

  const isNewBus = overview.agents.length === 0 && openTaskCount === 0 && doneTaskCount === 0;
  if (isNewBus) {
    const advice = "There is no crew yet. In your project, attach your agents:";
    return [header, emptyState("Nothing needs you", advice, "crewbus init")];
  }
  return [
    header,
    emptyState("Nothing needs you", "Questions, reviews and stuck agents appear here as they arise."),
    store.events.length > 0 && section("Recent events", eventList(store.events.slice(0, MAX_RECENT_EVENTS))),
  ];
}

/** @param {Overview} overview */
function notices(overview) {
  const isNotChief = store.viewer && !store.viewer.member.roles.includes("chief");
  const warnings = overview.warnings.slice(0, MAX_WARNINGS);
  return [
    isNotChief &&
      el("p.notice", {}, "You are not the Chief, so you see only your own questions and cannot decide them."),
    warnings.map((warning) => el("p.notice.warn", { "data-key": warning }, busMessage(warning))),
  ];
}

/** @param {OpenEscalation[]} escalations */
function decisionsSection(escalations) {
  if (escalations.length === 0) return null;
  const { shown, showMore } = paginate("questions", escalations, ITEMS_PER_PAGE);
  return section("Decisions", shown.map(decisionCard), showMore);
}

/** @param {OpenEscalation} escalation */
function decisionCard({ asked, by, effects }) {
  const { situation, escalation_id: id } = asked;
  const meta = el(
    "p.meta.muted",
    {},
    el("span", {}, `${by} asked `, timeAgo(asked.raised_at)),
    el("span", {}, asked.escalation_type.replaceAll("_", " ")),
    asked.task_id && el("span", {}, "about ", taskLink(asked.task_id)),
    asked.blocks > 0 && el("b", {}, `holds up ${formatCount(asked.blocks, "task")}`),
  );
  const details = detailList({
    Impact: situation.impact,
    Cause: situation.root_cause,
    Tried: situation.what_has_been_tried,
    Recommended: asked.recommendation,
    "Needed by": asked.deadline_for_decision,
  });
  const noteInput = el("input.decision-note", { placeholder: "Add a note, if you like", "aria-label": "Note" });
  const options = asked.options.map((option, index) => optionButton(id, option, effects[index]));
  return el(
    "article.panel.decision",
    { "data-key": id },
    meta,
    el("h3", {}, situation.summary),
    details,
    canActAs(CHIEF_ONLY) && noteInput,
    el("div.options", {}, options),
  );
}

/**
 * @param {string} escalationId
 * @param {EscalationOption} option
 * @param {string | null | undefined} effect
 */
function optionButton(escalationId, option, effect) {
  /** @param {Event} event */
  function onclick(event) {
    // The input is looked up now, because the one on the page is from an earlier drawing than this handler.
    const card = /** @type {Element} */ (event.currentTarget).closest("article");
    const note = card?.querySelector("input")?.value.trim();
    decideEscalation(escalationId, option.label, note || undefined);
  }

  const risk = option.risk_level && `${option.risk_level} risk`;
  const costs = [option.tradeoff, option.estimated_time, risk].filter(Boolean).join(" · ");
  return el(
    "button.option",
    { type: "button", disabled: !canActAs(CHIEF_ONLY), onclick },
    el("b", {}, option.label),
    option.description !== option.label && el("span", {}, option.description),
    costs && el("small.muted", {}, costs),
    effect && el("small.option-effect", {}, `Choosing ${effect}`),
  );
}

/**
 * @param {string} title
 * @param {Need["kind"][]} kinds
 * @param {Overview} overview
 */
function needsSection(title, kinds, overview) {
  const needs = overview.needs_you.filter((need) => kinds.includes(need.kind));
  if (needs.length === 0) return null;

  const { shown, showMore } = paginate(title, needs, ITEMS_PER_PAGE);
  const items = shown.map((need) => needItem(need, overview));
  return section(title, el("ul.item-list.panel", {}, items), showMore);
}

/**
 * @param {Need} need
 * @param {Overview} overview
 */
function needItem(need, overview) {
  const { kind, id } = need;
  if (kind === "question") return taskItem(need, replyButton(id));
  if (kind === "stuck") return taskItem(need, reopenTaskButton(id));
  if (kind === "review") {
    const task = overview.reviews.find((task) => task.id === id);
    if (task) return reviewItem(task);
  }
  if (kind === "agent" || kind === "gap") {
    const agent = overview.agents.find((agent) => agent.agentId === id);
    if (agent) return agentItem(need, agent, overview);
  }

  // The page has no button for this need, so it shows the command that deals with it.
  return listItem({ key: `${kind} ${id}`, title: need.summary, detail: el("code", {}, need.next) });
}

/**
 * @param {Need} need Its summary begins with the task's id, which is made a link.
 * @param {Child} continueButton
 */
function taskItem({ id, summary }, continueButton) {
  return listItem({
    key: id,
    title: [taskLink(id), summary.slice(id.length)],
    buttons: [continueButton, cancelTaskButton(id)],
  });
}

/** @param {TaskSummary} task */
function reviewItem(task) {
  return listItem({
    key: `${task.id} ${task.fence}`,
    title: [taskLink(task.id), ` ${task.title}`],
    detail: [task.holder && ["By ", agentLink(task.holder), ". "], busMessage(task.note ?? "")],
    buttons: verdictButtons(task),
  });
}

/**
 * @param {Need} need
 * @param {AgentSnapshot} agent
 * @param {Overview} overview
 */
function agentItem({ id, summary }, agent, overview) {
  const badges = [
    agent.guardrailGap && badge("gap"),
    badge(agent.lifecycle),
    agent.health !== "healthy" && badge(agent.health),
    agent.governance !== "normal" && badge(agent.governance),
  ];
  return listItem({
    key: id,
    title: row(agentLink(id, agent.name), badges),
    detail: summary,
    buttons: agentButtons(id, agent, overview),
  });
}

/** @param {{ key: string, title: Child, detail?: Child, buttons?: Child }} parts */
function listItem({ key, title, detail, buttons }) {
  const text = el("div", {}, el("p.title", {}, title), el("p.muted", {}, detail));
  return el("li", { "data-key": key }, text, el("div.actions", {}, buttons));
}
