// Keeps the store up to date from `/dashboard/feed`, a stream of server-sent events. It is read with `fetch` because
// `EventSource` cannot send the token in a header.

/** @import { Status, Update } from "./types.js" */

import { currentToken, request } from "./api.js";
import { scheduleRedraw, store } from "./store.js";

const MAX_EVENTS = 500;
const RECONNECT_DELAY_MS = 1000;
/** The gateway sends a keep-alive every four seconds, so a silence this long means that the connection is dead. */
const IDLE_TIMEOUT_MS = 15000;

/** Reads the feed, and reconnects whenever it breaks, until the viewer is signed out. */
export async function followFeed() {
  store.connection = "connecting";
  while (currentToken()) {
    let refusal = "";
    try {
      await readFeed();
    } catch (error) {
      // A plain `Error` has the bus's own explanation. The browser's, such as "Failed to fetch", would add nothing.
      if (error instanceof Error && error.name === "Error") {
        refusal = error.message;
      }
    }
    if (!currentToken()) return;

    store.connection = "lost";
    store.connectionError = refusal;
    store.staleSince = store.overview?.receivedAt ?? 0;
    scheduleRedraw();
    await new Promise((resolve) => setTimeout(resolve, RECONNECT_DELAY_MS));
  }
}

/** Reads one connection until it ends or goes silent, or the viewer is signed out. */
async function readFeed() {
  const connection = new AbortController();
  const startIdleTimer = () => setTimeout(() => connection.abort(), IDLE_TIMEOUT_MS);
  let idleTimer = startIdleTimer();
  try {
    const response = await request("feed", { signal: connection.signal });
    if (!response.body) return;
    const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();

    let incomplete = "";
    while (true) {
      const chunk = await reader.read();
      if (chunk.done || !currentToken()) return;
      clearTimeout(idleTimer);
      idleTimer = startIdleTimer();

      const messages = (incomplete + chunk.value).split("\n\n");
      incomplete = messages.pop() ?? "";
      for (const message of messages) {
        handleMessage(message);
      }
    }
  } finally {
    clearTimeout(idleTimer);
    connection.abort();
  }
}

/** @param {string} message One server-sent event, or a keep-alive, which is ignored. */
function handleMessage(message) {
  const [, name, data = ""] = message.match(/^event: (\w+)\ndata: (.*)$/s) ?? [];
  if (name === "hello") {
    store.viewer = JSON.parse(data);
  } else if (name === "update") {
    const [status, update] = JSON.parse(data);
    applyUpdate(status, update);
  }
}

/**
 * @param {Status} status
 * @param {Update} update
 */
function applyUpdate(status, update) {
  // A new connection begins with recent events, some of which may be here already.
  const knownCursors = new Set(store.events.map((event) => event.cursor));
  const newEvents = update.events.filter((event) => event.text && !knownCursors.has(event.cursor));
  store.events = [...newEvents, ...store.events].slice(0, MAX_EVENTS);

  // Anything may have changed while the page was not connected.
  const hasJustConnected = store.connection !== "live";
  if (hasJustConnected || update.movesTasks) {
    store.versions.tasks += 1;
  }
  if (hasJustConnected || update.events.length > 0) {
    store.versions.events += 1;
  }

  store.overview = { ...status, ...update, receivedAt: Date.now() };
  store.connection = "live";
  scheduleRedraw();
}
