// What the ledger records of one task: its fields, its submission, its tests, its decisions and its attempts.

/** @import { Attempt, FixEvidence, Submission, Task, TaskRow, TestEvidence } from "../types.js" */

import {
  agentLink,
  badge,
  busMessage,
  commentList,
  detailList,
  muted,
  panel,
  pathOf,
  row,
  section,
  targetName,
  taskLink,
  textBlock,
  timeAgo,
} from "../components.js";
import { el } from "../dom.js";
import { fetchTask } from "../fetch-task.js";
import { formatTime } from "../format.js";
import { taskCostSection } from "./task-costs.js";

const MAX_TASK_LINKS = 50;
const SHORT_COMMIT_CHARS = 8;
const WITHOUT_CHANGE = {
  fails: "fails without the change",
  passes: "passes without the change too",
  unknown: "is not known to fail without the change",
  untried: "has not been run without the change",
};
const SHIPPING_STATES = {
  unshipped: "not shipped",
  handed_over: "handed over",
  shipped: "shipped",
  rework: "awaits rework",
  taken_out: "reverted",
};
const NOTE_VERBS = { message: "wrote", approval: "approved it", stop: "stopped it", cancel: "canceled it" };

/**
 * A change that has shipped is reverted only once the task that undoes it has shipped too.
 * @param {TaskRow} task
 */
function revertState({ id, reverted_by }) {
  if (!reverted_by) return null;
  return reverted_by === id || fetchTask(reverted_by).value?.shipping === "shipped" ? "reverted" : "being reverted";
}

/**
 * A task's state, and where its change is. A change that has been undone is not called done.
 * @param {TaskRow} task
 */
export function stateBadges(task) {
  const { state, shipping } = task;
  const reverting = revertState(task);
  if (reverting) return badge(reverting);
  return [badge(state), state === "done" && shipping && badge(SHIPPING_STATES[shipping])];
}

/** @param {Task} task */
export function detailSections(task) {
  return [
    section("The task", panel(taskDetails(task))),
    task.submission && section("Submitted", panel(submissionDetails(task.submission))),
    task.tests && testsSection(task.tests),
    notesSection(task),
    decisionsSection(task),
    taskCostSection(task),
    attemptsSection(task),
  ];
}

/** @param {Task} task */
function taskDetails(task) {
  const chain = task.chain.map((name, index) => [index > 0 && muted("→"), agentLink(name)]);
  const check = task.check_command ?? task.check;
  const questions = task.inquiries?.map((inquiry) => [
    textBlock(`${inquiry.asked_by}: ${inquiry.question}`),
    inquiry.answer && textBlock(`${inquiry.answered_by}: ${inquiry.answer}`),
  ]);
  return detailList({
    Repository: task.repository && targetName({ ...task, repository: task.repository }),
    "Undone by": task.reverted_by && task.reverted_by !== task.id && taskLink(task.reverted_by),
    "Delegation chain": row(chain),
    "Comes from": task.origin && row(taskLink(task.origin.task_id), task.origin.title),
    Holder: task.holder && row(agentLink(task.holder), task.progress),
    "Done when": task.criteria,
    Check: check && el("code", {}, check),
    Tests: task.changes_tests && "It may change existing ones",
    Files: task.files.length > 0 && row(task.files.map((file) => el("code", {}, pathOf(file)))),
    After: taskLinks(task.after),
    "Part of": taskLinks(task.parents),
    Due: task.due && formatTime(task.due),
    Context: textBlock(task.context),
    Questions: questions,
    Summary: !task.submission && task.summary !== task.result && textBlock(task.summary),
    Result: textBlock(task.result),
  });
}

/** @param {Submission} submission */
function submissionDetails(submission) {
  const [reason, ...details] = submission.needs_review?.split("\n") ?? [];
  return detailList({
    Commit: submission.commit ? shortCommit(submission.commit) : "None",
    Summary: textBlock(submission.summary),
    "Needs review": reason && [busMessage(reason), textBlock(details.join("\n"))],
    ...evidenceDetails(submission.evidence),
  });
}

