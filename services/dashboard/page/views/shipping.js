// Says how far a stack's shipping has come. It reports only what the ledger has recorded.

/** @import { Overview, StackReview, StackSummary } from "../types.js" */

import { busMessage, row, targetName, taskLink, textBlock, timeAgo } from "../components.js";
import { el } from "../dom.js";
import { formatCount } from "../format.js";
import { isApproved } from "../review/selection.js";
import { store } from "../store.js";

/** The tasks that have shipped this shortly before the last one are counted with it. */
const SAME_SHIPMENT_MS = 1000;
const MAX_TASK_LINKS = 40;

/**
 * @param {StackSummary} stack
 * @param {StackReview} review
 * @param {Overview} overview
 */
export function shippingNotices(stack, review, overview) {
  const { offer } = stack;
  const isOnItsWay = isApproved(stack);
  const hasJudge = overview.agents.some(
    (agent) => agent.capabilities.includes("judge") && ["online", "idle", "busy"].includes(agent.lifecycle),
  );
  const waitsForJudge = !hasJudge && (isOnItsWay || stack.is_stale);
  const stayed = review.tasks.filter((task) => task.stayed_because);

  return el(
    "div",
    { id: "shipping", role: "status" },
    isOnItsWay && notice("active", "Approved, and not shipped yet. It ships once it has passed the check as it is."),
    !isOnItsWay && offer?.problem && failureNotice(offer.problem),
    !isOnItsWay && !offer?.problem && lastShipment(stack),
    stayed.map((task) => notice("warn", [taskLink(task.id), ` stayed behind, because ${task.stayed_because}.`])),
    review.awaiting_rework.length > 0 &&
      notice("active", [
        "Going back to a worker once the rest is checked: ",
        row(review.awaiting_rework.map(taskLink)),
      ]),
    stack.handed_over > 0 &&
      notice(
        "neutral",
        `Your ship command has run on ${formatCount(stack.handed_over, "task")} that the branch lacks.`,
      ),
    holdNotice(stack),
    waitsForJudge &&
      notice("warn", busMessage("No judge is running, so that waits. Run `crewbus start` in the repository.")),
  );
}

/**
 * @param {import("../types.js").Tone} tone
 * @param {import("../types.js").Child} content
 */
function notice(tone, content) {
  return el(`div.notice.${tone}`, {}, content);
}

/** @param {string} problem */
function failureNotice(problem) {
  return notice("bad", [el("b", {}, "Nothing was shipped. "), "Put this right, and ship again:", textBlock(problem)]);
}

/** @param {StackSummary} stack */
function holdNotice({ problem, triage, is_in_doubt, base }) {
  if (problem?.kind === "base_missing") return notice("bad", `The branch ${base} is gone.`);
  if (problem) return notice("bad", [`The work cannot be replayed on ${base}:`, textBlock(problem.cause)]);
  if (triage) return notice("bad", ["The base fails its check, until ", taskLink(triage), " repairs that."]);
  return is_in_doubt && notice("warn", "It waits for your answer on whether earlier work has landed.");
}

/** @param {StackSummary} stack */
function lastShipment(stack) {
  const shipped = store.events.filter(
    (event) =>
      event.kind === "task_shipped" && event.stack?.repository === stack.repository && event.stack.base === stack.base,
  );
  const last = shipped[0];
  if (!last) return null;
  const together = shipped.filter((event) => Date.parse(last.ts) - Date.parse(event.ts) < SAME_SHIPMENT_MS);
  const links = together.toReversed().map((event) => taskLink(event.task ?? ""));
  return notice("good", [
    `Shipped ${formatCount(together.length, "task")} to ${targetName(stack)} `,
    timeAgo(last.ts),
    ": ",
    row(links.slice(0, MAX_TASK_LINKS)),
  ]);
}
