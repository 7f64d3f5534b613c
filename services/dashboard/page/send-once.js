// Makes an action take effect once, however often the viewer tries it again.
//
// When a request gets no answer, it may have been carried out. So the next try of the same action sends that very
// request again, and the bus then gives its first answer.

/** @import { Send } from "./types.js" */

import { post, RequestError } from "./api.js";

/** The bus remembers a request for ten minutes. After that, a repeat could act again. */
const REMEMBERED_MS = 9 * 60 * 1000;
/** These are published formats, which carry an id of their own. */
const VERBS_WITHOUT_REQUEST_ID = ["status/report", "mail/send"];

/**
 * The request of each action whose outcome is unknown.
 * @type {Map<string, { body: object, sentAt: number }>}
 */
const unanswered = new Map();

/**
 * @param {string} action Identifies the action and its target.
 * @returns {Send}
 */
export function senderFor(action) {
  return async (verb, newBody) => {
    const earlier = unanswered.get(action);
    if (earlier && Date.now() - earlier.sentAt > REMEMBERED_MS) {
      unanswered.delete(action);
      throw new Error("Your earlier try may have worked. Look first; trying again now does it anew.");
    }
    const requestId = VERBS_WITHOUT_REQUEST_ID.includes(verb) ? undefined : crypto.randomUUID();
    const sent = earlier ?? { body: { ...newBody, request_id: requestId }, sentAt: Date.now() };
    unanswered.set(action, sent);

    try {
      const reply = await post(`call/${verb}`, sent.body);
      unanswered.delete(action);
      return reply;
    } catch (error) {
      if (error instanceof RequestError && error.code === "unavailable") {
        throw new Error(`${error.message} This may or may not have worked. Trying again repeats it safely.`);
      }
      unanswered.delete(action);
      throw error;
    }
  };
}

/**
 * Whether the action's next try repeats an earlier one, whatever has been typed since.
 * @param {string} action
 */
export function isUnanswered(action) {
  return unanswered.has(action);
}
