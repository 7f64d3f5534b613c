// The token that the page's requests carry.
//
// It is kept in each tab's session storage, so it ends with the last tab and no later page at this address finds it. A
// new tab asks the open ones for it.

/** @import { Target } from "./types.js" */

import { scheduleRedraw, store } from "./store.js";

/** How long a new tab waits for another to answer. A tab in the background can be slow. */
const ANSWER_TIMEOUT_MS = 400;

/** @typedef {{ token: string, target: Target | null }} Session */
/** @typedef {{ kind: "wanted" } | { kind: "signed-in", session: Session } | { kind: "signed-out" }} TabMessage */

const otherTabs = new BroadcastChannel("crewbus-session");

/** @returns {Session | null} */
function currentSession() {
  return JSON.parse(sessionStorage.getItem("session") ?? "null");
}

export function currentToken() {
  return currentSession()?.token ?? null;
}

/** The repository and the branch in which `crewbus dashboard` was run, if any. */
export function homeTarget() {
  return currentSession()?.target ?? null;
}

/** @param {Session} session */
export function signIn(session) {
  sessionStorage.setItem("session", JSON.stringify(session));
}

/** @param {string} reason It is shown on the sign-in form. */
export function signOut(reason = "") {
  sessionStorage.clear();
  store.connection = "signed-out";
  store.connectionError = reason;
  store.viewer = undefined;
  store.overview = undefined;
  store.events = [];
  store.drafts.clear();
  scheduleRedraw();
}

export function signOutEverywhere() {
  tell({ kind: "signed-out" });
  signOut();
}

/** @param {TabMessage} message */
function tell(message) {
  otherTabs.postMessage(message);
}

/**
 * Answers the other tabs from now on. If this one has no token, it first waits a moment for theirs.
 * @param {() => void} onLateSignIn It is called if theirs comes after that.
 */
export async function joinOtherTabs(onLateSignIn) {
  const answer = Promise.withResolvers();
  let isAsking = currentSession() === null;
  otherTabs.onmessage = (/** @type {MessageEvent<TabMessage>} */ { data }) => {
    const session = currentSession();
    if (data.kind === "wanted" && session) {
      tell({ kind: "signed-in", session });
    } else if (data.kind === "signed-out") {
      signOut();
    } else if (data.kind === "signed-in" && isAsking && !session) {
      isAsking = false;
      signIn(data.session);
      answer.resolve(null);
      if (store.connection === "signed-out") {
        onLateSignIn();
      }
    }
  };

  if (isAsking) {
    tell({ kind: "wanted" });
    setTimeout(answer.resolve, ANSWER_TIMEOUT_MS);
    await answer.promise;
  }
}
