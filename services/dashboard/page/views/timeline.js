// An agent's history: a chart with one lane for its lifecycle and one for its attempts, and a list of its events.

/** @import { FeedEvent, Timeline, Tone } from "../types.js" */

import { get } from "../api.js";
import { fetchCached } from "../cache.js";
import { badge, emptyState, loadingOrError, muted, row, toneOf } from "../components.js";
import { el } from "../dom.js";
import { formatTime } from "../format.js";
import { eventList } from "../lists.js";
import { setViewState, store } from "../store.js";

/** How many of the ledger's latest messages are searched at first, and what "Look further back" multiplies that by. */
const INITIAL_LOOKBACK_MESSAGES = 3000;
const LOOKBACK_FACTOR = 10;
const EVENTS_PER_PAGE = 30;
const MAX_LEGEND_STATES = 8;
/** How many of a lane's latest bars a screen reader names. */
const MAX_DESCRIBED_BARS = 12;

const LANE_HEIGHT_PX = 24;
const MIN_BAR_WIDTH_PERCENT = 0.3;
/**
 * The tones differ in height as well as in colour.
 * @type {Record<Tone, number>}
 */
const BAR_HEIGHTS_PX = { active: 22, bad: 22, warn: 15, good: 9, neutral: 2 };

/** @typedef {{ from: number, to: number }} Period Both ends are in milliseconds since the epoch. */
/** @typedef {Period & { tone: Tone, label: string }} Bar */

/** @param {string} agent */
export function timeline(agent) {
  const lookback = Number(store.viewState.lookback ?? INITIAL_LOOKBACK_MESSAGES);
  /** @type {() => Promise<Timeline>} */
  const load = () => get("timeline", { agent, recent: String(lookback) });
  const fetched = fetchCached(`timeline ${lookback}`, store.versions.events, load);
  if (!fetched.value) return loadingOrError(fetched);

  const { events, hasEarlier } = fetched.value;
  const onclick = () => setViewState("lookback", String(lookback * LOOKBACK_FACTOR));
  const lookFurther =
    hasEarlier && el("p.show-more", {}, el("button", { type: "button", onclick }, "Look further back"));
  if (events.length === 0) {
    return [emptyState("No recent events", "What the agent does will appear here."), lookFurther];
  }

  const describedEvents = events.filter((event) => event.text);
  return [chart(events.toReversed()), eventList(describedEvents, EVENTS_PER_PAGE), lookFurther];
}

/** @param {FeedEvent[]} events Oldest first. */
function chart(events) {
  const period = { from: Date.parse(events[0]?.ts ?? ""), to: Date.now() };
  const states = lifecycleBars(events, period.to);
  const attempts = attemptBars(events, period.to);
  if (states.length === 0 && attempts.length === 0) return null;

  const stateNames = [...new Set(states.map((bar) => bar.label))];
  const legend = row(stateNames.slice(0, MAX_LEGEND_STATES).map(badge));
  const axis = el("div.axis.muted", {}, el("span", {}, formatTime(period.from)), legend, el("span", {}, "now"));
  // The empty span fills the grid's column of labels, so that the axis is under the lanes.
  return el(
    "div.panel.padded.timeline",
    {},
    lane("Lifecycle", states, period),
    lane("Attempts", attempts, period),
    el("span"),
    axis,
  );
}

/**
 * Each state lasts until the next one begins.
 * @param {FeedEvent[]} events Oldest first.
 * @param {number} now
 */
function lifecycleBars(events, now) {
  /** @type {Bar[]} */
  const bars = [];
  for (const { ts, lifecycle } of events) {
    if (!lifecycle) continue;
    const time = Date.parse(ts);
    const previous = bars.at(-1);
    if (previous) {
      previous.to = time;
    }
    bars.push({ from: time, to: now, tone: toneOf(lifecycle), label: lifecycle });
  }
  return bars;
}

/**
 * Each attempt lasts from its claim until it is submitted or ends.
 * @param {FeedEvent[]} events Oldest first.
 * @param {number} now
 */
function attemptBars(events, now) {
  /** @type {Bar[]} */
  const bars = [];
  for (const { ts, kind, task } of events) {
    if (task && kind === "task_claimed") {
      bars.push({ from: Date.parse(ts), to: now, tone: "active", label: task });
    } else if (kind === "task_submitted" || kind === "task_attempt_ended") {
      const running = bars.find((bar) => bar.label === task && bar.to === now);
      if (running) {
        running.to = Date.parse(ts);
      }
    }
  }
  return bars;
}

/**
 * @param {string} name
 * @param {Bar[]} bars
 * @param {Period} period What the lane's whole width stands for.
 */
function lane(name, bars, period) {
  if (bars.length === 0) return null;
  const labels = bars.slice(-MAX_DESCRIBED_BARS).map((bar) => bar.label);
  const attributes = {
    width: "100%",
    height: LANE_HEIGHT_PX,
    role: "img",
    "aria-label": `${name}: ${labels.join(", ")}`,
  };
  const rectangles = bars.map((bar) => drawBar(bar, period));
  return [muted(name), el("svg", attributes, rectangles)];
}

/**
 * @param {Bar} bar
 * @param {Period} period
 */
function drawBar(bar, period) {
  const periodMs = Math.max(period.to - period.from, 1);
  const left = (100 * (bar.from - period.from)) / periodMs;
  const width = Math.max((100 * (bar.to - bar.from)) / periodMs, MIN_BAR_WIDTH_PERCENT);
  const height = BAR_HEIGHTS_PX[bar.tone];
  // One pixel is left below the bar for its outline.
  const shape = { x: `${left}%`, width: `${width}%`, y: LANE_HEIGHT_PX - 1 - height, height, rx: 2 };
  return el(`rect.${bar.tone}`, shape, el("title", {}, `${bar.label}, from ${formatTime(bar.from)}`));
}
