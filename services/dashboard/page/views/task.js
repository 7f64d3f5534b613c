// One task: why it waits, where it came from, and each attempt with its evidence.

/** @import { Attempt, FixEvidence, Overview, Submission, Task, TestEvidence } from "../types.js" */

import { cancelTaskButton, reopenTaskButton, replyButton, verdictButtons } from "../actions.js";
import { call } from "../api.js";
import { fetchCached } from "../cache.js";
import {
  agentLink,
  badge,
  busMessage,
  detailList,
  loadingOrError,
  muted,
  pageHeading,
  panel,
  resourceName,
  row,
  section,
  taskLink,
  timeAgo,
} from "../components.js";
import { el } from "../dom.js";
import { formatTime } from "../format.js";
import { store } from "../store.js";

const MAX_REASONS = 20;
const MAX_TASK_LINKS = 50;
const SHORT_COMMIT_CHARS = 8;
const WITHOUT_CHANGE = {
  fails: "fails without the change",
  passes: "passes without the change too",
  unknown: "is not known to fail without the change",
  untried: "has not been run without the change",
};

/**
 * @param {Overview} _overview
 * @param {string} id
 */
export function taskView(_overview, id) {
  // Any event may change why a task waits, such as the end of a lease.
  const version = store.versions.tasks + store.versions.events;
  const fetched = fetchCached("task", version, () => fetchTask(id));
  if (!fetched.value) return [pageHeading(id), loadingOrError(fetched)];

  const { task, reasons } = fetched.value;
  return [
    taskHeading(id, task),
    !isFinished(task) && reasonsSection(task, reasons),
    section("The task", panel(taskDetails(task))),
    task.submission && section("Submitted", panel(submissionDetails(id, task.submission))),
    task.tests && testsSection(task.tests),
    decisionsSection(task),
    attemptsSection(task),
  ];
}

/** @param {string} id */
async function fetchTask(id) {
  const [shown, why] = await Promise.all([call("delegation/show", { id }), call("delegation/why", { id })]);
  return { task: shown.task, reasons: why.reasons };
}

/** @param {Task} task */
function isFinished(task) {
  return task.state === "done" || task.state === "canceled";
}

/**
 * @param {string} id
 * @param {Task} task
 */
function taskHeading(id, task) {
  const subtitle = row(
    badge(task.state),
    el("span", {}, id),
    el("span", {}, `${task.priority} priority`),
    el("span", {}, "added ", timeAgo(task.created_at)),
  );
  const hasOpenQuestion = task.inquiries?.at(-1)?.answer === null;
  const isHeldWithWords = Boolean(task.submission?.needs_review && task.submission.summary);
  const buttons = [
    task.state === "verifying" && verdictButtons(task),
    (task.state === "failed" || task.state === "abandoned") && reopenTaskButton(id),
    ((task.state === "blocked" && hasOpenQuestion) || isHeldWithWords) && replyButton(id),
    !isFinished(task) && cancelTaskButton(id),
  ];
  return pageHeading(task.title, subtitle, buttons);
}

/**
 * @param {Task} task
 * @param {string[]} reasons
 */
function reasonsSection(task, reasons) {
  if (reasons.length === 0) return null;
  const items = reasons.slice(0, MAX_REASONS).map((reason) => el("li", {}, el("p", {}, busMessage(reason))));
  return section(task.state === "claimed" ? "Status" : "Why it waits", el("ul.item-list.panel", {}, items));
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
    "Delegation chain": row(chain),
    "Comes from": task.origin && row(taskLink(task.origin.task_id), task.origin.title),
    Holder: task.holder && row(agentLink(task.holder), task.progress),
    "Done when": task.criteria,
    Check: check && el("code", {}, check),
    Tests: task.changes_tests && "It may change existing ones",
    Files: task.files.length > 0 && row(task.files.map(resourceName)),
    After: taskLinks(task.after),
    "Part of": taskLinks(task.parents),
    Due: task.due && formatTime(task.due),
    Context: textBlock(task.context),
    Questions: questions,
    Summary: !task.submission && task.summary !== task.result && textBlock(task.summary),
    Result: textBlock(task.result),
  });
}

/**
 * @param {string} id
 * @param {Submission} submission
 */
function submissionDetails(id, submission) {
  const commit = submission.commit
    ? row(shortCommit(submission.commit), muted("read it with"), el("code", {}, `crewbus task diff ${id}`))
    : "None";
  const [reason, ...details] = submission.needs_review?.split("\n") ?? [];
  return detailList({
    Commit: commit,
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
  return section("Attempts", task.history.toReversed().map(attemptCard));
}

/** @param {Attempt} attempt */
function attemptCard(attempt) {
  const summary = el(
    "p.row",
    {},
    badge(attempt.outcome),
    agentLink(attempt.agent),
    attempt.commit && shortCommit(attempt.commit),
    attempt.verified_by && muted(`verdict by ${attempt.verified_by}`),
    muted(timeAgo(attempt.ended_at)),
  );
  return el(
    "article.panel.padded",
    { "data-key": attempt.ended_at },
    summary,
    textBlock(attempt.output),
    attempt.evidence && detailList(evidenceDetails(attempt.evidence)),
  );
}

/** @param {string[]} ids */
function taskLinks(ids) {
  return ids.length > 0 && row(ids.slice(0, MAX_TASK_LINKS).map(taskLink));
}

/**
 * A long block scrolls, and `tabindex` lets the keyboard scroll it.
 * @param {string | null | undefined} text
 */
function textBlock(text) {
  return text && el("pre", { tabindex: 0 }, text);
}

/** @param {string} commit */
function shortCommit(commit) {
  return el("code", {}, commit.slice(0, SHORT_COMMIT_CHARS));
}
