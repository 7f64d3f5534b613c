// The open conversations: who convenes each, who may speak, who has asked to, and what has been said.

/** @import { AgentSnapshot, Conversation, Overview, ReplyOf } from "../types.js" */

import { call } from "../api.js";
import { fetchCached } from "../cache.js";
import {
  agentLink,
  badge,
  detailList,
  emptyState,
  loadingOrError,
  muted,
  pageHeading,
  timeAgo,
} from "../components.js";
import { el } from "../dom.js";
import { formatCount } from "../format.js";
import { paginate, shortList } from "../lists.js";
import { store } from "../store.js";

const CONVERSATIONS_PER_PAGE = 20;
/** What was said is taken from this many of a conversation's latest lines. */
const RECENT_LINES = 40;
const ABSENT_STATES = ["left", "not-joined"];

/**
 * One agent in one conversation.
 * @typedef {object} Participant
 * @property {string} conversationId
 * @property {string} id
 * @property {AgentSnapshot | undefined} agent
 * @property {string} state
 * @property {boolean} isConvener
 * @property {boolean} maySpeak
 * @property {string | undefined} since When it entered that state.
 */

/** @typedef {ReplyOf<"ofp/show">["lines"][number]} Line */

/**
 * The bus's floor manager knows its own conversations. Of any others, there is only what agents report.
 * @param {Overview} overview
 */
export function floorView({ agents }) {
  const fetched = fetchCached("conversations", store.versions.events, () => call("ofp/list", {}));
  const managed = new Map(fetched.value?.conversations.map((conversation) => [conversation.id, conversation]));
  const reported = Map.groupBy(reportedParticipants(agents), (participant) => participant.conversationId);
  const ids = [...new Set([...managed.keys(), ...reported.keys()])].sort();
  if (ids.length === 0) {
    const advice = "When agents talk, this shows what they say, who may speak and who is next.";
    return [
      pageHeading("Floor"),
      fetched.value ? emptyState("No conversation is open", advice) : loadingOrError(fetched),
    ];
  }

  const agentsById = new Map(agents.map((agent) => [agent.agentId, agent]));
  const { shown, showMore } = paginate("conversations", ids, CONVERSATIONS_PER_PAGE);
  const cards = shown.map((id) => {
    const conversation = managed.get(id);
    const participants = conversation ? seatedParticipants(conversation, agentsById) : (reported.get(id) ?? []);
    const title = el("h2.conversation-title", {}, id);
    return el(
      "article.panel.padded",
      { "data-key": id },
      title,
      roles(participants),
      conversation && speech(conversation),
    );
  });
  return [
    pageHeading("Floor", formatCount(ids.length, "conversation")),
    fetched.error && loadingOrError(fetched),
    el("div.cards", {}, cards),
    showMore,
  ];
}

/** @param {AgentSnapshot[]} agents */
function reportedParticipants(agents) {
  /** @type {Participant[]} */
  const participants = [];
  for (const agent of agents) {
    for (const [conversationId, { state, role, mediated }] of Object.entries(agent.conversations)) {
      // An agent's own reports lapse when it deregisters. Those of a floor manager (`mediated`) do not.
      const isCurrent = agent.monitored || mediated;
      if (isCurrent && !ABSENT_STATES.includes(state)) {
        const rights = { isConvener: role === "convener", maySpeak: state === "has-floor" };
        participants.push({
          conversationId,
          id: agent.agentId,
          agent,
          state,
          since: agent.floorSince[conversationId],
          ...rights,
        });
      }
    }
  }
  return participants;
}

/**
 * @param {Conversation} conversation
 * @param {Map<string, AgentSnapshot>} agentsById
 * @returns {Participant[]}
 */
function seatedParticipants({ id: conversationId, seats, convener }, agentsById) {
  const present = seats.filter((seat) => !ABSENT_STATES.includes(seat.state));
  return present.map(({ name, state, has_rights }) => {
    const agent = agentsById.get(name);
    const since = agent?.floorSince[conversationId];
    return { conversationId, id: name, agent, state, since, isConvener: name === convener, maySpeak: has_rights };
  });
}

/** @param {Participant[]} participants */
function roles(participants) {
  const earliestFirst = participants.toSorted(
    (first, second) => Date.parse(first.since ?? "") - Date.parse(second.since ?? ""),
  );
  const conveners = earliestFirst.filter(({ isConvener }) => isConvener);
  const speakers = earliestFirst.filter(({ maySpeak }) => maySpeak);
  const queue = earliestFirst.filter(({ state }) => state === "requesting-floor");
  const others = earliestFirst.filter(({ state, maySpeak }) => !maySpeak && state !== "requesting-floor");
  return detailList({
    Convener: shortList(conveners, nameOf) ?? muted("nobody"),
    "Has the floor": shortList(speakers, nameAndAge) ?? muted("nobody"),
    "Asking for it":
      shortList(queue, (participant, index) => [`${index + 1}.`, nameAndAge(participant)]) ?? muted("nobody"),
    Others: shortList(others, (participant) => [nameOf(participant), badge(participant.state)]),
  });
}

/** @param {Conversation} conversation */
function speech({ id, lines: lineCount }) {
  const after = Math.max(lineCount - RECENT_LINES, 0);
  const fetched = fetchCached(`conversation ${id}`, lineCount, () => call("ofp/show", { id, after }));
  if (!fetched.value) return loadingOrError(fetched);

  const utterances = fetched.value.lines.filter((line) => line.event.eventType === "utterance");
  if (utterances.length === 0)
    return el("p.muted", {}, after > 0 ? "Nothing was said lately." : "Nothing is said yet.");
  return el("div.speech", { tabindex: 0 }, el("ol", {}, utterances.map(utteranceItem)));
}

/** @param {Line} line */
function utteranceItem({ number, at, from, to, event, fate, why }) {
  const { dialogEvent } =
    /** @type {{ dialogEvent?: { features?: { text?: { tokens?: { value?: unknown }[] } } } }} */ (
      event.parameters ?? {}
    );
  const text = dialogEvent?.features?.text?.tokens?.map((token) => token.value).join(" ");
  const notes = [to && `to ${to}`, event.to?.private && "private", fate !== "passed" && (why ?? fate)];
  const meta = el("p.meta.muted", {}, agentLink(from), timeAgo(at), notes.filter(Boolean).join(" · "));
  return el("li", { "data-key": number }, meta, el("p.prose", {}, text));
}

/** @param {Participant} participant */
function nameOf({ id, agent }) {
  return [agentLink(id, agent?.name), agent?.stale && badge("unreachable")];
}

/** @param {Participant} participant */
function nameAndAge(participant) {
  return [nameOf(participant), participant.since && muted(timeAgo(participant.since))];
}
