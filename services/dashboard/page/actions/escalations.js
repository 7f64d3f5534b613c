// Answering the crew's questions.

/** @import { EscalationOption, OpenEscalation, OptionDetails, Send } from "../types.js" */

import { CHIEF_ONLY, guardedButton, openDialog, runWithToast, textField } from "../controls.js";
import { el } from "../dom.js";
import { store } from "../store.js";
import { offeredTasksList } from "./review.js";

/**
 * The key of the note that is being typed for an escalation, in `store.drafts`.
 * @param {string} id
 */
export function noteKey(id) {
  return `note for ${id}`;
}

/**
 * @param {OpenEscalation} escalation
 * @param {EscalationOption} option
 * @param {OptionDetails} details
 */
export function optionButton({ asked }, option, { effect, is_irreversible, needs_note }) {
  const id = asked.escalation_id;
  const action = `${option.label} ${id}`;
  const typedNote = () => store.drafts.get(noteKey(id))?.trim() || undefined;
  const merge = option.carries_out?.find((action) => action.action === "merge");
  const mustConfirm =
    is_irreversible || option.risk_level === "high" || asked.escalation_type === "irreversible_action_approval";

  function choose() {
    if (!mustConfirm && (!needs_note || typedNote())) {
      runWithToast(action, (send) => decide(send, id, option, typedNote()));
      return;
    }
    openDialog(action, {
      title: `Choose “${option.label}” (question ${id.slice(0, 8)})?`,
      submitLabel: option.label,
      body: async () => [
        el("p", {}, asked.situation.summary),
        merge?.base ? await offeredTasksList(merge.repository, merge.base) : el("p.muted", {}, asked.situation.impact),
        el("p", {}, el("b", {}, option.description), effect && `. Choosing ${effect}.`),
        textField(needs_note ? "Your answer" : "Note", "note", { rows: 2, required: needs_note, value: typedNote() }),
      ],
      run: (send, /** @type {{ note?: string }} */ { note }) => decide(send, id, option, note),
    });
  }

  const risk = option.risk_level && `${option.risk_level} risk`;
  const costs = [option.tradeoff, option.estimated_time, risk].filter(Boolean).join(" · ");
  const button = guardedButton({ label: option.label, target: id, roles: CHIEF_ONLY }, choose, [
    el("b", {}, option.label),
    option.description !== option.label && el("span", {}, option.description),
    costs && el("small.muted", {}, costs),
    effect && el("small.option-effect", {}, `Choosing ${effect}`),
  ]);
  button.classList.add("option");
  return button;
}

/**
 * @param {Send} send
 * @param {string} id
 * @param {EscalationOption} option
 * @param {string | undefined} note
 */
async function decide(send, id, { label, carries_out = [] }, note) {
  const { problems } = await send("escalation/decide", { id, label, note });
  store.drafts.delete(noteKey(id));
  if (problems) throw new Error(`Decided, but not carried out: ${problems.join("; ")}`);

  if (carries_out.some(({ action }) => action === "merge")) {
    return "Approved. Review says when it has shipped.";
  }
  if (carries_out.some((action) => action.action === "verify" && action.passed)) {
    return "Approved. A commit still has to pass the judge before it is done.";
  }
  return `Decided: ${label}`;
}
