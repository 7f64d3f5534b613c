// What the actions in `actions/` are built from: a button, a dialog with a form, and a toast for the outcome.
//
// To add an action:
// 1. Write a function in `actions/` that returns its button. `pauseAgentButton` acts at once, and `cancelTaskButton`
//    asks first, as any action must that cannot be undone. Send the version that the viewer sees, such as a fence.
// 2. Call that function from a view in `views/`.
// 3. If its verb is not in `requests.json` yet, add it and run `scripts/generate_types.py`. The gateway relays only the
//    verbs in that file, which is compiled into it, and `send` takes its request and reply types from them.
// 4. Test it in `tests/interop/test_dashboard.py`, or in another of the browser tests beside it.
//
// `subjects.md` says what each verb does. The subject `cmd.delegation.cancel` there is the verb `delegation/cancel` here.

/** @import { Attributes, Child, Role, Send } from "./types.js" */

import { errorMessage } from "./api.js";
import { busMessage } from "./components.js";
import { el } from "./dom.js";
import { isUnanswered, senderFor } from "./send-once.js";
import { disarm, isDeliberate } from "./steady.js";
import { canActAs, scheduleRedraw, store } from "./store.js";

const SUCCESS_TOAST_MS = 6000;
const FAILURE_TOAST_MS = 18000;

/** @type {Role[]} */
export const CHIEF_ONLY = [];

/**
 * @typedef {object} ButtonOptions
 * @property {string} label
 * @property {string} target Names what it acts on, and which version of that.
 * @property {Role[]} roles For whom it is enabled, besides the Chief. The bus checks the verb's own roles, which may be wider.
 * @property {"primary" | "danger"} [style]
 * @property {string} [shortcut] The key that presses it.
 * @property {boolean} [isDisabled]
 */

/**
 * @template Form
 * @typedef {object} DialogOptions
 * @property {string} title
 * @property {() => Child[] | Promise<Child[]>} body Returns the form's fields, and any text around them.
 * @property {string} [submitLabel] By default, the label of the button that opened the dialog.
 * @property {(send: Send, form: Form) => Promise<string>} run Acts, and returns the toast's text. `form` has the value
 *   of each field by its name, trimmed. A field that was left empty is missing.
 */

/**
 * The actions that are under way.
 * @type {Set<string>}
 */
const running = new Set();

/**
 * A button that acts as soon as it is clicked. `run` returns the toast's text, which says only what has happened so far.
 * @param {ButtonOptions & { run: (send: Send) => Promise<string> }} options
 */
export function actionButton(options) {
  return guardedButton(options, () => runWithToast(`${options.label} ${options.target}`, options.run));
}

/**
 * A button that opens a dialog, and acts when its form is submitted.
 * @template Form
 * @param {ButtonOptions & DialogOptions<Form>} options
 */
export function dialogButton(options) {
  const action = `${options.label} ${options.target}`;
  return guardedButton(options, () => openDialog(action, { submitLabel: options.label, ...options }));
}

/**
 * A button that takes no double click, and no click just after it has moved.
 * @param {ButtonOptions} options
 * @param {() => unknown} act
 * @param {Child} content
 */
export function guardedButton({ label, target, roles, style, shortcut, isDisabled }, act, content = label) {
  const attributes = {
    type: "button",
    "data-key": `${label} ${target}`,
    "aria-keyshortcuts": shortcut,
    disabled: isDisabled || !canActAs(roles),
    onclick: (/** @type {Event} */ click) => isDeliberate(click) && act(),
  };
  return el(`button.action.${style ?? ""}`, attributes, content);
}

/**
 * A labelled field for a dialog. With the attribute `rows` it takes several lines.
 * @param {string} label
 * @param {string} name
 * @param {Attributes & { value?: string }} attributes
 */
export function textField(label, name, attributes = {}) {
  const all = { name, autocomplete: "off", ...attributes };
  const field = attributes.rows ? el("textarea", { ...all, value: null }, attributes.value) : el("input", all);
  return el("label", {}, label, field);
}

/**
 * Runs an action unless it is under way, and shows the text that it returns or the error that it throws.
 * @param {string} action
 * @param {(send: Send) => Promise<string>} run
 */
