// Letting work go on that a budget has stopped.

/** @import { Budget } from "../types.js" */

import { CHIEF_ONLY, dialogButton } from "../controls.js";
import { el } from "../dom.js";

/** @type {{ label: string, change: "extend" | "waive", effect: string }[]} */
const AMENDMENTS = [
  { label: "Extend", change: "extend", effect: "It allows its limit once more, on top of what has been spent." },
  { label: "Waive", change: "waive", effect: "It stops no work, however much is spent." },
];

/** @param {Budget} budget */
export function budgetButtons({ id, extra, period }) {
  const howLong = period === "total" ? "That holds from now on." : `That holds for the rest of this ${period}.`;
  return AMENDMENTS.map(({ label, change, effect }) =>
    dialogButton({
      label,
      target: `${id} ${extra}`,
      roles: CHIEF_ONLY,
      title: `${label} the budget ${id}?`,
      body: () => [el("p.muted", {}, `${effect} ${howLong}`)],
      async run(send) {
        await send("usage/amend", { id, change, extra });
        return `The budget ${id} no longer stops work`;
      },
    }),
  );
}
