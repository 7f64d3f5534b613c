// Dealing with the viewer's own mail.

/** @import { Mail } from "../types.js" */

import { textBlock } from "../components.js";
import { actionButton, dialogButton, textField } from "../controls.js";
import { TASK_AUTHORS } from "./tasks.js";

/**
 * @param {string} label
 * @param {Mail[]} messages
 */
export function markReadButton(label, messages) {
  const message_ids = messages.map((message) => message.message_id);
  return actionButton({
    label,
    target: message_ids.join(),
    roles: [...TASK_AUTHORS, "observer"],
    async run(send) {
      await send("mail/ack", { message_ids });
      return "Marked as read";
    },
  });
}

/**
 * A service has no inbox, so its mail has no such button.
 * @param {Mail} message
 * @param {string} viewer
 */
export function writeBackButton({ message_id, from_agent: sender, payload }, viewer) {
  if (sender.startsWith("bus-")) return null;
  return dialogButton({
    label: "Write back",
    target: message_id,
    roles: TASK_AUTHORS,
    title: `Write to ${sender}`,
    submitLabel: "Send",
    body: () => [
      textBlock(payload.summary),
      textField("Your message", "summary", { rows: 3, required: true, autofocus: true }),
    ],
    async run(send, /** @type {{ summary: string }} */ { summary }) {
      const envelope = { message_id: crypto.randomUUID(), timestamp: new Date().toISOString(), from_agent: viewer };
      await send("mail/send", { ...envelope, to_agent: sender, message_type: "status_update", payload: { summary } });
      return `Your message is in ${sender}'s inbox`;
    },
  });
}
