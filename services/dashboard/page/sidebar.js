// The sidebar: the tabs, whether the page is live, the theme, and signing out.

import { logo, row } from "./components.js";
import { el } from "./dom.js";
import { countNeeds } from "./needs.js";
import { signOutEverywhere } from "./session.js";
import { scheduleRedraw, store } from "./store.js";

/** The label of each view that has a tab. */
const TABS = {
  needs: "Needs you",
  review: "Review",
  agents: "Agents",
  tasks: "Tasks",
  files: "Files",
  cost: "Cost",
  prompts: "Prompts",
  floor: "Floor",
  stream: "Stream",
};
const THEMES = ["auto", "light", "dark"];

export function currentTheme() {
  return localStorage.getItem("theme") ?? "auto";
}

/** @param {string} currentView */
export function sidebar(currentView) {
  const { viewer } = store;
  const tabs = Object.entries(TABS).map(([view, label]) => tab(view, label, currentView));
  const footer = el(
    "footer",
    {},
    connectionBadge(),
    viewer && el("span.viewer.muted", {}, `${viewer.member.name} in ${viewer.workspace}`),
    row(
      el("button.link-button", { type: "button", onclick: switchTheme }, `Theme: ${currentTheme()}`),
      el("button.link-button", { type: "button", onclick: signOutEverywhere }, "Sign out"),
    ),
  );
  return el("aside", {}, logo(), el("nav", { "aria-label": "Views" }, tabs), footer);
}

/**
 * @param {string} view
 * @param {string} label
 * @param {string} currentView
 */
function tab(view, label, currentView) {
  // The view `agent` belongs to the tab `agents`, and `task` to `tasks`.
  const isCurrent = view.startsWith(currentView);
  const count = tabCount(view);
  const attributes = { href: `#/${view}`, "aria-current": isCurrent && "page" };
  return el("a", attributes, label, count > 0 && el("b.tab-count", {}, count));
}

/** @param {string} view */
function tabCount(view) {
  if (view === "needs") return countNeeds(store.overview);
  if (view === "review") return store.overview?.stacks.reduce((sum, stack) => sum + stack.unshipped, 0) ?? 0;
  return 0;
}

function connectionBadge() {
  const attributes = { id: "connection" };
  if (store.connection === "live") return el("span.badge.good", attributes, "Live");
  if (store.connection === "lost") return el("span.badge.bad", attributes, "Disconnected");
  return el("span.badge.neutral", attributes, "Connecting");
}

function switchTheme() {
  const next = (THEMES.indexOf(currentTheme()) + 1) % THEMES.length;
  localStorage.setItem("theme", THEMES[next] ?? "auto");
  scheduleRedraw();
}
