// An agent's past: a bar for its lifecycle, one for its attempts, and its events.

import { get } from "../bus.js";
import { h } from "../dom.js";
import { badge, clock, empty, eventList, toneOf, waiting } from "../parts.js";
import { choose, remote, store } from "../store.js";

/** Of the ledger's messages. Looking further back multiplies it by ten. */
const FIRST_STRETCH = 3000;
/** Heights differ as well as colours. @type {Record<Tone, number>} */
const HEIGHTS = { active: 22, bad: 22, warn: 15, good: 9, quiet: 2 };

/** @typedef {{ from: number, to: number, tone: Tone, label: string }} Span */

/** @param {Told[]} events Oldest first. @param {number} now */
function spans(events, now) {
  /** @type {[Span[], Span[]]} */
  const [states, attempts] = [[], []];
  for (const { ts, lifecycle, kind, task } of events) {
    const [from, last] = [Date.parse(ts), states.at(-1)];
    if (lifecycle && last) last.to = from;
    if (lifecycle) states.push({ from, to: now, tone: toneOf(lifecycle), label: lifecycle });
    const open = attempts.find((span) => span.label === task && span.to === now);
    if (open && ["task_submitted", "task_attempt_ended"].includes(kind)) open.to = from;
    if (task && kind === "task_claimed") attempts.push({ from, to: now, tone: "active", label: task });
  }
  return { states, attempts };
}

/** @param {Told[]} events Oldest first. */
function chart(events) {
  const [start, now] = [Date.parse(events[0]?.ts ?? ""), Date.now()];
  const { states, attempts } = spans(events, now);
  const percent = (/** @type {number} */ time) => (100 * (time - start)) / Math.max(now - start, 1);
  const bar = (/** @type {Span} */ { from, to, tone, label }) =>
    h(
      `rect.${tone}`,
      {
        x: `${percent(from)}%`,
        width: `${Math.max(percent(to) - percent(from), 0.3)}%`,
        y: 23 - HEIGHTS[tone],
        height: HEIGHTS[tone],
        rx: 2,
      },
      h("title", {}, `${label}, from ${clock(from)}`),
    );
  const lane = (/** @type {string} */ name, /** @type {Span[]} */ all) =>
    all.length > 0 && [
      h("span.muted", {}, name),
      h(
        "svg",
        {
          width: "100%",
          height: 24,
          role: "img",
          "aria-label": `${name}: ${all
            .map((span) => span.label)
            .slice(-12)
            .join(", ")}`,
        },
        all.map(bar),
      ),
    ];
  const legend = [...new Set(states.map((span) => span.label))].slice(0, 8).map(badge);
  return (
    states.length + attempts.length > 0 &&
    h(
      "div.panel.padded.lanes",
      {},
      lane("Lifecycle", states),
      lane("Attempts", attempts),
      h("span"),
      h("div.axis.muted", {}, h("span", {}, clock(start)), h("span.spaced", {}, legend), h("span", {}, "now")),
    )
  );
}

/** @param {string} id */
export function timeline(id) {
  const recent = Number(store.choices.recent ?? FIRST_STRETCH);
  const past = remote(
    `timeline ${recent}`,
    store.versions.events,
    () =>
      /** @type {Promise<{ events: Told[], hasEarlier: boolean }>} */ (
        get(`timeline?${new URLSearchParams({ agent: id, recent: String(recent) })}`)
      ),
  );
  if (!past.value) return waiting(past);
  const { events, hasEarlier } = past.value;
  return [
    events.length
      ? [
          chart(events.toReversed()),
          eventList(
            events.filter((event) => event.text),
            30,
          ),
        ]
      : empty("Nothing lately", "What it does will appear here."),
    hasEarlier &&
      h(
        "p.more",
        {},
        h("button", { type: "button", onclick: () => choose("recent", String(recent * 10)) }, "Look further back"),
      ),
  ];
}
