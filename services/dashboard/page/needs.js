// What waits for the Chief, besides the status's own list.

/** @import { Overview } from "./types.js" */

/**
 * The tasks that wait for a lease which no running task will give up: a session's, or that of a held submission.
 * @param {Overview} overview
 */
export function lastingFileWaits({ file_waits, leases, reviews }) {
  const heldIds = new Set(reviews.map((task) => task.id));
  const lasting = leases.filter((lease) => !lease.task_id || heldIds.has(lease.task_id));
  const byFence = new Map(lasting.map((lease) => [lease.fence, lease]));
  return file_waits.flatMap((wait) => {
    const lease = byFence.get(wait.fence);
    return lease ? [{ ...wait, lease }] : [];
  });
}

/** @param {Overview | undefined} overview */
export function countNeeds(overview) {
  if (!overview) return 0;
  const { needs_you, mail, spent_budgets } = overview;
  return needs_you.length + mail.length + spent_budgets.length + lastingFileWaits(overview).length;
}
