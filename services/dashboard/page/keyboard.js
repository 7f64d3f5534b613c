// Keyboard shortcuts. A key presses the button that names it in `aria-keyshortcuts`.

const TEXT_FIELDS = "input, textarea, select";

/** @param {KeyboardEvent} event */
export function onKeyDown(event) {
  const focused = document.activeElement;
  const isActivation = event.key === "Enter" || event.key === " ";
  if (event.repeat && isActivation && focused?.matches("button")) {
    // A key that is held down must not go on to confirm the dialog that it has opened.
    event.preventDefault();
    return;
  }

  if (focused instanceof HTMLElement && focused.matches(TEXT_FIELDS)) {
    const isDone = event.key === "Enter" && (event.ctrlKey || event.metaKey);
    const form = focused.closest("form");
    if (form && isDone) {
      form.requestSubmit();
    } else if (!form && (isDone || event.key === "Escape")) {
      focused.blur();
    }
    return;
  }
  if (event.ctrlKey || event.metaKey || event.altKey || document.querySelector("dialog")) return;

  const name = /^[A-Z]$/.test(event.key) && event.shiftKey ? `Shift+${event.key}` : event.key.toLowerCase();
  const buttons = [...document.querySelectorAll("button")].filter((button) => !button.closest("[inert]"));
  const button = buttons.find((button) => button.ariaKeyShortcuts === name);
  if (button && !(event.repeat && button.matches(".action"))) {
    event.preventDefault();
    button.click();
  }
}
