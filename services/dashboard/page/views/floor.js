// The open conversations: who convenes each, who has the floor (the turn to speak), and who has asked for it.

/** @import { AgentSnapshot, Overview } from "../types.js" */

import { agentLink, badge, detailList, emptyState, muted, pageHeading, timeAgo } from "../components.js";
import { el } from "../dom.js";
import { formatCount } from "../format.js";
import { paginate, shortList } from "../lists.js";

const CONVERSATIONS_PER_PAGE = 20;
const ABSENT_STATES = ["left", "not-joined"];

/**
 * One agent in one conversation.
 * @typedef {object} Participant
 * @property {string} conversationId
 * @property {AgentSnapshot} agent
 * @property {string} state
 * @property {string | null | undefined} role
 * @property {string} since When it entered that state.
 */

/** @param {Overview} overview */
export function floorView({ agents }) {
  const byConversation = Map.groupBy(findParticipants(agents), (participant) => participant.conversationId);
  const ids = [...byConversation.keys()].sort();
  if (ids.length === 0) {
    const advice = "When agents report floor changes, this shows who is speaking and who is next.";
    return [pageHeading("Floor"), emptyState("No conversation is open", advice)];
  }

  const { shown, showMore } = paginate("conversations", ids, CONVERSATIONS_PER_PAGE);
  const cards = shown.map((id) => conversationCard(id, byConversation.get(id) ?? []));
  return [pageHeading("Floor", formatCount(ids.length, "conversation")), el("div.cards", {}, cards), showMore];
}

/** @param {AgentSnapshot[]} agents */
function findParticipants(agents) {
  /** @type {Participant[]} */
  const participants = [];
  for (const agent of agents) {
    for (const [conversationId, { state, role, mediated }] of Object.entries(agent.conversations)) {
      // An agent's own reports lapse when it deregisters. Those of a floor manager (`mediated`) do not.
      const isCurrent = agent.monitored || mediated;
      if (isCurrent && !ABSENT_STATES.includes(state)) {
        participants.push({ conversationId, agent, state, role, since: agent.floorSince[conversationId] ?? "" });
      }
    }
  }
  return participants;
}

/**
 * @param {string} id
 * @param {Participant[]} participants
 */
function conversationCard(id, participants) {
  const conveners = earliestFirst(participants.filter(({ role }) => role === "convener"));
  const speakers = earliestFirst(participants.filter(({ state }) => state === "has-floor"));
  const queue = earliestFirst(participants.filter(({ state }) => state === "requesting-floor"));
  const others = earliestFirst(participants.filter(({ state }) => !["has-floor", "requesting-floor"].includes(state)));

  const details = detailList({
    Convener: shortList(conveners, nameOf) ?? muted("nobody"),
    "Has the floor": shortList(speakers, nameAndAge) ?? muted("nobody"),
    "Asking for it":
      shortList(queue, (participant, index) => [`${index + 1}.`, nameAndAge(participant)]) ?? muted("nobody"),
    Others: shortList(others, (participant) => [nameOf(participant), badge(participant.state)]),
  });
  return el("article.panel.padded", { "data-key": id }, el("h2.conversation-title", {}, id), details);
}

/** @param {Participant[]} participants */
function earliestFirst(participants) {
  return participants.toSorted((first, second) => Date.parse(first.since) - Date.parse(second.since));
}

/** @param {Participant} participant */
function nameOf({ agent }) {
  return [agentLink(agent.agentId, agent.name), agent.stale && badge("unreachable")];
}

/** @param {Participant} participant */
function nameAndAge(participant) {
  return [nameOf(participant), muted(timeAgo(participant.since))];
}
