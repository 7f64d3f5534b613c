// The page's entry point. It signs in, and draws the view that the address names, such as `#/task/t-1`.
//
// `feed.js` keeps the state in `store.js` up to date. A view, in `views/`, is a function from that state to elements,
// and `dom.js` patches the page to match them. The buttons that change something on the bus are in `actions/`, and
// `controls.js` says how to add one.

/** @import { Child, Overview } from "./types.js" */

import { errorMessage, signInWithTicket } from "./api.js";
import { clearCache } from "./cache.js";
import { emptyState } from "./components.js";
import { el, update } from "./dom.js";
import { followFeed } from "./feed.js";
import { formatTime } from "./format.js";
import { listenForShortcuts } from "./keyboard.js";
import { countNeeds } from "./needs.js";
import { forgetOldMarks } from "./review/marks.js";
import { currentToken, joinOtherTabs, signOut } from "./session.js";
import { currentTheme, sidebar } from "./sidebar.js";
import { drawSteadily, releaseCard, trackPointer } from "./steady.js";
import { scheduleRedraw, store } from "./store.js";
import { agentView } from "./views/agent.js";
import { agentsView } from "./views/agents.js";
import { costView } from "./views/cost.js";
import { filesView } from "./views/files.js";
import { floorView } from "./views/floor.js";
import { needsYouView } from "./views/needs-you.js";
import { promptsView } from "./views/prompts.js";
import { reviewView } from "./views/review.js";
import { signInView } from "./views/sign-in.js";
import { streamView } from "./views/stream.js";
import { taskView } from "./views/task.js";
import { tasksView } from "./views/tasks.js";

/** The page is redrawn this often even with no update, so that ages advance and polled data is fetched again. */
const REDRAW_INTERVAL_MS = 1000;

/** @type {Map<string, (overview: Overview, id: string) => Child>} */
const VIEWS = new Map(
  Object.entries({
    needs: needsYouView,
    review: reviewView,
    agents: agentsView,
    agent: agentView,
    tasks: tasksView,
    task: taskView,
    files: filesView,
    cost: costView,
    prompts: promptsView,
    floor: floorView,
    stream: streamView,
  }),
);

/**
 * What the viewer has chosen in each entry of the tab's history, by the id that the entry is given.
 * @type {Map<string, Record<string, string>>}
 */
const viewStates = new Map();
/** The address whose view is on screen. It lags `location.hash` until the browser has announced the change. */
let shownAddress = "";

function draw() {
  const [, view = "needs", id = ""] = shownAddress.split("/");
  const content = store.connection === "signed-out" ? signInView() : [sidebar(view), mainArea(view, decodeId(id))];
  const app = document.getElementById("app");
  if (app) {
    drawSteadily((held) => update(app, el("div", { id: "app" }, content), held));
  }
  document.documentElement.dataset.theme = currentTheme();
  document.title = pageTitle();
}

/** @param {string} id */
function decodeId(id) {
  try {
    return decodeURIComponent(id);
  } catch {
    return id; // An address that was typed by hand may have a bare `%`.
  }
}

/**
 * @param {string} view
 * @param {string} id
 */
function mainArea(view, id) {
  const isLost = store.connection === "lost";
  const content = el(isLost ? "div.view.stale" : "div.view", {}, viewContent(view, id));
  return el("main", { "data-key": shownAddress }, isLost && disconnectedBanner(), content);
}

/**
 * @param {string} view
 * @param {string} id
 */
function viewContent(view, id) {
  if (!store.overview) return null;
  const drawView = VIEWS.get(view);
  if (!drawView) return emptyState("There is no such page", "Choose a view.");
  return drawView(store.overview, id);
}

function disconnectedBanner() {
  const age = store.staleSince ? `What you see is from ${formatTime(store.staleSince)}.` : "";
  return el(
    "p.banner",
    { role: "alert" },
    el("b", {}, "Disconnected from the bus. "),
    `${age} Trying again… ${store.connectionError}`,
  );
}

function pageTitle() {
  if (store.connection === "lost") return "(offline) crewbus";
  const needCount = countNeeds(store.overview);
  return needCount > 0 ? `(${needCount}) crewbus` : "crewbus";
}

function enterHistoryEntry() {
  const entryId = history.state ?? crypto.randomUUID();
  history.replaceState(entryId, "");
  store.viewState = viewStates.get(entryId) ?? {};
  viewStates.set(entryId, store.viewState);
  shownAddress = location.hash;
}

function onNavigate() {
  // A ticket is read only when the page loads.
  if (location.hash.startsWith("#ticket=")) {
    location.reload();
    return;
  }
  enterHistoryEntry();
  clearCache();
  releaseCard();
  draw();
  scrollTo(0, 0);
  document.querySelector("h1")?.focus({ preventScroll: true });
}

async function start() {
  let signInError = "";
  const ticket = location.hash.match(/^#ticket=([\w-]+)$/)?.[1];
  if (ticket) {
    history.replaceState(null, "", "#/needs");
    try {
      await signInWithTicket(ticket);
    } catch (error) {
      signInError = errorMessage(error);
    }
  }

  enterHistoryEntry();
  await joinOtherTabs(followFeed);
  if (currentToken()) {
    followFeed();
  } else {
    signOut(signInError);
  }
  scheduleRedraw();
}

store.draw = draw;
addEventListener("hashchange", onNavigate);
listenForShortcuts();
trackPointer(scheduleRedraw);
forgetOldMarks();
setInterval(() => {
  if (!document.hidden) {
    scheduleRedraw();
  }
}, REDRAW_INTERVAL_MS);
start();
