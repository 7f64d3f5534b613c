// Who holds a lease on which files and other resources, and who waits for them.

/** @import { FileWait, Lease, LeaseWaiter, Overview } from "../types.js" */

import { endLeaseButton } from "../actions/leases.js";
import {
  agentLink,
  badge,
  emptyState,
  pageHeading,
  resourceName,
  row,
  section,
  taskLink,
  timeAgo,
} from "../components.js";
import { el } from "../dom.js";
import { formatCount, formatNumber } from "../format.js";
import { matchesSearch, searchBox, table } from "../lists.js";

/** The gateway sends one page of leases, which has at most this many. */
const MAX_LEASES = 1000;

/** @param {Overview} overview */
export function filesView({ leases, waiters, file_waits }) {
  if (leases.length === 0 && waiters.length === 0) {
    return [
      pageHeading("Files"),
      emptyState("Nobody holds a file", "A file is leased while a task or a session is changing it."),
    ];
  }

  const held = leases.flatMap((lease) => lease.resources.map((resource) => ({ resource, lease })));
  held.sort((first, second) => (first.resource < second.resource ? -1 : 1));

  let subtitle = `${formatCount(held.length, "resource")} leased`;
  if (leases.length >= MAX_LEASES) {
    subtitle += `, counting only the oldest ${formatNumber(MAX_LEASES)} leases`;
  }
  return [
    pageHeading("Files", subtitle, searchBox("Find a file or a holder")),
    table({
      columns: ["File", "Holder", "Held for", "Since", ""],
      items: held.filter(({ resource, lease }) => matchesSearch(resource, lease.holder)),
      key: ({ resource, lease }) => `${resource} ${lease.fence}`,
      cells: ({ resource, lease }) => [
        resourceName(resource),
        agentLink(lease.holder),
        el("div", {}, lease.revoked && [badge("revoked"), " "], leasePurpose(lease)),
        el("span.muted.nowrap", {}, timeAgo(lease.since)),
        !lease.task_id && endLeaseButton(lease),
      ],
    }),
    waiters.length > 0 && section("Waiting", waitersTable(waiters)),
    file_waits.length > 0 && section("Tasks that wait", taskWaitsTable(file_waits)),
  ];
}

/** @param {Lease} lease */
function leasePurpose(lease) {
  if (lease.task_id) return ["task ", taskLink(lease.task_id)];
  if (lease.place) return ["an unmerged edit", el("small.muted.truncate", {}, lease.place.worktree)];
  return lease.shared ? "shared use" : "exclusive use";
}

/** @param {LeaseWaiter[]} waiters */
function waitersTable(waiters) {
  return table({
    columns: ["Waits for", "Agent", "Since"],
    items: waiters,
    key: (waiter) => `${waiter.agent} ${waiter.since}`,
    cells: (waiter) => [row(waiter.resources.map(resourceName)), agentLink(waiter.agent), timeAgo(waiter.since)],
  });
}

/** @param {FileWait[]} waits */
function taskWaitsTable(waits) {
  return table({
    columns: ["Waits for", "Task"],
    items: waits,
    key: (wait) => wait.task_id,
    cells: (wait) => [resourceName(wait.resource), row(taskLink(wait.task_id), wait.title)],
  });
}
