// The ledger's events as they happen, newest first.

import { h } from "../dom.js";
import { empty, eventList, heading, isSought, search } from "../parts.js";
import { choose, store } from "../store.js";

const TOPICS = Object.entries({
  "": "All",
  status: "Status",
  delegation: "Tasks",
  lease: "Leases",
  escalation: "Decisions",
  mail: "Mail",
});

/** What was on show when the stream was held. @type {Told[]} */
let held = [];

export function streamView() {
  const { topic = "", isHeld } = store.choices;
  if (!isHeld) held = store.events;
  if (!held.length)
    return [heading("Stream", ""), empty("Nothing has happened yet", "Events appear here as they reach the ledger.")];
  const events = held.filter((event) => (!topic || event.service === topic) && isSought(event.agent, event.text));
  const hold = h(
    "button",
    { type: "button", "aria-pressed": String(Boolean(isHeld)), onclick: () => choose("isHeld", isHeld ? "" : "yes") },
    isHeld ? "Go on" : "Hold still",
  );
  const tab = (/** @type {[string, string]} */ [name, label]) =>
    h(
      "button",
      { type: "button", "aria-pressed": String(name === topic), onclick: () => choose("topic", name) },
      label,
    );
  return [
    heading("Stream", "Newest first", search("Find an event"), hold),
    h("div.actions.topics", {}, TOPICS.map(tab)),
    events.length ? eventList(events) : empty("Nothing matches", "Clear the search, or choose another topic."),
  ];
}
