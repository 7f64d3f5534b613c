// The first view, "Needs you": decisions, work that awaits review, and whatever is stuck.

/** @import { AgentSnapshot, Budget, Child, Mail, Need, OpenEscalation } from "../types.js" */
/** @import { Overview, TaskState, TaskSummary } from "../types.js" */

import { agentButtons } from "../actions/agents.js";
import { budgetButtons } from "../actions/budgets.js";
import { endLeaseButton } from "../actions/leases.js";
import { markReadButton, writeBackButton } from "../actions/mail.js";
import { addTaskButton } from "../actions/task-form.js";
import { cancelTaskButton, reopenTaskButton, replyButton, verdictButtons, wordsToAnswer } from "../actions/tasks.js";
import {
  agentLink,
  badge,
  busMessage,
  emptyState,
  pageHeading,
  resourceName,
  row,
  section,
  targetName,
  taskLink,
  timeAgo,
} from "../components.js";
import { el } from "../dom.js";
import { fetchTask } from "../fetch-task.js";
import { formatCount, formatNumber } from "../format.js";
import { eventList, paginate } from "../lists.js";
import { countNeeds, lastingFileWaits } from "../needs.js";
import { store } from "../store.js";
import { GONE_LIFECYCLE_STATES } from "./agents.js";
import { budgetSubject, formatSpent } from "./budgets.js";
import { decisionCard } from "./decision.js";

const ITEMS_PER_PAGE = 10;
const MAX_WARNINGS = 5;
const MAX_RECENT_EVENTS = 8;
/** @type {TaskState[]} */
const OPEN_TASK_STATES = ["blocked", "ready", "claimed", "verifying"];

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

  if (countNeeds(overview) > 0) {
    return [
      header,
      decisionsSection(overview.questions),
      needsSection("Questions about tasks", ["question"], overview),
      needsSection("Awaiting review", ["review"], overview),
      needsSection("Stuck agents", ["gap", "agent"], overview),
      needsSection("Stuck tasks", ["stuck"], overview),
      needsSection("Shared data", ["proposal", "policy"], overview),
      listSection("Spent budgets", overview.spent_budgets, budgetItem),
      listSection("Tasks that wait for a file", lastingFileWaits(overview), fileWaitItem),
      mailSection(overview.mail),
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

/**
 * @template T
 * @param {string} title
 * @param {T[]} items
 * @param {(item: T) => Child} drawItem
 * @param {Child} footer
 */
function listSection(title, items, drawItem, footer = null) {
  if (items.length === 0) return null;
  const { shown, showMore } = paginate(title, items, ITEMS_PER_PAGE);
  return section(title, el("ul.item-list.panel", {}, shown.map(drawItem)), showMore, footer);
}

/**
 * @param {string} title
 * @param {Need["kind"][]} kinds
 * @param {Overview} overview
 */
function needsSection(title, kinds, overview) {
  const needs = overview.needs_you.filter((need) => kinds.includes(need.kind));
  return listSection(title, needs, (need) => needItem(need, overview));
}

/**
 * @param {Need} need
 * @param {Overview} overview
 */
function needItem(need, overview) {
  const { kind, id } = need;
  if (kind === "question" || kind === "stuck") return taskItem(need);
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
 * The buttons come with the whole task, since they name its latest attempt.
 * @param {Need} need Its summary begins with the task's id, which is made a link.
 */
function taskItem({ kind, id, summary }) {
  const { value: task, error } = fetchTask(id);
  const question = task && kind === "question" && wordsToAnswer(task);
  const target = task?.repository && ` (${targetName({ ...task, repository: task.repository })})`;
  return listItem({
    key: id,
    title: [taskLink(id), question ? [` ${task.title}`, target] : summary.slice(id.length)],
    detail: [question && el("span.from-end", {}, question), error && el("span.error", {}, error)],
    buttons: task && [kind === "question" ? replyButton(task) : reopenTaskButton(task), cancelTaskButton(task)],
  });
}

/** @param {Budget} budget */
function budgetItem(budget) {
  return listItem({
    key: budget.id,
    title: row(budgetSubject(budget), badge("stops work")),
    detail: `${formatSpent(budget)} spent. It renews ${budget.ends_at?.slice(0, "YYYY-MM-DD".length) ?? "never"}.`,
    buttons: budgetButtons(budget),
  });
}

/** @param {ReturnType<typeof lastingFileWaits>[number]} wait */
function fileWaitItem({ task_id, title, resource, lease }) {
  const holder = lease.task_id ? [taskLink(lease.task_id), ", which awaits your verdict"] : agentLink(lease.holder);
  return listItem({
    key: `${task_id} ${lease.fence}`,
    title: [taskLink(task_id), ` ${title}`],
    detail: [resourceName(resource), " is held by ", holder, "."],
    buttons: !lease.task_id && endLeaseButton(lease),
  });
}

/** @param {Mail[]} messages */
function mailSection(messages) {
  const { shown } = paginate("Mail", messages, ITEMS_PER_PAGE);
  const markAll =
    shown.length > 1 && el("p.show-more", {}, markReadButton(`Mark these ${shown.length} as read`, shown));
  return listSection("Mail", messages, mailItem, markAll);
}

/** @param {Mail} message */
function mailItem(message) {
  const { summary, details } = message.payload;
  return listItem({
    key: message.message_id,
    title: summary,
    detail: ["From ", agentLink(message.from_agent), ", ", timeAgo(message.timestamp), details && `\n${details}`],
    buttons: [writeBackButton(message, message.to_agent), markReadButton("Mark as read", [message])],
  });
}

/** @param {TaskSummary} task */
function reviewItem(task) {
  return listItem({
    key: `${task.id} ${task.fence}`,
    title: [taskLink(task.id), ` ${task.title}`, task.target && ` (${targetName(task.target)})`],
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
  const text = el("div", {}, el("p.title", {}, title), el("p.muted.prose", {}, detail));
  return el("li", { "data-key": key }, text, el("div.actions", {}, buttons));
}
