// Everything that the viewer can change on the bus, with one function for each action.
//
// To add an action:
// 1. Write a function here that returns its button. `reopenTaskButton` acts at once, and `cancelTaskButton` asks first.
// 2. Call that function from a view in `views/`.
// 3. If its verb is not in `requests.json` yet, add it and run `scripts/generate_types.py`. The gateway relays only the
//    verbs in that file, which is compiled into it, and `call` takes its request and reply types from them.
// 4. Test it in `tests/interop/test_dashboard.py`.
//
// `subjects.md` says what each verb does. The subject `cmd.delegation.cancel` there is the verb `delegation/cancel` here.

/** @import { AgentSnapshot, Overview, Priority, Role, Task, TaskSummary } from "./types.js" */

import { call, currentRepository } from "./api.js";
import { actionButton, dialogButton, runWithToast, textField } from "./controls.js";
import { el } from "./dom.js";
import { store } from "./store.js";

/** @type {Role[]} */
export const CHIEF_ONLY = [];
/** @type {Role[]} */
const TASK_AUTHORS = ["agent", "judge", "operator", "supervisor"];
/** @type {Priority[]} */
const PRIORITIES = ["low", "normal", "high", "critical"];

// Escalations

/**
 * Chooses an option. The view draws each option as a button of its own.
 * @param {string} id
 * @param {string} label
 * @param {string | undefined} note
 */
export function decideEscalation(id, label, note) {
  return runWithToast(async () => {
    const { problems } = await call("escalation/decide", { id, label, note });
    if (problems) throw new Error(`Decided, but not carried out: ${problems.join("; ")}`);
    return `Decided: ${label}`;
  });
}

// Tasks

/** @param {string} id */
export function reopenTaskButton(id) {
  return actionButton({
    label: "Try again",
    roles: CHIEF_ONLY,
    async run() {
      await call("delegation/reopen", { id });
      return `${id} is reopened`;
    },
  });
}

/** @param {string} id */
export function cancelTaskButton(id) {
  return dialogButton({
    label: "Cancel task",
    roles: CHIEF_ONLY,
    style: "danger",
    title: `Cancel ${id}?`,
    body: () => [textField("Reason", "reason")],
    /** @param {{ reason?: string }} form */
    async run({ reason }) {
      await call("delegation/cancel", { id, reason });
      return `${id} is canceled`;
    },
  });
}

/**
 * Answers the question that a task's agent has asked.
 * @param {string} id
 */
export function replyButton(id) {
  return dialogButton({
    label: "Reply",
    roles: TASK_AUTHORS,
    style: "primary",
    title: `Reply about ${id}`,
    body: () => [textField("Your answer", "answer", { rows: 3, required: true })],
    /** @param {{ answer: string }} form */
    async run({ answer }) {
      await call("delegation/reply", { id, answer });
      return `${id} has your answer`;
    },
  });
}

/**
 * The two verdicts on a submitted task.
 * @param {Task | TaskSummary} task
 */
export function verdictButtons(task) {
  const id = task.id;
  // A submitted task always has a fence. It names the attempt that is shown, so a verdict cannot land on a later one.
  const fence = /** @type {number} */ (task.fence);

  const pass = dialogButton({
    label: "Pass",
    roles: ["judge"],
    style: "primary",
    title: `Pass: ${id}`,
    body: () => [textField("What you saw", "evidence", { rows: 3, required: true })],
    /** @param {{ evidence: string }} form */
    async run({ evidence }) {
      await call("delegation/verify", { id, fence, passed: true, evidence });
      return `${id} is passed`;
    },
  });
  const sendBack = dialogButton({
    label: "Send back",
    roles: ["judge"],
    title: `Send back: ${id}`,
    body: () => [textField("What the next attempt should fix", "evidence", { rows: 3, required: true })],
    /** @param {{ evidence: string }} form */
    async run({ evidence }) {
      await call("delegation/verify", { id, fence, passed: false, evidence });
      return `${id} is sent back`;
    },
  });
  return [pass, sendBack];
}

/**
 * @typedef {object} NewTaskForm
 * @property {string} title
 * @property {string} [repository]
 * @property {string} [criteria]
 * @property {string} [files]
 * @property {string} [after]
 * @property {Priority} priority
 */

export function addTaskButton() {
  return dialogButton({
    label: "Add a task",
    roles: TASK_AUTHORS,
    style: "primary",
    title: "Add a task",
    submitLabel: "Add",
    body: newTaskFields,
    /** @param {NewTaskForm} form */
    async run(form) {
      const repository = form.repository ?? (currentRepository() || undefined);
      const files = splitList(form.files ?? "", /\n/).map((path) => `file:${repository}/${path}`);
      const after = splitList(form.after ?? "", /[\n,]/);
      const { task } = await call("delegation/add", { ...form, files, after, repository });
      return `Added ${task.id}`;
    },
  });
}

