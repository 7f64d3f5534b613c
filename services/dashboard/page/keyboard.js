// Keyboard shortcuts. A key presses the button that names it in `aria-keyshortcuts`.

const TEXT_FIELDS = "input, textarea, select";
/** If a field vanishes while it is typed in, keys are no shortcuts until there has been a pause this long. */
const TYPING_PAUSE_MS = 2000;

/** @type {{ field: Element, lastKeyAt: number } | null} */
let typing = null;

export function listenForShortcuts() {
  addEventListener("keydown", onKeyDown);
  addEventListener("click", () => {
    typing = null;
  });
}

/** @param {KeyboardEvent} event */
function onKeyDown(event) {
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
    typing = form || isDone || event.key === "Escape" ? null : { field: focused, lastKeyAt: event.timeStamp };
    if (form && isDone) {
      form.requestSubmit();
    } else if (!form && (isDone || event.key === "Escape")) {
      focused.blur();
    }
    return;
  }
  if (typing && !typing.field.isConnected && event.timeStamp - typing.lastKeyAt < TYPING_PAUSE_MS) {
    typing.lastKeyAt = event.timeStamp;
    event.preventDefault();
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
