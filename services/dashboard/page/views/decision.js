// The card of one open question, with a button for each option.

/** @import { Escalation, OpenEscalation } from "../types.js" */

import { noteKey, optionButton } from "../actions/escalations.js";
import { wordsToAnswer } from "../actions/tasks.js";
import { detailList, taskLink, timeAgo, viewUrl } from "../components.js";
import { CHIEF_ONLY } from "../controls.js";
import { el } from "../dom.js";
import { fetchTask } from "../fetch-task.js";
import { formatCount } from "../format.js";
import { canActAs, store } from "../store.js";
import { reviewUrl } from "./review.js";

/** @param {OpenEscalation} escalation */
export function decisionCard(escalation) {
  const { asked, by } = escalation;
  const { situation, escalation_id: id } = asked;
  const meta = el(
    "p.meta.muted",
    {},
    el("span", {}, "Asked ", timeAgo(asked.raised_at), ` by ${by}`),
    el("span", {}, asked.escalation_type.replaceAll("_", " ")),
    asked.task_id && el("span", {}, "about ", taskLink(asked.task_id)),
    asked.blocks > 0 && el("b", {}, `holds up ${formatCount(asked.blocks, "task")}`),
  );
  // The summary has room for only the start of a long question.
  const { value: task, error } = asked.task_id ? fetchTask(asked.task_id) : {};
  const words = task && wordsToAnswer(task);
  const details = detailList({
    "Its agent says": words && !situation.summary.includes(words) && el("div.from-end", {}, words),
    Impact: situation.impact,
    Cause: situation.root_cause,
    Tried: situation.what_has_been_tried,
    Recommended: asked.recommendation,
    "Needed by": asked.deadline_for_decision,
  });
  const options = asked.options.map((option, index) => {
    const details = escalation.options[index];
    return details && optionButton(escalation, option, details);
  });
  return el(
    "article.panel.decision",
    { "data-key": id },
    meta,
    el("h3", {}, situation.summary),
    details,
    error && el("p.error", {}, `Its task could not be loaded. ${error}`),
    linkToChange(asked),
    canActAs(CHIEF_ONLY) && noteField(id),
    el("div.options", {}, options),
  );
}

/**
 * A link to the change that the question asks the Chief to approve, if it does.
 * @param {Escalation} asked
 */
function linkToChange({ options }) {
  for (const action of options.flatMap((option) => option.carries_out ?? [])) {
    if (action.action === "merge") {
      const href = action.base ? reviewUrl(action) : "#/review";
      return el("a.title-link", { href }, "Review the changes, and ship all or some");
    }
    if (action.action === "verify")
      return el("a.title-link", { href: viewUrl("task", action.task_id) }, "Read the change");
  }
  return null;
}

/**
 * What is typed is kept, so that it is still there after a look at another view.
 * @param {string} id
 */
function noteField(id) {
  return el("input.decision-note", {
    placeholder: "Add a note, if you like",
    "aria-label": "Note",
    value: store.drafts.get(noteKey(id)),
    oninput: (event) => store.drafts.set(noteKey(id), /** @type {HTMLInputElement} */ (event.target).value),
  });
}
