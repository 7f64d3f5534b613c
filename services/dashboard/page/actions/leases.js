// Ending someone's lease.

/** @import { Lease } from "../types.js" */

import { resourceName, row } from "../components.js";
import { CHIEF_ONLY, dialogButton } from "../controls.js";
import { el } from "../dom.js";

/**
 * It ends this lease alone: not a later one, and not those of the others who share its resources.
 * @param {Lease} lease
 */
export function endLeaseButton({ holder, resources, fence, shared }) {
  return dialogButton({
    label: "End lease",
    target: String(fence),
    roles: CHIEF_ONLY,
    title: `End ${holder}'s lease?`,
    body: () => [
      el("p", {}, `It ends lease ${fence}, on all of: `, row(resources.map(resourceName))),
      el("p.muted", {}, `${holder} may still be writing.`, shared && " Others who share it keep their leases."),
    ],
    async run(send) {
      await send("lease/force", { resources, fence });
      return `${holder}'s lease has ended`;
    },
  });
}
