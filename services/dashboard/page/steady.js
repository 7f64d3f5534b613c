// Keeps a click from landing on something that the viewer has not read.
//
// While the page is redrawn, the card under the pointer stays where it is, even if it has been dealt with. And a button
// that acts on the bus ignores the pointer for a moment after it has appeared, moved or changed.

/** Longer than a double click takes, and than it takes to stop a click that is under way. */
const ARMING_DELAY_MS = 600;
const ACTION_BUTTONS = "button.action";
const CARDS = "article, li, tr";

/** @type {{ x: number, y: number } | null} */
let pointer = null;
/** @type {Element | null} */
let heldCard = null;
/**
 * When each button begins to take clicks, by `performance.now()`.
 * @type {WeakMap<Element, number>}
 */
const armedAt = new WeakMap();

/** @param {() => void} redraw It is called when the pointer leaves a card that has only stayed because of it. */
export function trackPointer(redraw) {
  /** @param {typeof pointer} position */
  function moveTo(position) {
    pointer = position;
    if (heldCard?.closest("[inert]") && !isUnderPointer(heldCard)) {
      redraw();
    }
  }
  addEventListener("pointermove", (event) => {
    moveTo(event.pointerType === "touch" ? null : { x: event.clientX, y: event.clientY });
  });
  document.documentElement.addEventListener("pointerleave", () => moveTo(null));
}

/** Forgets the held card, for when another view is opened. */
export function releaseCard() {
  pointer = null;
  heldCard = null;
  document.body.style.removeProperty("--room-above");
  document.body.style.removeProperty("--room-below");
}

/** @param {(held: Element | null) => void} draw It must keep `held` on the page. */
export function drawSteadily(draw) {
  heldCard = cardUnderPointer();
  const cardTop = heldCard?.getBoundingClientRect().top ?? 0;
  const placesBefore = new Map([...document.querySelectorAll(ACTION_BUTTONS)].map((button) => [button, place(button)]));

  draw(heldCard);

  if (heldCard?.isConnected) {
    keepAt(heldCard, cardTop);
  } else {
    setRoom("--room-above", 0);
  }
  for (const button of document.querySelectorAll(ACTION_BUTTONS)) {
    if (placesBefore.get(button) !== place(button)) {
      disarm(button);
    }
    showArming(button);
  }
}

/** @param {Element} button */
export function disarm(button) {
  armedAt.set(button, performance.now() + ARMING_DELAY_MS);
  showArming(button);
  setTimeout(() => showArming(button), ARMING_DELAY_MS + 10);
}

/**
 * Whether a click is meant for this button. One from the keyboard always is, since the focus moves with the button.
 * @param {Event} click
 */
export function isDeliberate(click) {
  const clickCount = click instanceof MouseEvent ? click.detail : 0;
  return clickCount === 0 || (clickCount === 1 && isArmed(/** @type {Element} */ (click.currentTarget)));
}

/** @param {Element} button */
function isArmed(button) {
  return (armedAt.get(button) ?? 0) <= performance.now();
}

/** @param {Element} button */
function showArming(button) {
  button.ariaDisabled = isArmed(button) ? null : "true";
}

/**
 * A button's words, and where it is on the screen.
 * @param {Element} button
 */
function place(button) {
  const { left, top } = button.getBoundingClientRect();
  return `${Math.round(left)} ${Math.round(top)} ${button.textContent}`;
}

/** @param {Element} element */
function isUnderPointer(element) {
  const { left, right, top, bottom } = element.getBoundingClientRect();
  return pointer !== null && pointer.x >= left && pointer.x <= right && pointer.y >= top && pointer.y <= bottom;
}

/** Only a card with an action counts. Behind a dialog there is none. */
function cardUnderPointer() {
  if (document.querySelector("dialog")) return null;
  if (heldCard?.isConnected && isUnderPointer(heldCard)) return heldCard;
  const card = pointer && document.elementFromPoint(pointer.x, pointer.y)?.closest(CARDS);
  return card?.querySelector(ACTION_BUTTONS) ? card : null;
}

/**
 * Scrolls until the card is back at its old height. If the page is too short for that, it is given more room.
 * @param {Element} card
 * @param {number} top
 */
function keepAt(card, top) {
  const drift = () => Math.round(card.getBoundingClientRect().top - top);
  if (drift() === 0) return;
  setRoom("--room-above", 0);
  scrollBy(0, drift());
  if (drift() < 0) {
    setRoom("--room-above", -drift());
  } else if (drift() > 0) {
    setRoom("--room-below", scrollY + drift() + innerHeight);
    scrollBy(0, drift());
  }
}

/**
 * @param {"--room-above" | "--room-below"} property `style.css` uses both.
 * @param {number} pixels
 */
function setRoom(property, pixels) {
  document.body.style.setProperty(property, `${pixels}px`);
}
