// What the actions in `actions.js` are built from: a button, a dialog with a form, and a toast for the outcome.

/** @import { Attributes, Child, Role } from "./types.js" */

import { errorMessage } from "./api.js";
import { el } from "./dom.js";
import { canActAs } from "./store.js";

const SUCCESS_TOAST_MS = 6000;
const FAILURE_TOAST_MS = 18000;

/**
 * @typedef {object} ButtonOptions
 * @property {string} label
 * @property {Role[]} roles For whom it is enabled, besides the Chief. The bus checks the verb's own roles, which may be wider.
 * @property {"primary" | "danger"} [style]
 */

/**
 * @template Form
 * @typedef {object} DialogOptions
 * @property {string} title
 * @property {() => Child[]} body Returns the form's fields, and any text around them.
 * @property {string} [submitLabel] By default, the label of the button that opened the dialog.
 * @property {(form: Form) => Promise<string>} run Acts, and returns the toast's text. `form` has the value of each
 *   field by its name, trimmed. A field that was left empty is missing.
 */

/**
 * A button that acts as soon as it is clicked. `run` returns the toast's text.
 * @param {ButtonOptions & { run: () => Promise<string> }} options
 */
export function actionButton(options) {
  return button(options, () => runWithToast(options.run));
}

/**
 * A button that opens a dialog, and acts when its form is submitted.
 * @template Form
 * @param {ButtonOptions & DialogOptions<Form>} options
 */
export function dialogButton(options) {
  return button(options, () => openDialog({ submitLabel: options.label, ...options }));
}

/**
 * A labelled field for a dialog. With the attribute `rows` it takes several lines.
 * @param {string} label
 * @param {string} name
 * @param {Attributes} attributes
 */
export function textField(label, name, attributes = {}) {
  const tag = attributes.rows ? "textarea" : "input";
  return el("label", {}, label, el(tag, { name, autocomplete: "off", ...attributes }));
}

/**
 * Runs an action, and shows the text that it returns or the error that it throws.
 * @param {() => Promise<string>} run
 */
export async function runWithToast(run) {
  try {
    showToast(await run(), "good");
  } catch (error) {
    showToast(errorMessage(error), "bad");
  }
}

/**
 * @param {ButtonOptions} options
 * @param {() => unknown} onclick
 */
function button({ label, roles, style }, onclick) {
  const selector = style ? `button.${style}` : "button";
  return el(selector, { type: "button", "data-key": label, disabled: !canActAs(roles), onclick }, label);
}

/**
 * If the bus refuses, the dialog shows why and stays open with what was typed.
 * @template Form
 * @param {DialogOptions<Form>} options
 */
function openDialog({ title, body, submitLabel, run }) {
  const dialog = /** @type {HTMLDialogElement} */ (el("dialog", { "aria-label": title }));
  const errorText = el("p.error", { role: "alert" });
  const backButton = el("button", { type: "button", onclick: () => dialog.close() }, "Back");
  const submitButton = el("button.primary", { type: "submit" }, submitLabel);

  /** @param {Event} event */
  async function onsubmit(event) {
    event.preventDefault();
    const values = formValues(/** @type {HTMLFormElement} */ (event.target));
    submitButton.toggleAttribute("disabled", true);
    try {
      const outcome = await run(/** @type {Form} */ (values));
      dialog.close();
      showToast(outcome, "good");
    } catch (error) {
      errorText.replaceChildren(errorMessage(error));
    }
    submitButton.toggleAttribute("disabled", false);
  }

  const buttons = el("div.actions", {}, backButton, submitButton);
  dialog.append(el("form", { onsubmit }, el("h2", {}, title), body(), errorText, buttons));
  dialog.onclose = () => dialog.remove();
  document.body.append(dialog);
  dialog.showModal();
}

/** @param {HTMLFormElement} form */
function formValues(form) {
  /** @type {Record<string, string>} */
  const values = {};
  for (const [name, value] of new FormData(form)) {
    const text = String(value).trim();
    if (text) {
      values[name] = text;
    }
  }
  return values;
}

let toastTimer = 0;

/**
 * @param {string} text
 * @param {"good" | "bad"} tone
 */
function showToast(text, tone) {
  const container = document.getElementById("toast");
  container?.replaceChildren(el(`p.${tone}`, {}, text));
  clearTimeout(toastTimer);
  toastTimer = setTimeout(() => container?.replaceChildren(), tone === "bad" ? FAILURE_TOAST_MS : SUCCESS_TOAST_MS);
}
