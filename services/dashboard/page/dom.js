// Creates elements, and updates the page in place to match them. A string always becomes a text node, never markup.

/** @import { Attributes, Child } from "./types.js" */

const SVG_NAMESPACE = "http://www.w3.org/2000/svg";
const SVG_TAGS = ["svg", "g", "rect", "path", "text", "defs", "marker", "pattern", "title"];
/** The elements that may have event handlers, and the handlers that they may have. */
const CONTROLS = "button, input, form";
const HANDLERS = ["onclick", "oninput", "onsubmit"];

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
 * @param {Node} current
 * @param {Node} wanted
 */
export function patch(current, wanted) {
  if (!(current instanceof Element && wanted instanceof Element)) {
    if (current.nodeValue !== wanted.nodeValue) {
      current.nodeValue = wanted.nodeValue;
    }
    return;
  }

  // `isEqualNode` does not compare handlers, so a part that has controls is patched even when it looks the same.
  if (current.isEqualNode(wanted) && !wanted.matches(CONTROLS) && !wanted.querySelector(CONTROLS)) return;

  patchAttributes(current, wanted);
  patchChildren(current, wanted);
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
 */
function patchChildren(current, wanted) {
  const unused = Map.groupBy(current.childNodes, matchKey);
  const matches = [];
  for (const child of wanted.childNodes) {
    matches.push({ child, reused: unused.get(matchKey(child))?.shift() });
  }
  for (const child of [...unused.values()].flat()) {
    child.remove();
  }

  // A child that is already in its place is not moved, because moving an element takes its focus away.
  let next = current.firstChild;
  for (const { child, reused } of matches) {
    if (reused && reused === next) {
      next = reused.nextSibling;
    } else {
      current.insertBefore(reused ?? child, next);
    }
    if (reused) {
      patch(reused, child);
    }
  }
}

/** @param {Node} node */
function matchKey(node) {
  const key = node instanceof Element ? node.getAttribute("data-key") : "";
  return `${node.nodeName} ${key}`;
}
