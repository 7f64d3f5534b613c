// Numbers, times and money as text.

const MINUTE_SECONDS = 60;
const HOUR_SECONDS = 60 * MINUTE_SECONDS;
const DAY_SECONDS = 24 * HOUR_SECONDS;

const TIME_FORMAT = new Intl.DateTimeFormat(undefined, { timeStyle: "medium", hourCycle: "h23" });
const DATE_AND_TIME_FORMAT = new Intl.DateTimeFormat(undefined, {
  month: "short",
  day: "numeric",
  hour: "2-digit",
  minute: "2-digit",
  hourCycle: "h23",
});

/**
 * As in "1,200".
 * @param {number} number
 */
export function formatNumber(number) {
  return number.toLocaleString("en");
}

/**
 * As in "1.2K".
 * @param {number} number
 */
export function formatCompact(number) {
  return number.toLocaleString("en", { notation: "compact", maximumFractionDigits: 1 });
}

/**
 * As in "1 task" or "2 tasks".
 * @param {number} count
 * @param {string} noun
 */
export function formatCount(count, noun) {
  return `${formatNumber(count)} ${noun}${count === 1 ? "" : "s"}`;
}

/**
 * A small amount gets four decimals, so that it does not read as zero.
 * @param {number} usd
 */
export function formatDollars(usd) {
  const decimals = usd > 0 && usd < 0.1 ? 4 : 2;
  return `$${usd.toFixed(decimals)}`;
}

/** @param {number} ms */
export function formatDuration(ms) {
  const seconds = ms / 1000;
  if (seconds < 2 * MINUTE_SECONDS) return `${Math.round(seconds)} s`;
  if (seconds < 2 * HOUR_SECONDS) return `${Math.round(seconds / MINUTE_SECONDS)} min`;
  return `${formatCompact(seconds / HOUR_SECONDS)} h`;
}

/**
 * As in "5 min ago".
 * @param {number} seconds
 */
export function formatAge(seconds) {
  if (seconds < 2) return "just now";
  if (seconds < 2 * MINUTE_SECONDS) return `${Math.floor(seconds)} s ago`;
  if (seconds < 2 * HOUR_SECONDS) return `${Math.floor(seconds / MINUTE_SECONDS)} min ago`;
  if (seconds < 2 * DAY_SECONDS) return `${Math.floor(seconds / HOUR_SECONDS)} h ago`;
  return `${Math.floor(seconds / DAY_SECONDS)} days ago`;
}

/**
 * The local time, with the date unless that is today.
 * @param {string | number} time
 */
export function formatTime(time) {
  const date = new Date(time);
  const isToday = date.toDateString() === new Date().toDateString();
  const format = isToday ? TIME_FORMAT : DATE_AND_TIME_FORMAT;
  return format.format(date);
}
