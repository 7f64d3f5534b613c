// The ledger's events as they happen, newest first.

/** @import { FeedEvent } from "../types.js" */

import { busMessage, emptyState, pageHeading, plainButton } from "../components.js";
import { el } from "../dom.js";
import { eventList, matchesSearch, searchBox } from "../lists.js";
import { isDeliberate } from "../steady.js";
import { setViewState, store } from "../store.js";

/** The label of each filter, by the service whose events it shows. */
const TOPICS = {
  "": "All",
  status: "Status",
  delegation: "Tasks",
  lease: "Leases",
  escalation: "Decisions",
  mail: "Mail",
};

/**
 * The store's events, or while the stream is paused, those that it had at that moment.
 * @type {FeedEvent[]}
 */
let events = [];

export function streamView() {
  const isPaused = Boolean(store.viewState.paused);
  if (!isPaused) {
    events = store.events;
  }
  if (events.length === 0) {
    const empty = store.hasEarlierEvents
      ? emptyState("No recent events", "New ones appear here. The ledger has the earlier ones:", "crewbus log")
      : emptyState("Nothing has happened yet", "Events appear here as they reach the ledger.");
    return [pageHeading("Stream"), empty];
  }

  const togglePause = (/** @type {Event} */ click) =>
    isDeliberate(click) && setViewState("paused", isPaused ? "" : "yes");
  const pauseButton = plainButton(isPaused ? "Resume" : "Pause", togglePause, { "aria-pressed": String(isPaused) });
  const topic = store.viewState.topic ?? "";
  const topicButtons = Object.entries(TOPICS).map(([service, label]) => {
    const onclick = () => setViewState("topic", service);
    return el("button", { type: "button", "aria-pressed": String(service === topic), onclick }, label);
  });
  const isWanted = (/** @type {FeedEvent} */ event) =>
    (!topic || event.service === topic) && matchesSearch(event.agent, event.text);
  const shown = events.filter((event) => event.kind === "gap" || isWanted(event));
  return [
    pageHeading("Stream", "Newest first", searchBox("Find an event"), pauseButton),
    el("div.actions.topics", {}, topicButtons),
    shown.length > 0 ? eventList(shown) : emptyState("Nothing matches", "Clear the search, or choose another topic."),
    store.hasEarlierEvents && el("p.muted.footnote", {}, busMessage("`crewbus log` has the earlier events.")),
  ];
}
