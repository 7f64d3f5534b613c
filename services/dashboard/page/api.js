// Requests to the gateway, and the token that they carry. The token is kept for this tab only, and is sent only in the
// `Authorization` header.

/** @import { ReplyOf, RequestOf, TaskNode, Timeline, Verb } from "./types.js" */

import { scheduleRedraw, store } from "./store.js";

export function currentToken() {
  return sessionStorage.getItem("token");
}

/** The repository in which `crewbus dashboard` was run, if any. New tasks belong to it. */
export function currentRepository() {
  return sessionStorage.getItem("repository");
}

/** @param {string} token */
export function signInWithToken(token) {
  sessionStorage.setItem("token", token);
}

/**
 * Exchanges the single-use ticket from the page's address for a token.
 * @param {string} ticket
 */
export async function signInWithTicket(ticket) {
  const response = await request("sign-in", { method: "POST" }, ticket);
  const { token, repository } = await response.json();
  signInWithToken(token);
  sessionStorage.setItem("repository", repository ?? "");
}

/** @param {string} reason It is shown on the sign-in form. */
export function signOut(reason = "") {
  sessionStorage.clear();
  store.connection = "signed-out";
  store.connectionError = reason;
  store.viewer = undefined;
  store.overview = undefined;
  store.events = [];
  scheduleRedraw();
}

/**
 * Requests a route under `/dashboard/`. A refusal is thrown as an `Error` with the bus's message.
 * @param {string} path
 * @param {RequestInit} options
 */
export async function request(path, options = {}, token = currentToken()) {
  const response = await fetch(`/dashboard/${path}`, { ...options, headers: { Authorization: `Bearer ${token}` } });
  if (response.ok) return response;

  // A failure that does not come from the bus, such as a proxy's, may have no JSON body.
  const body = await response.json().catch(() => ({}));
  const message = body.error?.message ?? response.statusText;
  if (response.status === 401 && token === currentToken()) {
    signOut(message);
  }
  throw new Error(message);
}

/**
 * Sends a request to the bus as the viewer. The gateway relays only the verbs that `requests.json` lists.
 * @template {Verb} V
 * @param {V} verb
 * @param {RequestOf<V>} body
 * @returns {Promise<ReplyOf<V>>}
 */
export async function call(verb, body) {
  const response = await request(`call/${verb}`, { method: "POST", body: JSON.stringify(body) });
  return response.json();
}

/** @returns {Promise<TaskNode[]>} Each task comes after all those that it waits for. */
export async function fetchUnfinishedTasks() {
  const response = await request("graph");
  return response.json();
}

/**
 * @param {string} agent
 * @param {number} recent How many of the ledger's latest messages to search.
 * @returns {Promise<Timeline>}
 */
export async function fetchTimeline(agent, recent) {
  const query = new URLSearchParams({ agent, recent: String(recent) });
  const response = await request(`timeline?${query}`);
  return response.json();
}

/** @param {unknown} error Whatever was thrown. */
export function errorMessage(error) {
  return error instanceof Error ? error.message : String(error);
}
