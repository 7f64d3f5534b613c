// Data that the feed does not carry. A view asks for it each time that it is drawn, and gets the latest result at once.
// Fetching happens in the background, and the page is drawn again when it ends.

/** @import { Fetched, ReplyOf, RequestOf, Verb } from "./types.js" */

import { call, errorMessage } from "./api.js";
import { scheduleRedraw, store } from "./store.js";

const POLL_INTERVAL_MS = 5000;
const RETRY_INTERVAL_MS = 2000;

/** @typedef {Fetched<unknown> & { version: number | string, isBusy: boolean, triedAt?: number }} Entry */

/** @type {Map<string, Entry>} */
const entries = new Map();

export function clearCache() {
  entries.clear();
}

/**
 * Returns what `load` last returned for this key, and calls it again if `version` has changed since.
 * @template T
 * @param {string} key
 * @param {number | string} version
 * @param {(previous: T | undefined) => Promise<T>} load
 */
export function fetchCached(key, version, load) {
  const entry = entries.get(key) ?? { version: -1, isBusy: false };
  entries.set(key, entry);
  const isRetryDue = entry.error !== undefined && entry.triedAt !== tick(RETRY_INTERVAL_MS);
  if ((entry.version !== version || isRetryDue) && !entry.isBusy && store.connection === "live") {
    entry.version = version;
    entry.triedAt = tick(RETRY_INTERVAL_MS);
    refresh(entry, () => load(/** @type {T | undefined} */ (entry.value)));
  }
  return /** @type {Fetched<T>} */ (entry);
}

/**
 * Returns the latest reply to a request, which is sent again every few seconds while a view asks for it. It is for data
 * whose changes the feed does not announce.
 * @template {Verb} V
 * @param {V} verb
 * @param {RequestOf<V>} body
 * @returns {Fetched<ReplyOf<V>>}
 */
export function poll(verb, body) {
  return fetchCached(verb + JSON.stringify(body), tick(POLL_INTERVAL_MS), () => call(verb, body));
}

/**
 * A version that changes once in each interval.
 * @param {number} intervalMs
 */
export function tick(intervalMs) {
  return Math.floor(Date.now() / intervalMs);
}

/**
 * Like `fetchCached`, for something that never changes once it exists. `load` returns `null` until then.
 * @template T
 * @param {string} key
 * @param {() => Promise<T | null>} load
 */
export function fetchOnce(key, load) {
  const entry = entries.get(key);
  return fetchCached(key, entry?.value ? entry.version : tick(RETRY_INTERVAL_MS), load);
}

/**
 * @param {Entry} entry
 * @param {() => Promise<unknown>} load
 */
async function refresh(entry, load) {
  const startedAt = performance.now();
  entry.isBusy = true;
  try {
    entry.value = await load();
    entry.error = undefined;
  } catch (error) {
    entry.error = errorMessage(error);
  }
  scheduleRedraw();

  // Resting for twice as long as the fetch took keeps a busy bus from spending more than a third of its time on it.
  const restMs = 2 * (performance.now() - startedAt);
  await new Promise((resolve) => setTimeout(resolve, restMs));
  entry.isBusy = false;
  scheduleRedraw();
}
