// The page's state. Whatever changes it calls `scheduleRedraw`, and the whole page is then drawn again from it.

/** @import { FeedEvent, Overview, Role, Viewer } from "./types.js" */

export const store = {
  /** @type {Viewer | undefined} */
  viewer: undefined,
  /** @type {Overview | undefined} */
  overview: undefined,
  /**
   * The latest events, newest first.
   * @type {FeedEvent[]}
   */
  events: [],
  /** Whether the ledger may have events from before those. */
  hasEarlierEvents: true,
  /** @type {"connecting" | "live" | "lost" | "signed-out"} */
  connection: "connecting",
  /** Why the connection was lost, or why the viewer was signed out. */
  connectionError: "",
  /** When the last update arrived before the connection was lost, or 0 if none did. */
  staleSince: 0,
  /** These counters rise when a task changes and when any event arrives. Views use them to know when to fetch again. */
  versions: { tasks: 0, events: 0 },
  /**
   * What the viewer has chosen in this view, such as a filter. Each address has its own, so Back brings it back.
   * @type {Record<string, string>}
   */
  viewState: {},
  /**
   * What the viewer has typed and not sent yet, by the field that it belongs to.
   * @type {Map<string, string>}
   */
  drafts: new Map(),
  /** Draws the page. `main.js` sets it. */
  draw: () => {},
};

let isRedrawScheduled = false;

/** It uses a timer because animation frames stop in a hidden tab, where the count in the title must stay correct. */
export function scheduleRedraw() {
  if (isRedrawScheduled) return;
  isRedrawScheduled = true;
  setTimeout(() => {
    isRedrawScheduled = false;
    store.draw();
  });
}

/**
 * @param {string} name
 * @param {string} value
 */
export function setViewState(name, value) {
  store.viewState[name] = value;
  scheduleRedraw();
}

/**
 * Whether the bus is connected and the viewer has one of these roles. The Chief passes whatever the roles are.
 * @param {Role[]} roles
 */
export function canActAs(roles) {
  if (store.connection !== "live" || !store.viewer) return false;
  return store.viewer.member.roles.some((role) => role === "chief" || roles.includes(role));
}
