// Requests to the gateway. The token is sent only in the `Authorization` header.

/** @import { ReplyOf, RequestOf, Verb } from "./types.js" */

import { currentToken, signIn, signOut } from "./session.js";

const UNREACHABLE = "The bus cannot be reached. Check that it is running, with `crewbus doctor`.";

/** A request that has failed. Its message is for the viewer. */
export class RequestError extends Error {
  /**
   * @param {string} message
   * @param {string} code The bus's code for it. After `unavailable`, the request may have been carried out all the same.
   */
  constructor(message, code) {
    super(message);
    this.code = code;
  }
}

/**
 * Exchanges the single-use ticket from the page's address for a token.
 * @param {string} ticket
 */
export async function signInWithTicket(ticket) {
  signIn(await readJson(await request("sign-in", { method: "POST" }, ticket)));
}

/**
 * Requests a route under `/dashboard/`. Any failure is thrown as a `RequestError`.
 * @param {string} path
 * @param {RequestInit} options
 */
export async function request(path, options = {}, token = currentToken()) {
  const headers = { Authorization: `Bearer ${token}` };
  const response = await fetch(`/dashboard/${path}`, { ...options, headers }).catch(unreachable);
  if (response.ok) return response;

  // A failure that does not come from the bus, such as a proxy's, may have no JSON body.
  const { error } = await response.json().catch(() => ({}));
  const message = error?.message ?? `Something between here and the bus has answered with HTTP ${response.status}.`;
  if (response.status === 401 && token === currentToken()) {
    signOut(message);
  }
  throw new RequestError(message, error?.code ?? "unavailable");
}

/** @returns {never} */
function unreachable() {
  throw new RequestError(UNREACHABLE, "unavailable");
}

/** @param {Response} response */
function readJson(response) {
  return response.json().catch(unreachable);
}

/**
 * Reads one of the routes that only the page uses. `types.d.ts` has the type of each reply.
 * @param {string} path
 * @param {Record<string, string>} query
 */
export async function get(path, query = {}) {
  return readJson(await request(`${path}?${new URLSearchParams(query)}`));
}

/**
 * @param {string} path
 * @param {unknown} body
 */
export async function post(path, body) {
  return readJson(await request(path, { method: "POST", body: JSON.stringify(body) }));
}

/**
 * Reads from the bus as the viewer. The gateway relays only the verbs that `requests.json` lists. A request that
 * changes something goes through a button of `controls.js` instead, so that it acts only once.
 * @template {Verb} V
 * @param {V} verb
 * @param {RequestOf<V>} body
 * @returns {Promise<ReplyOf<V>>}
 */
export function call(verb, body) {
  return post(`call/${verb}`, body);
}

/**
 * Like `call`, but gives `null` for something that does not exist.
 * @template {Verb} V
 * @param {V} verb
 * @param {RequestOf<V>} body
 */
export async function callIfFound(verb, body) {
  try {
    return await call(verb, body);
  } catch (error) {
    if (error instanceof RequestError && error.code === "not_found") return null;
    throw error;
  }
}

/** @param {unknown} error Whatever was thrown. */
export function errorMessage(error) {
  return error instanceof Error ? error.message : String(error);
}
