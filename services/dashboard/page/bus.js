// Talking to the gateway. The token is kept for this tab alone, and goes only in a header.

import { redraw, store } from "./store.js";

const EVENTS_KEPT = 500;
const RETRY_MS = 1000;
/** The gateway says something every four seconds. */
const SILENCE_MS = 15000;

export const repository = () => sessionStorage.getItem("repository");

/** @param {string} problem */
export function signOut(problem = "") {
  sessionStorage.clear();
  Object.assign(store, { connection: "signed-out", problem, hello: undefined, overview: undefined, events: [] });
  redraw();
}

/** @param {string} path @param {RequestInit} options */
async function request(path, options = {}, token = sessionStorage.getItem("token")) {
  const response = await fetch(`/dashboard/${path}`, { ...options, headers: { Authorization: `Bearer ${token}` } });
  if (response.ok) return response;
  const message = (await response.json().catch(() => ({}))).error?.message ?? response.statusText;
  if (response.status === 401 && token === sessionStorage.getItem("token")) signOut(message);
  throw new Error(message);
}

/** @template T @param {string} path @returns {Promise<T>} */
export const get = async (path) => (await request(path)).json();

/** @template T @param {string} verb Such as `delegation/show`. @param {object} body @returns {Promise<T>} */
export const call = async (verb, body) =>
  (await request(`call/${verb}`, { method: "POST", body: JSON.stringify(body) })).json();

/** @param {string} ticket */
export async function redeem(ticket) {
  const { token, repository } = await (await request("sign-in", { method: "POST" }, ticket)).json();
  sessionStorage.setItem("token", token);
  sessionStorage.setItem("repository", repository ?? "");
}

/** @param {string} frame */
function take(frame) {
  const [, name, data = ""] = frame.match(/^event: (\w+)\ndata: (.*)$/s) ?? [];
  if (name === "hello") store.hello = JSON.parse(data);
  if (name !== "update") return;
  const [status, update] = /** @type {[Status, Update]} */ (JSON.parse(data));
  const isBack = store.connection !== "live";
  const known = new Set(store.events.map((event) => event.cursor));
  store.events = [...update.events.filter((event) => event.text && !known.has(event.cursor)), ...store.events].slice(
    0,
    EVENTS_KEPT,
  );
  store.versions.tasks += Number(isBack || update.movesTasks);
  store.versions.events += Number(isBack || update.events.length > 0);
  Object.assign(store, { overview: { ...status, ...update, at: Date.now() }, connection: "live" });
  redraw();
}

/** @param {AbortController} watchdog */
async function listen(watchdog) {
  const wind = () => setTimeout(() => watchdog.abort(), SILENCE_MS);
  let [timer, rest] = [wind(), ""];
  const reader = (await request("feed", { signal: watchdog.signal })).body
    ?.pipeThrough(new TextDecoderStream())
    .getReader();
  for (
    let chunk = await reader?.read();
    chunk?.value && sessionStorage.getItem("token");
    chunk = await reader?.read()
  ) {
    clearTimeout(timer);
    timer = wind();
    const frames = (rest + chunk.value).split("\n\n");
    rest = frames.pop() ?? "";
    frames.forEach(take);
  }
}

/** Keeps the store up to date for as long as there is a token. */
export async function follow() {
  store.connection = "connecting";
  while (sessionStorage.getItem("token")) {
    const watchdog = new AbortController();
    const problem = await listen(watchdog).then(
      () => "",
      (error) => (error.name === "Error" ? error.message : ""),
    );
    watchdog.abort();
    if (!sessionStorage.getItem("token")) return;
    Object.assign(store, { connection: "lost", problem, lostAt: store.overview?.at ?? 0 });
    redraw();
    await new Promise((resolve) => setTimeout(resolve, RETRY_MS));
  }
}
