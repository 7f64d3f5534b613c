// The frame round every view: signing in, the navigation, and whether what is shown is live.

import { follow, redeem, signOut } from "./bus.js";
import { h, patch } from "./dom.js";
import { clock, empty } from "./parts.js";
import { fetched, redraw, store } from "./store.js";
import { agentView } from "./views/agent.js";
import { agentsView } from "./views/agents.js";
import { costView } from "./views/cost.js";
import { filesView } from "./views/files.js";
import { floorView } from "./views/floor.js";
import { needsView } from "./views/needs.js";
import { promptsView } from "./views/prompts.js";
import { streamView } from "./views/stream.js";
import { taskView } from "./views/task.js";
import { tasksView } from "./views/tasks.js";

/** @type {Map<string, (overview: Overview, id: string) => Child>} */
const VIEWS = new Map(
  Object.entries({
    needs: needsView,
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
const TABS = Object.entries({
  needs: "Needs you",
  agents: "Agents",
  tasks: "Tasks",
  files: "Files",
  cost: "Cost",
  prompts: "Prompts",
  floor: "Floor",
  stream: "Stream",
});
const THEMES = ["auto", "light", "dark"];

const brand = () =>
  h("div.brand", {}, h("img", { src: "/dashboard/page/icon.svg", alt: "", width: 26, height: 26 }), "crewbus");

function signInView() {
  const onsubmit = (/** @type {Event} */ event) => {
    event.preventDefault();
    sessionStorage.setItem(
      "token",
      String(new FormData(/** @type {HTMLFormElement} */ (event.target)).get("token")).trim(),
    );
    follow();
    redraw();
  };
  return h(
    "main.sign-in",
    { "data-key": "sign-in" },
    h(
      "form.panel",
      { onsubmit },
      brand(),
      h("h1", {}, "Sign in"),
      store.problem && h("p.problem", { role: "alert" }, store.problem),
      h("p.muted", {}, "This opens the dashboard signed in:"),
      h("code.command", {}, "crewbus dashboard"),
      h(
        "label",
        {},
        "Or paste a token",
        h("input", { name: "token", type: "password", required: true, autocomplete: "off", pattern: "[ -~]+" }),
      ),
      h("button.primary", { type: "submit" }, "Sign in"),
    ),
  );
}

/** @param {string} view */
function navigation(view) {
  const { hello, overview, connection } = store;
  const tab = (/** @type {[string, string]} */ [name, label]) => {
    const waiting = name === "needs" && overview?.needs_you.length;
    return h(
      "a",
      { href: `#/${name}`, "aria-current": name.startsWith(view) && "page" },
      label,
      Boolean(waiting) && h("b.count", {}, waiting),
    );
  };
  const theme = localStorage.getItem("theme") ?? "auto";
  const nextTheme = () => {
    localStorage.setItem("theme", THEMES[(THEMES.indexOf(theme) + 1) % THEMES.length] ?? "auto");
    redraw();
  };
  const [tone, word] =
    connection === "live"
      ? ["good", "Live"]
      : connection === "lost"
        ? ["bad", "Disconnected"]
        : ["quiet", "Connecting"];
  return h(
    "aside",
    {},
    brand(),
    h("nav", { "aria-label": "Views" }, TABS.map(tab)),
    h(
      "footer",
      {},
      h(`span.badge.${tone}`, { id: "connection" }, word),
      hello && h("span.who.muted", {}, `${hello.member.name} in ${hello.workspace}`),
      h(
        "span.spaced",
        {},
        h("button.plain", { type: "button", onclick: nextTheme }, `Theme: ${theme}`),
        h("button.plain", { type: "button", onclick: () => signOut() }, "Sign out"),
      ),
    ),
  );
}

function lostBanner() {
  const since = store.lostAt ? `What you see is from ${clock(store.lostAt)}.` : "";
  return h(
    "p.banner",
    { role: "alert" },
    h("b", {}, "Disconnected from the bus. "),
    `${since} Trying again… ${store.problem}`,
  );
}

/** @param {string} text */
function decoded(text) {
  try {
    return decodeURIComponent(text);
  } catch {
    return text;
  }
}

store.draw = () => {
  const [, view = "needs", id = ""] = location.hash.split("/");
  const { overview, connection } = store;
  const content =
    overview && (VIEWS.get(view)?.(overview, decoded(id)) ?? empty("There is no such page", "Choose a view."));
  const main = h(
    "main",
    { "data-key": location.hash },
    connection === "lost" && lostBanner(),
    h(`div.view.${connection === "lost" ? "stale" : ""}`, {}, content),
  );
  const app = document.getElementById("app");
  if (app) patch(app, h("div", { id: "app" }, connection === "signed-out" ? signInView() : [navigation(view), main]));
  document.documentElement.dataset.theme = localStorage.getItem("theme") ?? "auto";
  const waiting =
    connection === "lost" ? "(offline) " : overview?.needs_you.length ? `(${overview.needs_you.length}) ` : "";
  document.title = `${waiting}crewbus`;
};

async function start() {
  const ticket = location.hash.match(/^#ticket=([\w-]+)$/)?.[1];
  let problem = "";
  if (ticket) {
    history.replaceState(null, "", "#/needs");
    problem = await redeem(ticket).then(
      () => "",
      (error) => error.message,
    );
  }
  if (sessionStorage.getItem("token")) follow();
  else signOut(problem);
  redraw();
}

addEventListener("hashchange", () => {
  if (location.hash.startsWith("#ticket=")) return location.reload();
  store.choices = {};
  fetched.clear();
  store.draw();
  scrollTo(0, 0);
  document.querySelector("h1")?.focus({ preventScroll: true });
});
// The ages change, and the views that show usage fetch it again.
setInterval(() => document.hidden || redraw(), 1000);
start();
