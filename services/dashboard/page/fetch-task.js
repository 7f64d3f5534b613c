// A whole task, for views that have only its id.

import { call } from "./api.js";
import { fetchCached } from "./cache.js";
import { store } from "./store.js";

/** @param {string} id */
export function fetchTask(id) {
  return fetchCached(`task ${id}`, store.versions.tasks, async () => (await call("delegation/show", { id })).task);
}
