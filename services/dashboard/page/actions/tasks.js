// Steering a task, answering its agent, and giving a verdict on its submission.
//
// Each request names the latest attempt that the viewer has seen, so it cannot land on a later one.

/** @import { Role, Task, TaskSummary } from "../types.js" */

import { call } from "../api.js";
import { textBlock } from "../components.js";
import { actionButton, CHIEF_ONLY, dialogButton, textField } from "../controls.js";
import { el } from "../dom.js";
import { formatCount } from "../format.js";

/** @type {Role[]} */
export const TASK_AUTHORS = ["agent", "judge", "operator", "supervisor"];

/** @param {Task} task */
export function latestFence(task) {
  return task.fence ?? task.history.at(-1)?.fence ?? 0;
}

/** @param {Task} task */
export function versionOf(task) {
  return `${task.id} ${latestFence(task)}`;
}

/**
 * What its agent has asked, or has said of a submission that is held.
 * @param {Task} task
 */
export function wordsToAnswer(task) {
  const inquiry = task.inquiries?.at(-1);
  if (inquiry && inquiry.answer == null && task.state === "blocked") return inquiry.question;
  return task.submission?.needs_review ? task.submission.summary : null;
}

/** @param {Task} task */
function titleLine(task) {
  return el("p", {}, el("b", {}, task.title));
}

/** @param {Task} task */
function attemptUnderWay(task) {
  return task.holder ? `${task.holder}'s attempt` : null;
}

/** @param {Task} task */
export function reopenTaskButton(task) {
  return actionButton({
    label: task.deferred ? "Resume" : "Try again",
    target: versionOf(task),
    roles: CHIEF_ONLY,
    async run(send) {
      const reply = await send("delegation/reopen", { id: task.id, fence: latestFence(task) });
      return `${task.id} is reopened, and is ${reply.task.state}`;
    },
  });
}

/** @param {Task} task */
export function cancelTaskButton(task) {
  const { id } = task;
  return dialogButton({
    label: "Cancel task",
    target: versionOf(task),
    roles: CHIEF_ONLY,
    style: "danger",
    title: `Cancel ${id}?`,
    async body() {
      const { counts } = await call("delegation/impact", { groups: [[id]] });
      const waitingCount = (counts[0] ?? 1) - 1;
      const effects = [
        "It cannot be reopened.",
        task.holder && `That ends ${attemptUnderWay(task)}.`,
        waitingCount > 0 && `It holds up ${formatCount(waitingCount, "other task")}, which you will be asked about.`,
      ];
      return [titleLine(task), el("p.muted", {}, effects.filter(Boolean).join(" ")), textField("Reason", "reason")];
    },
    async run(send, /** @type {{ reason?: string }} */ { reason }) {
      await send("delegation/cancel", { id, reason, fence: latestFence(task) });
      return `${id} is canceled`;
    },
  });
}

/** @param {Task} task */
export function replyButton(task) {
  const { id } = task;
  return dialogButton({
    label: "Reply",
    target: versionOf(task),
    roles: TASK_AUTHORS,
    style: "primary",
    title: `Reply about ${id}`,
    body: () => [
      textBlock(wordsToAnswer(task)),
      textField("Your answer", "answer", { rows: 3, required: true, autofocus: true }),
    ],
    async run(send, /** @type {{ answer: string }} */ { answer }) {
      await send("delegation/reply", { id, answer, fence: latestFence(task) });
      return `${id} has your answer, for its next attempt`;
    },
  });
}

/** @param {Task} task */
export function messageButton(task) {
  const { id, holder } = task;
  return dialogButton({
    label: "Send a message",
    target: versionOf(task),
    roles: CHIEF_ONLY,
    style: "primary",
    shortcut: "m",
    title: `Write to the agent that works on ${id}`,
    submitLabel: "Send",
    body: () => [
      textField("Your message", "text", { rows: 3, required: true }),
      el(
        "p.muted",
        {},
        "A harness reads it after its next tool call. An agent that ends without reading it runs again.",
      ),
    ],
    async run(send, /** @type {{ text: string }} */ { text }) {
      await send("delegation/tell", { id, text, fence: latestFence(task) });
      return `Your message is on its way to ${holder}`;
    },
  });
}

/** @param {Task} task */
export function retryButton(task) {
  const { id } = task;
  const ending = task.holder
    ? `That ends ${attemptUnderWay(task)}, and sets aside what it has not committed. To keep that, send a message instead. `
    : "";
  return dialogButton({
    label: "Retry with a note",
    target: versionOf(task),
    roles: CHIEF_ONLY,
    title: `Start ${id} again?`,
    submitLabel: "Retry",
    body: () => [
      titleLine(task),
      el("p.muted", {}, `${ending}It gets a fresh set of attempts.`),
      textField("What it should know", "note", { rows: 3, required: true }),
    ],
    async run(send, /** @type {{ note: string }} */ { note }) {
      const question = `Should ${id} be tried again?`;
      const description = "Try again, with this note";
      const answer = { escalation_id: crypto.randomUUID(), question, label: "retry", description, note };
      await send("delegation/reopen", { id, answer, restart: true, fence: latestFence(task) });
      return `${id} will start again, with your note`;
    },
  });
}

/** @param {Task} task */
export function stopButton(task) {
  const { id } = task;
  return dialogButton({
    label: "Stop",
    target: versionOf(task),
    roles: CHIEF_ONLY,
    title: `Stop ${id}?`,
    body: () => [
      titleLine(task),
      el("p.muted", {}, `That ends ${attemptUnderWay(task)} and keeps its work. It waits until you resume it.`),
      textField("Reason", "reason"),
    ],
    async run(send, /** @type {{ reason?: string }} */ { reason }) {
      await send("delegation/stop", { id, reason, fence: latestFence(task) });
      return `${id} is set aside, and its worker is told to stop`;
    },
  });
}

/**
 * The two verdicts on a submitted task.
 * @param {Task | TaskSummary} task
 */
export function verdictButtons(task) {
  const { id, title } = task;
  // A submitted task always has a fence.
  const fence = /** @type {number} */ (task.fence);
  const target = `${id} ${fence}`;
  const subject = () => el("p", {}, el("b", {}, title), `, as ${task.holder} has submitted it`);

  const pass = dialogButton({
    label: "Pass",
    target,
    roles: ["judge"],
    style: "primary",
    title: `Pass: ${id}`,
    body: () => [subject(), textField("What you saw", "evidence", { rows: 3, required: true })],
    async run(send, /** @type {{ evidence: string }} */ { evidence }) {
      const reply = await send("delegation/verify", { id, fence, passed: true, evidence });
      return reply.task.state === "done" ? `${id} is done` : `${id} is approved, and still has to pass the judge`;
    },
  });
  const sendBack = dialogButton({
    label: "Send back",
    target,
    roles: ["judge"],
    title: `Send back: ${id}`,
    body: () => [subject(), textField("What the next attempt should fix", "evidence", { rows: 3, required: true })],
    async run(send, /** @type {{ evidence: string }} */ { evidence }) {
      const reply = await send("delegation/verify", { id, fence, passed: false, evidence });
      return reply.task.state === "failed" ? `${id} has failed, since that was its last attempt` : `${id} is sent back`;
    },
  });
  return [pass, sendBack];
}
