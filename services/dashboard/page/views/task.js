// One task: why it waits, where it came from, and each attempt with its evidence.

import { cancelButton, reopenButton, replyButton, verdictButtons } from "../actions.js";
import { call } from "../bus.js";
import { h } from "../dom.js";
import {
  agentLink,
  ago,
  badge,
  clock,
  facts,
  heading,
  path,
  section,
  sentence,
  spaced,
  taskLink,
  waiting,
} from "../parts.js";
import { remote, store } from "../store.js";

/** @param {string | null | undefined} text */
const quoted = (text) => text && h("pre", { tabindex: 0 }, text);

/** @param {Evidence | undefined} evidence @returns {[string, Child][]} */
const shown = (evidence) => [
  ["Before", quoted(evidence?.before)],
  ["After", quoted(evidence?.after)],
];

/** @param {string | null | undefined} id */
const commit = (id) => id && h("code", {}, id.slice(0, 8));

/** @param {Task["history"][0]} attempt */
const attemptCard = (attempt) =>
  h(
    "article.panel.padded",
    { "data-key": attempt.ended_at },
    h(
      "p.spaced",
      {},
      badge(attempt.outcome),
      agentLink(attempt.agent),
      commit(attempt.commit),
      attempt.verified_by && h("span.muted", {}, `verdict by ${attempt.verified_by}`),
      h("span.muted", {}, ago(attempt.ended_at)),
    ),
    quoted(attempt.output),
    attempt.evidence && facts(shown(attempt.evidence)),
  );

/** @param {Task} task */
function details(task) {
  const links = (/** @type {string[]} */ ids) => ids.length > 0 && spaced(ids.slice(0, 50).map(taskLink));
  return facts([
    ["Chain", spaced(task.chain.map((name, n) => [n > 0 && h("span.muted", {}, "→"), agentLink(name)]))],
    ["Comes from", task.origin && spaced([taskLink(task.origin.task_id), task.origin.title])],
    ["With", task.holder && spaced([agentLink(task.holder), task.progress])],
    ["Done when", task.criteria],
    ["Check", (task.check_command ?? task.check) && h("code", {}, task.check_command ?? task.check)],
    ["Files", task.files.length > 0 && spaced(task.files.map(path))],
    ["After", links(task.after)],
    ["Part of", links(task.parents)],
    ["Due", task.due && clock(task.due)],
    ["Context", quoted(task.context)],
    [
      "Questions",
      task.inquiries?.map((one) => [
        quoted(`${one.asked_by}: ${one.question}`),
        one.answer && quoted(`${one.answered_by}: ${one.answer}`),
      ]),
    ],
    ["Result", quoted(task.result)],
  ]);
}

/** @param {Overview} _ @param {string} id */
export function taskView(_, id) {
  const loaded = remote(
    "task",
    store.versions.tasks + store.versions.events,
    () =>
      /** @type {Promise<[{ task: Task }, { reasons: string[] }]>} */ (
        Promise.all([call("delegation/show", { id }), call("delegation/why", { id })])
      ),
  );
  if (!loaded.value) return [heading(id, ""), waiting(loaded)];
  const [{ task }, { reasons }] = loaded.value;
  const { state, submission, history, decisions } = task;
  const isOver = ["done", "canceled"].includes(state);
  const lead = spaced([
    badge(state),
    h("span", {}, id),
    h("span", {}, `${task.priority} priority`),
    h("span", {}, "added ", ago(task.created_at)),
  ]);
  return [
    heading(
      task.title,
      lead,
      state === "verifying" && verdictButtons(task),
      ["failed", "abandoned"].includes(state) && reopenButton(id),
      state === "blocked" && task.inquiries?.at(-1)?.answer === null && replyButton(id),
      !isOver && cancelButton(id),
    ),
    !isOver &&
      reasons.length > 0 &&
      section(
        state === "claimed" ? "Where it stands" : "Why it waits",
        h(
          "ul.items.panel",
          {},
          reasons.slice(0, 20).map((reason) => h("li", {}, h("p", {}, sentence(reason)))),
        ),
      ),
    section("The task", h("div.panel.padded", {}, details(task))),
    submission &&
      section(
        "Submitted",
        h(
          "div.panel.padded",
          {},
          facts([
            [
              "Commit",
              submission.commit
                ? spaced([
                    commit(submission.commit),
                    h("span.muted", {}, "read it with"),
                    h("code", {}, `crewbus task diff ${id}`),
                  ])
                : "None",
            ],
            ["Summary", quoted(submission.summary)],
            ["For review", submission.needs_review && sentence(submission.needs_review)],
            ...shown(submission.evidence),
          ]),
        ),
      ),
    decisions.length > 0 &&
      section(
        "Decisions",
        h(
          "ul.items.panel",
          {},
          decisions.map((one) =>
            h(
              "li",
              {},
              h(
                "div",
                {},
                h("p", {}, one.question),
                h("p.muted", {}, "Chosen: ", h("b", {}, one.label), one.note && `. ${one.note}`),
              ),
            ),
          ),
        ),
      ),
    section(
      "Attempts",
      history.length
        ? history.toReversed().map(attemptCard)
        : h("p.muted", {}, task.holder ? "The first is under way." : "None yet."),
    ),
  ];
}