function newTaskFields() {
  const priorities = PRIORITIES.map((priority) => el("option", { selected: priority === "normal" }, priority));
  const repositoryChoice = repositoryField();
  return [
    textField("Title", "title", { required: true, maxlength: 500 }),
    repositoryChoice,
    textField("Done when", "criteria", { rows: 2 }),
    (repositoryChoice || currentRepository()) && textField("Files, one path or glob per line", "files", { rows: 2 }),
    el(
      "div.field-pair",
      {},
      textField("After tasks", "after", { placeholder: "t-1, t-2" }),
      el("label", {}, "Priority", el("select", { name: "priority" }, priorities)),
    ),
  ];
}

/** The choice of a repository, if the bus serves several. Only the one that the page was opened from is preselected. */
function repositoryField() {
  const stacks = store.overview?.stacks ?? [];
  const names = new Map(stacks.map((stack) => [stack.repository, stack.repository_name ?? stack.repository]));
  if (names.size <= 1) return null;

  const options = [...names].map(([value, name]) => {
    return el("option", { value, selected: value === currentRepository() }, name);
  });
  const select = el("select", { name: "repository", required: true }, el("option", { value: "" }), options);
  return el("label", {}, "Repository", select);
}

/**
 * @param {string} text
 * @param {RegExp} separator
 */
function splitList(text, separator) {
  const items = text.split(separator).map((item) => item.trim());
  return items.filter(Boolean);
}

// Leases

/** @param {string[]} resources */
export function endLeaseButton(resources) {
  return dialogButton({
    label: "End lease",
    roles: CHIEF_ONLY,
    title: "End this lease?",
    body: () => [el("p.muted", {}, "Its holder may still be writing.")],
    async run() {
      await call("lease/force", { resources });
      return "The lease has ended";
    },
  });
}

// Agents

/**
 * The buttons that suit an agent's present state.
 * @param {string} id
 * @param {AgentSnapshot | undefined} agent It is missing if the agent has never reported.
 * @param {Overview} overview
 */
export function agentButtons(id, agent, overview) {
  const isRegistered = overview.names.includes(id);
  const governance = agent?.governance ?? "normal";

  const buttons = [];
  if (agent && ["unreachable", "crashed"].includes(agent.lifecycle)) {
    buttons.push(dismissAgentButton(agent));
  }
  if (isRegistered) {
    buttons.push(overview.paused.includes(id) ? resumeAgentButton(id) : pauseAgentButton(id));
  }
  if (governance !== "normal") {
    buttons.push(releaseAgentButton(id));
  }
  if (governance !== "quarantined") {
    buttons.push(quarantineAgentButton(id, { isRegistered }));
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
    roles: ["supervisor"],
    async run() {
      await call("status/report", {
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
    roles: ["operator", "supervisor"],
    async run() {
      await call("registry/pause", { name });
      return `${name} is paused`;
    },
  });
}

/** @param {string} name */
function resumeAgentButton(name) {
  return actionButton({
    label: "Resume",
    roles: ["operator", "supervisor"],
    async run() {
      await call("registry/resume", { name });
      return `${name} is resumed`;
    },
  });
}

/**
 * @param {string} id
 * @param {{ isRegistered: boolean }} agent
 */
function quarantineAgentButton(id, { isRegistered }) {
  const effect = isRegistered
    ? "Its tasks and leases are revoked, and it gets no more until you release it."
    : "It is not a registered agent, so the bus cannot enforce this. Its own runtime must.";
  return dialogButton({
    label: "Quarantine",
    roles: ["operator", "guardrail"],
    style: "danger",
    title: `Quarantine ${id}?`,
    body: () => [el("p.muted", {}, effect), textField("Reason", "reason", { maxlength: 256 })],
    /** @param {{ reason?: string }} form */
    async run({ reason }) {
      await call("status/govern", { agent_id: id, to: "quarantined", reason });
      return `${id} is quarantined`;
    },
  });
}

/** @param {string} id */
function releaseAgentButton(id) {
  return actionButton({
    label: "Release",
    roles: ["operator", "guardrail"],
    async run() {
      await call("status/govern", { agent_id: id, to: "normal" });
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
    roles: CHIEF_ONLY,
    title: `Enable ${name}?`,
    body: () => [textField("Reason", "reason", { maxlength: 2000 })],
    /** @param {{ reason?: string }} form */
    async run({ reason }) {
      await call("registry/enable", { name, reason });
      return `${name} is active`;
    },
  });
}
