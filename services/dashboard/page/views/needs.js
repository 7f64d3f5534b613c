// Needs you: decisions, work that awaits review, and whatever is stuck.

import {
  addTaskButton,
  agentButtons,
  cancelButton,
  decide,
  reopenButton,
  replyButton,
  verdictButtons,
} from "../actions.js";
import { h } from "../dom.js";
import {
  agentLink,
  ago,
  badge,
  count,
  empty,
  eventList,
  facts,
  heading,
  paged,
  section,
  sentence,
  taskLink,
} from "../parts.js";
import { may, store } from "../store.js";

/** @param {Question} question */
function decision({ asked, by, effects }) {
  const { situation, escalation_id: id } = asked;
  const option = (
    /** @type {Question["asked"]["options"][0]} */ { label, description, tradeoff, estimated_time, risk_level },
    /** @type {number} */ n,
  ) => {
    const costs = [tradeoff, estimated_time, risk_level && `${risk_level} risk`].filter(Boolean).join(" · ");
    const onclick = (/** @type {Event} */ event) => {
      const note = /** @type {Element} */ (event.currentTarget)
        .closest("article")
        ?.querySelector("input")
        ?.value.trim();
      return decide(id, label, note || undefined);
    };
    return h(
      "button.option",
      { type: "button", disabled: !may(), onclick },
      h("b", {}, label),
      description !== label && h("span", {}, description),
      costs && h("small.muted", {}, costs),
      effects[n] && h("small.effect", {}, `Choosing ${effects[n]}`),
    );
  };
  return h(
    "article.panel.decision",
    { "data-key": id },
    h(
      "p.meta.muted",
      {},
      h("span", {}, `${by} asked `, ago(asked.raised_at)),
      h("span", {}, asked.escalation_type.replaceAll("_", " ")),
      asked.task_id && h("span", {}, "about ", taskLink(asked.task_id)),
      asked.blocks > 0 && h("b", {}, `holds up ${count(asked.blocks, "task")}`),
    ),
    h("h3", {}, situation.summary),
    facts([
      ["Impact", situation.impact],
      ["Cause", situation.root_cause],
      ["Tried", situation.what_has_been_tried],
      ["Recommended", asked.recommendation],
      ["Needed by", asked.deadline_for_decision],
    ]),
    may() && h("input.note", { placeholder: "Add a note, if you like", "aria-label": "Note" }),
    h("div.options", {}, asked.options.map(option)),
  );
}

/** @param {string} key @param {Child} title @param {Child} detail @param {Child} actions */
const item = (key, title, detail, actions) =>
  h(
    "li",
    { "data-key": key },
    h("div", {}, h("p.title", {}, title), h("p.muted", {}, detail)),
    h("div.actions", {}, actions),
  );

/** @param {Need} need @param {Overview} overview */
function needItem({ kind, id, summary, next }, overview) {
  const review = overview.reviews.find((card) => card.id === id);
  if (kind === "review" && review) {
    return item(
      `${id} ${review.fence}`,
      [taskLink(id), ` ${review.title}`],
      [review.holder && ["By ", agentLink(review.holder), ". "], sentence(review.note ?? "")],
      verdictButtons(review),
    );
  }
  if (["question", "stuck"].includes(kind)) {
    const goOn = kind === "stuck" ? reopenButton(id) : replyButton(id);
    return item(id, [taskLink(id), summary.slice(id.length)], "", [goOn, cancelButton(id)]);
  }
  const agent = overview.agents.find((agent) => agent.agentId === id);
  if (!agent || !["agent", "gap"].includes(kind)) return item(`${kind} ${id}`, summary, h("code", {}, next), []);
  const states = [agent.guardrailGap && "gap", agent.lifecycle, agent.health, agent.governance].filter(
    (state) => state && !["healthy", "normal"].includes(state),
  );
  return item(
    id,
    h(
      "span.spaced",
      {},
      agentLink(id, agent.name),
      states.map((state) => badge(String(state))),
    ),
    summary,
    agentButtons(id, agent, overview),
  );
}

/** @param {Overview} overview */
export function needsView(overview) {
  const { needs_you: needs, tasks, agents, warnings } = overview;
  const group = (/** @type {string} */ title, /** @type {string[]} */ ...kinds) => {
    const [shown, more] = paged(
      title,
      needs.filter((need) => kinds.includes(need.kind)),
      10,
    );
    return (
      shown.length > 0 &&
      section(
        title,
        h(
          "ul.items.panel",
          {},
          shown.map((need) => needItem(need, overview)),
        ),
        more,
      )
    );
  };
  const [questions, more] = paged("questions", overview.questions, 10);
  const live = agents.filter(
    (agent) => agent.monitored && !["offline", "unreachable", "crashed"].includes(agent.lifecycle),
  ).length;
  const open = ["blocked", "ready", "claimed", "verifying"].reduce((sum, state) => sum + (tasks[state] ?? 0), 0);
  const isNew = !agents.length && !open && !tasks.done;
  return [
    heading(
      "Needs you",
      `${count(live, "agent")} live · ${count(open, "task")} open · ${(tasks.done ?? 0).toLocaleString("en")} done`,
      addTaskButton(),
    ),
    store.hello?.member.roles.includes("chief") === false &&
      h("p.notice", {}, "You are not the Chief, so you see only your own questions and cannot decide them."),
    warnings.slice(0, 5).map((warning) => h("p.notice.warn", { "data-key": warning }, sentence(warning))),
    !needs.length &&
      (isNew
        ? empty("Nothing needs you", "There is no crew yet. In your project, attach your agents:", "crewbus init")
        : empty("Nothing needs you", "Questions, reviews and stuck agents appear here as they arise.")),
    questions.length > 0 && section("Decisions", questions.map(decision), more),
    group("Questions about tasks", "question"),
    group("Awaiting review", "review"),
    group("Stuck agents", "gap", "agent"),
    group("Stuck tasks", "stuck"),
    group("Shared data", "proposal", "policy"),
    !needs.length && !isNew && store.events.length > 0 && section("Lately", eventList(store.events.slice(0, 8))),
  ];
}