/** @param {TestEvidence} tests */
function testsSection(tests) {
  const hasRun = typeof tests.ran === "number";
  if (!hasRun && tests.new_count === 0 && tests.changed_files.length === 0) return null;
  const newTests = tests.new.map((test) => row(test.name, muted(WITHOUT_CHANGE[test.without_change ?? "untried"])));
  const unlisted = tests.new_count - tests.new.length;
  const oldTests = tests.old_tests_pass ? "their old versions pass too" : "as you allowed";
  const details = detailList({
    Ran: hasRun && String(tests.ran),
    New: newTests.length > 0 && [newTests, unlisted > 0 && muted(`and ${unlisted} more`)],
    Changed: tests.changed_files.length > 0 && row(tests.changed_files.join(", "), muted(oldTests)),
    "Fewer assertions": tests.weakened?.join(", "),
  });
  return section("Tests", panel(details));
}

/**
 * What the task's check printed before a fix and after it.
 * @param {FixEvidence | null | undefined} evidence
 */
function evidenceDetails(evidence) {
  return { Before: textBlock(evidence?.before), After: textBlock(evidence?.after) };
}

/**
 * What people have told the task, and why they have approved, stopped or returned it.
 * @param {Task} task
 */
function notesSection({ notes = [], reworks = [] }) {
  const entries = [
    ...notes.map(({ kind, by, text, at }) => ({ at, what: `${by} ${NOTE_VERBS[kind]}`, text, comments: [] })),
    ...reworks.map(({ note, comments, at }) => ({ at, what: "Sent back for a rework", text: note, comments })),
  ];
  if (entries.length === 0) return null;
  entries.sort((first, second) => Date.parse(second.at) - Date.parse(first.at));
  const items = entries.map(({ at, what, text, comments }) => {
    const content = [el("p.muted", {}, `${what} `, timeAgo(at)), el("p.prose", {}, text), commentList(comments)];
    return el("li", {}, el("div", {}, content));
  });
  return section("Notes", el("ul.item-list.panel", {}, items));
}

/** @param {Task} task */
function decisionsSection(task) {
  if (task.decisions.length === 0) return null;
  const items = task.decisions.map(({ question, label, note }) => {
    const answer = el("p.muted", {}, "Chosen: ", el("b", {}, label), note && `. ${note}`);
    return el("li", {}, el("div", {}, el("p", {}, question), answer));
  });
  return section("Decisions", el("ul.item-list.panel", {}, items));
}

/** @param {Task} task */
function attemptsSection(task) {
  if (task.history.length === 0) {
    return section("Attempts", el("p.muted", {}, task.holder ? "The first attempt is under way." : "None yet."));
  }
  return section(
    "Attempts",
    task.history.toReversed().map((attempt) => attemptCard(attempt, task)),
  );
}

/**
 * @param {Attempt} attempt
 * @param {Task} task
 */
function attemptCard(attempt, task) {
  const isReworked = task.reworks?.some((rework) => rework.fence === attempt.fence);
  const undoing = (isReworked && "sent back") || revertState(task);
  const summary = el(
    "p.row",
    {},
    attempt.outcome === "passed" && undoing ? [badge(undoing), muted("after it had passed")] : badge(attempt.outcome),
    agentLink(attempt.agent),
    attempt.commit && shortCommit(attempt.commit),
    attempt.verified_by && muted(`verdict by ${attempt.verified_by}`),
    muted(timeAgo(attempt.ended_at)),
  );
  return el(
    "article.panel.padded",
    { "data-key": attempt.ended_at },
    summary,
    attempt.profile && profileLine(attempt.profile),
    textBlock(attempt.output),
    attempt.evidence && detailList(evidenceDetails(attempt.evidence)),
  );
}

/**
 * The model, the role and the prompts that an attempt was given.
 * @param {NonNullable<Attempt["profile"]>} profile
 */
function profileLine({ model, role, prompt_versions }) {
  const prompts = (prompt_versions ?? []).map(({ prompt_id, version }) => `prompt ${prompt_id}@${version}`);
  const parts = [model && `model ${model}`, role && `role ${role}`, ...prompts].filter(Boolean);
  return parts.length > 0 && el("p.muted", {}, parts.join(" · "));
}

/** @param {string[]} ids */
function taskLinks(ids) {
  return ids.length > 0 && row(ids.slice(0, MAX_TASK_LINKS).map(taskLink));
}

/** @param {string} commit */
function shortCommit(commit) {
  return el("code", {}, commit.slice(0, SHORT_COMMIT_CHARS));
}
