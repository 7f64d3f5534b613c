// The form that is shown when the page has no token.

import { logo } from "../components.js";
import { el } from "../dom.js";
import { followFeed } from "../feed.js";
import { signIn } from "../session.js";
import { scheduleRedraw, store } from "../store.js";

export function signInView() {
  // The pattern allows only the characters that a header can carry.
  const tokenInput = el("input", {
    name: "token",
    type: "password",
    required: true,
    autocomplete: "off",
    pattern: "[ -~]+",
  });
  const form = el(
    "form.panel",
    { onsubmit: submitToken },
    logo(),
    el("h1", {}, "Sign in"),
    store.connectionError && el("p.error", { role: "alert" }, store.connectionError),
    el("p.muted", {}, "Run this command to open the dashboard, already signed in:"),
    el("code.command", {}, "crewbus dashboard"),
    el("label", {}, "Or paste a token", tokenInput),
    el("button.primary", { type: "submit" }, "Sign in"),
  );
  return el("main.sign-in", { "data-key": "sign-in" }, form);
}

/** @param {Event} event */
function submitToken(event) {
  event.preventDefault();
  const form = new FormData(/** @type {HTMLFormElement} */ (event.target));
  signIn({ token: String(form.get("token")).trim(), target: null });
  followFeed();
  scheduleRedraw();
}