export async function runWithToast(action, run) {
  if (running.has(action)) return;
  running.add(action);
  try {
    showToast(await run(senderFor(action)), "good");
  } catch (error) {
    showToast(errorMessage(error), "bad");
  }
  running.delete(action);
  scheduleRedraw();
}

/**
 * If the bus refuses, the dialog shows why and stays open. What is typed is kept until it has been sent.
 * @template Form
 * @param {string} action
 * @param {DialogOptions<Form>} options
 */
export async function openDialog(action, { title, body, submitLabel, run }) {
  const fields = await Promise.resolve(body()).catch((error) => showToast(errorMessage(error), "bad"));
  if (!fields || document.querySelector("dialog")) return;

  const dialog = /** @type {HTMLDialogElement} */ (el("dialog", { "aria-label": title }));
  const errorText = el("p.error", { role: "alert" });
  const fieldset = /** @type {HTMLFieldSetElement} */ (el("fieldset", {}, fields));
  const backButton = el("button", { type: "button", onclick: () => dialog.close() }, "Back");
  const onclick = (/** @type {Event} */ click) => isDeliberate(click) || click.preventDefault();
  const submitButton = el("button.primary", { type: "submit", onclick }, submitLabel);
  const drafts = restoreDrafts(title, fieldset);

  /** @param {Event} event */
  async function onsubmit(event) {
    event.preventDefault();
    submitButton.toggleAttribute("disabled", true);
    try {
      showToast(await run(senderFor(action), /** @type {Form} */ (fieldValues(fieldset))), "good");
      drafts.discard();
      dialog.close();
    } catch (error) {
      errorText.replaceChildren(el("span", {}, busMessage(errorMessage(error))));
    }
    // The next try repeats the request as it was, so edits would be ignored.
    fieldset.disabled = isUnanswered(action);
    submitButton.toggleAttribute("disabled", false);
    if (dialog.open && !fieldset.matches(":enabled:focus-within")) {
      submitButton.focus();
    }
    scheduleRedraw();
  }

  const buttons = el("div.actions", {}, backButton, submitButton);
  fieldset.disabled = isUnanswered(action);
  dialog.append(el("form", { onsubmit }, el("h2", {}, title), fieldset, buttons, errorText));
  dialog.onclose = () => dialog.remove();
  document.body.append(dialog);
  dialog.showModal();
  disarm(submitButton);
}

/** @param {Element} container */
function fieldsIn(container) {
  return /** @type {HTMLInputElement[]} */ ([...container.querySelectorAll("[name]")]);
}

/**
 * Fills in what was typed when this dialog was last open, and keeps what is typed from now on.
 * @param {string} title
 * @param {Element} fieldset
 */
function restoreDrafts(title, fieldset) {
  const keyOf = (/** @type {HTMLInputElement} */ field) => `${title} ${field.name}`;
  for (const field of fieldsIn(fieldset)) {
    field.value = store.drafts.get(keyOf(field)) ?? field.value;
    field.addEventListener("input", () => store.drafts.set(keyOf(field), field.value));
  }
  return {
    discard() {
      for (const field of fieldsIn(fieldset)) {
        store.drafts.delete(keyOf(field));
      }
    },
  };
}

/**
 * A required field that holds only spaces is an error, and not an empty answer.
 * @param {Element} fieldset
 */
function fieldValues(fieldset) {
  /** @type {Record<string, string>} */
  const values = {};
  for (const { name, value, required, labels } of fieldsIn(fieldset)) {
    if (value.trim()) {
      values[name] = value.trim();
    } else if (required) {
      throw new Error(`Fill in “${labels?.[0]?.firstChild?.textContent}”.`);
    }
  }
  return values;
}

let toastTimer = 0;

/**
 * @param {string} text
 * @param {"good" | "bad"} tone
 */
export function showToast(text, tone) {
  const container = document.getElementById("toast");
  container?.replaceChildren(el(`p.${tone}`, {}, busMessage(text)));
  clearTimeout(toastTimer);
  toastTimer = setTimeout(() => container?.replaceChildren(), tone === "bad" ? FAILURE_TOAST_MS : SUCCESS_TOAST_MS);
}
