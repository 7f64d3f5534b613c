// What the viewer can do. The bus decides whether they may; a disabled button only spares them the refusal.

import { call, repository } from "./bus.js";
import { h } from "./dom.js";
import { may } from "./store.js";

const TOAST_MS = 6000;
let toastTimer = 0;

/** @param {string} text */
function toast(text, isBad = false) {
  const holder = document.getElementById("toast");
  holder?.replaceChildren(h(`p.${isBad ? "bad" : "good"}`, {}, text));
  clearTimeout(toastTimer);
  toastTimer = setTimeout(() => holder?.replaceChildren(), isBad ? 3 * TOAST_MS : TOAST_MS);
}

/** @param {() => Promise<string>} act Gives what to say. */
const attempt = (act) => act().then(toast, (error) => toast(error.message, true));

/** @param {string} label @param {string} name @param {Attributes} attributes */
const field = (label, name, attributes = {}) =>
  h("label", {}, label, h(attributes.rows ? "textarea" : "input", { name, autocomplete: "off", ...attributes }));

/**
 * A dialog that stays open, with what was typed, if the bus refuses.
 * @param {string} title @param {string} verb @param {Child[]} body
 * @param {(form: Record<string, string | undefined>) => Promise<string>} act
 */
function ask(title, verb, body, act) {
  const [problem, submit] = [h("p.problem", { role: "alert" }), h("button.primary", { type: "submit" }, verb)];
  const onsubmit = async (/** @type {Event} */ event) => {
    event.preventDefault();
    const entries = [...new FormData(/** @type {HTMLFormElement} */ (event.target))];
    submit.toggleAttribute("disabled", true);
    await act(Object.fromEntries(entries.map(([name, value]) => [name, String(value).trim() || undefined]))).then(
      (said) => {
        dialog.close();
        toast(said);
      },
      (error) => problem.replaceChildren(error.message),
    );
    submit.toggleAttribute("disabled", false);
  };
  const back = h("button", { type: "button", onclick: () => dialog.close() }, "Back");
  const form = h("form", { onsubmit }, h("h2", {}, title), body, problem, h("div.actions", {}, back, submit));
  const dialog = /** @type {HTMLDialogElement} */ (
    h("dialog", { "aria-label": title, onclose: () => dialog.remove() }, form)
  );
  document.body.append(dialog);
  dialog.showModal();
}

/** @param {string} label @param {boolean} isAllowed @param {() => unknown} onclick */
const button = (label, isAllowed, onclick, style = "") =>
  h(`button.${style}`, { type: "button", "data-key": label, disabled: !isAllowed, onclick }, label);

/** @param {string} verb @param {object} body @param {string} said */
const send = (verb, body, said) => call(verb, body).then(() => said);

/** @param {string} id @param {string} label @param {string | undefined} note */
export const decide = (id, label, note) =>
  attempt(async () => {
    const { problems } = /** @type {{ problems?: string[] }} */ (await call("escalation/decide", { id, label, note }));
    if (problems) throw new Error(`Decided, but not carried out: ${problems.join("; ")}`);
    return `Decided: ${label}`;
  });

/** The fence is that of the attempt on show, so a verdict cannot land on a later one. @param {Card | Task} task */
export const verdictButtons = ({ id, fence }) =>
  [true, false].map((passed) => {
    const verb = passed ? "Pass" : "Send back";
    const evidence = field(passed ? "What you saw" : "What the next attempt should put right", "evidence", {
      rows: 3,
      required: true,
    });
    const act = () =>
      ask(`${verb}: ${id}`, verb, [evidence], (form) =>
        send("delegation/verify", { id, fence, passed, ...form }, `${id} is ${passed ? "passed" : "sent back"}`),
      );
    return button(verb, may("judge"), act, passed ? "primary" : "");
  });

/** @param {string} id */
export const cancelButton = (id) =>
  button(
    "Cancel task",
    may(),
    () =>
      ask(`Cancel ${id}?`, "Cancel task", [field("Why", "reason")], (form) =>
        send("delegation/cancel", { id, ...form }, `${id} is canceled`),
      ),
    "danger",
  );

/** @param {string} id */
export const reopenButton = (id) =>
  button("Try again", may(), () => attempt(() => send("delegation/reopen", { id }, `${id} is reopened`)));

