// Who holds which files, and who waits for them.

import { forceButton } from "../actions.js";
import { h } from "../dom.js";
import {
  agentLink,
  ago,
  badge,
  count,
  empty,
  heading,
  isSought,
  path,
  search,
  section,
  spaced,
  table,
  taskLink,
} from "../parts.js";

const LEASES_SENT = 1000;

/** @param {Lease} lease */
function purpose({ task_id, place, shared, revoked }) {
  const what = task_id
    ? ["task ", taskLink(task_id)]
    : place
      ? ["an unmerged edit", h("small.muted.clip", {}, place.worktree)]
      : shared
        ? "shared use"
        : "its own use";
  return h("div", {}, revoked && [badge("revoked"), " "], what);
}

/** @param {Overview} overview */
export function filesView({ leases, waiters }) {
  if (!leases.length && !waiters.length) {
    return [
      heading("Files", ""),
      empty("Nobody holds a file", "A file is leased while a task or a session is changing it."),
    ];
  }
  const held = leases.flatMap((lease) => lease.resources.map((resource) => ({ resource, lease })));
  held.sort((a, b) => (a.resource < b.resource ? -1 : 1));
  const lead = `${count(held.length, "resource")} leased${leases.length >= LEASES_SENT ? ", among the oldest 1,000 leases" : ""}`;
  return [
    heading("Files", lead, search("Find a file or a holder")),
    table(
      ["File", "Holder", "For", "Since", ""],
      held.filter(({ resource, lease }) => isSought(resource, lease.holder)),
      ({ resource, lease }) => `${resource} ${lease.holder}`,
      ({ resource, lease }) => [
        path(resource),
        agentLink(lease.holder),
        purpose(lease),
        h("span.muted.whole", {}, ago(lease.since)),
        !lease.task_id && forceButton([resource]),
      ],
    ),
    waiters.length > 0 &&
      section(
        "Waiting",
        table(
          ["Wants", "Agent", "Since"],
          waiters,
          (waiter) => `${waiter.agent} ${waiter.since}`,
          (waiter) => [spaced(waiter.resources.map(path)), agentLink(waiter.agent), ago(waiter.since)],
        ),
      ),
  ];
}
