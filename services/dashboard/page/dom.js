// Creates elements, and updates the page in place to match them. A string always becomes a text node, never markup.

/** @import { Attributes, Child } from "./types.js" */

const SVG_NAMESPACE = "http://www.w3.org/2000/svg";
const SVG_TAGS = ["svg", "g", "rect", "path", "text", "defs", "marker", "pattern", "title", "foreignObject"];
/** The elements that may have event handlers, and the handlers that they may have. */
const CONTROLS = "button, input, textarea, select, form, [data-version]";
const HANDLERS = ["onclick", "oninput", "onsubmit"];

/**
 * What each element from `lazy` will hold.
 * @type {WeakMap<Element, () => Child>}
 */
const pendingContent = new WeakMap();

/**
 * Creates an element, as in `el("a.task-id", { href }, "t-1")`.
 * @param {string} selector A tag, with its classes after dots. The prefix `svg:` picks SVG's tag of that name.
 * @param {Attributes} attributes A function is an event handler. `false`, `null` and `undefined` are left out.
 * @param {Child[]} children
 */
export function el(selector, attributes = {}, ...children) {
  const [tag = "div", ...classes] = selector.replace(/^svg:/, "").split(".");
  const isSvg = selector.startsWith("svg:") || SVG_TAGS.includes(tag);
  const element = isSvg ? document.createElementNS(SVG_NAMESPACE, tag) : document.createElement(tag);
  if (classes.length > 0) {
    element.classList.add(...classes.filter(Boolean));
  }

  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === "function") {
      Reflect.set(element, name, value);
    } else if (value !== false && value != null) {
      element.setAttribute(name, value === true ? "" : String(value));
    }
  }

  appendChild(element, children);
  return element;
}

/**
 * An element whose content is built only when its `version` changes, for parts that are too large to build at each
 * drawing.
 * @param {string} selector
 * @param {{ key: string, version: string | number }} identity
 * @param {() => Child} content
 */
export function lazy(selector, { key, version }, content) {
  const element = el(selector, { "data-key": key, "data-version": version });
  pendingContent.set(element, content);
  return element;
}

/** @param {Element} element */
function buildContent(element) {
  appendChild(element, pendingContent.get(element)?.());
  pendingContent.delete(element);
}

/**
 * @param {Element} parent
 * @param {Child} child
 */
function appendChild(parent, child) {
  if (Array.isArray(child)) {
    for (const item of child) {
      appendChild(parent, item);
    }
  } else if (child instanceof Node) {
    parent.append(child);
  } else if (child || child === 0) {
    parent.append(String(child));
  }
}

/**
 * Changes `current` in place to match `wanted`, so that focus, scrolling and half-typed text survive an update.
 * @param {Element} current
 * @param {Element} wanted
 * @param {Element | null} held A card that is not removed if it is no longer wanted, but stays in its place, disabled.
 */
export function update(current, wanted, held) {
  const lazyElements = [...wanted.querySelectorAll("[data-version]")];
  patch(current, wanted, held);
  for (const element of lazyElements.filter((element) => element.isConnected)) {
    buildContent(element);
  }
}

/**
 * @param {Node} current
 * @param {Node} wanted
 * @param {Element | null} held
 */
function patch(current, wanted, held) {
  if (!(current instanceof Element && wanted instanceof Element)) {
    if (current.nodeValue !== wanted.nodeValue) {
      current.nodeValue = wanted.nodeValue;
    }
    return;
  }

  if (pendingContent.has(wanted)) {
    if (current.getAttribute("data-version") === wanted.getAttribute("data-version")) return;
    buildContent(wanted);
  }

  // `isEqualNode` does not compare handlers, so a part that has controls is patched even when it looks the same.
  if (current.isEqualNode(wanted) && !wanted.matches(CONTROLS) && !wanted.querySelector(CONTROLS)) return;

  patchAttributes(current, wanted);
  patchChildren(current, wanted, held);
}

/**
 * @param {Element} current
 * @param {Element} wanted
 */
function patchAttributes(current, wanted) {
  for (const name of current.getAttributeNames()) {
    // The browser sets `open` when the viewer expands an element.
    if (!wanted.hasAttribute(name) && name !== "open") {
      current.removeAttribute(name);
    }
  }
  for (const { name, value } of wanted.attributes) {
    if (current.getAttribute(name) !== value) {
      current.setAttribute(name, value);
    }
  }
  if (wanted.matches(CONTROLS)) {
    for (const handler of HANDLERS) {
      Reflect.set(current, handler, Reflect.get(wanted, handler));
    }
  }
}

/**
 * Each wanted child reuses the first unused child that has the same tag and `data-key`, if there is one.
 * @param {Element} current
 * @param {Element} wanted
 * @param {Element | null} held
 */
function patchChildren(current, wanted, held) {
  const unused = Map.groupBy(current.childNodes, matchKey);
  const matches = [];
  for (const child of wanted.childNodes) {
    matches.push({ child, reused: unused.get(matchKey(child))?.shift() });
  }
  let kept = null;
  for (const child of [...unused.values()].flat()) {
    if (child instanceof Element && child.contains(held)) {
      child.toggleAttribute("inert", true);
      kept = child;
    } else {
      child.remove();
    }
  }

  // A child that is already in its place is not moved, because moving an element takes its focus away.
  let next = current.firstChild;
  for (const { child, reused } of matches) {
    if (kept && next === kept) {
      next = kept.nextSibling;
    }
    if (reused && reused === next) {
      next = reused.nextSibling;
    } else {
      current.insertBefore(reused ?? child, next);
    }
    if (reused) {
      patch(reused, child, held);
    }
  }
}

/** @param {Node} node */
function matchKey(node) {
  const key = node instanceof Element ? node.getAttribute("data-key") : "";
  return `${node.nodeName} ${key}`;
}