/** @param {string} id */
export function replyButton(id) {
  const reply = () =>
    ask(`Reply about ${id}`, "Reply", [field("Your answer", "answer", { rows: 3, required: true })], (form) =>
      send("delegation/reply", { id, ...form }, `${id} has your answer`),
    );
  return button("Reply", may("agent", "judge", "operator", "supervisor"), reply, "primary");
}

/** @param {string[]} resources */
export const forceButton = (resources) => {
  const warning = h("p.muted", {}, "Its holder may still be writing.");
  return button("End lease", may(), () =>
    ask("End this lease?", "End lease", [warning], () => send("lease/force", { resources }, "The lease has ended")),
  );
};

export function addTaskButton() {
  const words = (text = "") =>
    text
      .split(/[\n,]/)
      .map((word) => word.trim())
      .filter(Boolean);
  const priorities = ["low", "normal", "high", "critical"].map((name) =>
    h("option", { selected: name === "normal" }, name),
  );
  const fields = () => [
    field("Title", "title", { required: true, maxlength: 500 }),
    field("Done when", "criteria", { rows: 2 }),
    repository() && field("Files, one path or glob to a line", "files", { rows: 2 }),
    h(
      "div.pair",
      {},
      field("After tasks", "after", { placeholder: "t-1, t-2" }),
      h("label", {}, "Priority", h("select", { name: "priority" }, priorities)),
    ),
  ];
  const add = () =>
    ask("Add a task", "Add", fields(), async (form) => {
      const files = (form.files ?? "")
        .split("\n")
        .map((line) => line.trim())
        .filter(Boolean)
        .map((line) => `file:${repository()}/${line}`);
      const reply = await call("delegation/add", {
        ...form,
        files,
        after: words(form.after),
        repository: repository() || undefined,
      });
      return `Added ${/** @type {{ task: Task }} */ (reply).task.id}`;
    });
  return button("Add a task", may("agent", "judge", "operator", "supervisor"), add, "primary");
}

/** @param {string} id @param {Snapshot | undefined} agent @param {Overview} overview */
export function agentButtons(id, agent, { names, paused }) {
  const govern = (/** @type {string} */ to, /** @type {object} */ form) =>
    send("status/govern", { agent_id: id, to, ...form }, `${id} is ${to}`);
  const effect = names.includes(id)
    ? "Its tasks and leases are revoked, and it gets no more until you release it."
    : "It is none of the crew's names, so its own runtime must enforce this.";
  const quarantine = () =>
    ask(
      `Quarantine ${id}?`,
      "Quarantine",
      [h("p.muted", {}, effect), field("Why", "reason", { maxlength: 256 })],
      (form) => govern("quarantined", form),
    );
  const dismiss = () => {
    const event = {
      aspVersion: "0.1",
      type: "state_change",
      agentId: id,
      eventId: crypto.randomUUID(),
      seq: Date.now(),
      ts: new Date().toISOString(),
    };
    const change = {
      source: "supervisor",
      dimension: "lifecycle",
      from: agent?.lifecycle,
      to: "offline",
      reason: "dismissed",
    };
    return attempt(() => send("status/report", { ...event, ...change }, `${id} is offline`));
  };
  const [verb, label, outcome] = paused.includes(id) ? ["resume", "Resume", "resumed"] : ["pause", "Pause", "paused"];
  const governance = agent?.governance ?? "normal";
  return [
    ["unreachable", "crashed"].includes(agent?.lifecycle ?? "") && button("Dismiss", may("supervisor"), dismiss),
    names.includes(id) &&
      button(label, may("operator", "supervisor"), () =>
        attempt(() => send(`registry/${verb}`, { name: id }, `${id} is ${outcome}`)),
      ),
    governance !== "normal" &&
      button("Release", may("operator", "guardrail"), () => attempt(() => govern("normal", {}))),
    governance !== "quarantined" && button("Quarantine", may("operator", "guardrail"), quarantine, "danger"),
  ];
}

/** @param {string} name */
export function enableButton(name) {
  const enable = () =>
    ask(`Enable ${name}?`, "Enable", [field("Why", "reason", { maxlength: 2000 })], (form) =>
      send("registry/enable", { name, ...form }, `${name} is active`),
    );
  return h("button", { type: "button", disabled: !may(), onclick: enable }, "Enable");
}
