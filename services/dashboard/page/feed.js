// Keeps the store up to date from `/dashboard/feed`, a stream of server-sent events. It is read with `fetch` because
// `EventSource` cannot send the token in a header.

/** @import { FeedEvent, Status, Timeline, Update } from "./types.js" */

import { RequestError, request } from "./api.js";
import { currentToken } from "./session.js";
import { scheduleRedraw, store } from "./store.js";

const MAX_EVENTS = 500;
/** A cursor is a row of numbers, which this compares by value. */
const CURSOR_ORDER = new Intl.Collator("en", { numeric: true });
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
      // The banner already says that the bus cannot be reached.
      if (error instanceof RequestError && error.code !== "unavailable") {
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
    const query = new URLSearchParams(store.overview && { cursor: store.overview.cursor });
    const response = await request(`feed?${query}`, { signal: connection.signal });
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
  } else if (name === "history") {
    /** @type {Timeline} */
    const history = JSON.parse(data);
    store.hasEarlierEvents = history.hasEarlier;
    addEvents(history.events);
    scheduleRedraw();
  }
}

/** @param {FeedEvent[]} events Some may be here already. */
function addEvents(events) {
  if (events.length === 0) return;
  const byCursor = new Map([...events, ...store.events].map((event) => [event.cursor, event]));
  const described = [...byCursor.values()].filter((event) => event.text);
  described.sort((first, second) => CURSOR_ORDER.compare(second.cursor, first.cursor));
  store.events = described.slice(0, MAX_EVENTS);
  store.hasEarlierEvents ||= described.length > MAX_EVENTS;
}

/**
 * A stand-in for the events that are missing after a cursor.
 * @param {string} cursor
 * @returns {FeedEvent}
 */
function gapAfter(cursor) {
  const text = "Some events are left out here. `crewbus log` has them all.";
  return {
    kind: "gap",
    cursor: `${cursor} gap`,
    text,
    ts: "",
    agent: "",
    by: null,
    service: "",
    task: null,
    lifecycle: null,
  };
}

/**
 * @param {Status} status
 * @param {Update} update
 */
function applyUpdate(status, update) {
  const previousCursor = store.overview?.cursor ?? "0";
  const wasLedgerRestored = CURSOR_ORDER.compare(update.cursor, previousCursor) < 0;
  if (wasLedgerRestored) {
    store.events = [];
  }
  addEvents(update.events);
  addEvents(update.has_gap_before ? [gapAfter(previousCursor)] : []);
  addEvents(update.has_gap_after ? [gapAfter(update.events[0]?.cursor ?? previousCursor)] : []);

  // Anything may have changed while the page was not connected.
  const hasJustConnected = store.connection !== "live";
  if (hasJustConnected || update.moves_tasks) {
    store.versions.tasks += 1;
  }
  if (hasJustConnected || update.events.length > 0) {
    store.versions.events += 1;
  }

  const registrations = new Map(update.registered.map((registration) => [registration.name, registration]));
  store.overview = { ...status, ...update, registrations, receivedAt: Date.now() };
  store.connection = "live";
  scheduleRedraw();
}
