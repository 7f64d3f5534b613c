// Each conversation's convener, who has the floor, and who has asked for it.

import { h } from "../dom.js";
import { agentLink, ago, badge, count, empty, facts, heading, paged } from "../parts.js";

const LISTED = 12;

/** @typedef {{ id: string, agent: Snapshot, state: string, role: string | null, since: string }} Seat */

/** @param {[string, Seat[]]} conversation */
function card([id, seats]) {
  const who = (/** @type {Seat} */ { agent }) => [
    agentLink(agent.agentId, agent.name),
    agent.stale && badge("unreachable"),
  ];
  /** @param {(seat: Seat) => boolean} test @param {(seat: Seat, n: number) => Child} line */
  const lines = (test, line) => {
    const some = seats.filter(test).sort((a, b) => Date.parse(a.since) - Date.parse(b.since));
    return (
      some.length > 0 && [
        some.slice(0, LISTED).map((seat, n) => h("div.spaced", {}, line(seat, n))),
        some.length > LISTED && h("div.muted", {}, `and ${some.length - LISTED} more`),
      ]
    );
  };
  const nobody = () => h("span.muted", {}, "nobody");
  const timed = (/** @type {Seat} */ seat) => [who(seat), h("span.muted", {}, ago(seat.since))];
  return h(
    "article.panel.padded",
    { "data-key": id },
    h("h2.conversation", {}, id),
    facts([
      ["Convener", lines((seat) => seat.role === "convener", who) || nobody()],
      ["Has the floor", lines((seat) => seat.state === "has-floor", timed) || nobody()],
      [
        "Asking for it",
        lines(
          (seat) => seat.state === "requesting-floor",
          (seat, n) => [`${n + 1}.`, timed(seat)],
        ) || nobody(),
      ],
      [
        "Others",
        lines(
          (seat) => !["has-floor", "requesting-floor"].includes(seat.state),
          (seat) => [who(seat), badge(seat.state)],
        ),
      ],
    ]),
  );
}

/** @param {Overview} overview */
export function floorView({ agents }) {
  const seats = agents.flatMap((agent) =>
    Object.entries(agent.conversations)
      .filter(([, floor]) => agent.monitored || floor.mediated)
      .map(([id, floor]) => ({
        id,
        agent,
        ...floor,
        since: agent.floorSince[id] ?? "",
      })),
  );
  const conversations = [
    ...Map.groupBy(
      seats.filter((seat) => !["left", "not-joined"].includes(seat.state)),
      (seat) => seat.id,
    ),
  ].sort(([a], [b]) => (a < b ? -1 : 1));
  if (!conversations.length)
    return [
      heading("Floor", ""),
      empty("No conversation is open", "When agents report floor changes, this shows who is speaking and who is next."),
    ];
  const [shown, more] = paged("conversations", conversations, 20);
  return [heading("Floor", count(conversations.length, "conversation")), h("div.cards", {}, shown.map(card)), more];
}
