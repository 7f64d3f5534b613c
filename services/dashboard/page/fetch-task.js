// A whole task, for views that have only its id.

import { call } from "./api.js";
import { fetchCached } from "./cache.js";
import { store } from "./store.js";

/**
 * It is `undefined` until it has loaded.
 * @param {string} id
 */
export function fetchTask(id) {
  return fetchCached(`task ${id}`, store.versions.tasks, () => call("delegation/show", { id })).value?.task;
}
