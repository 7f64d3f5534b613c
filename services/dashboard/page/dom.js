// Making elements, and bringing the page up to date with them. A string only ever becomes a text node.

const SVG_TAGS = ["svg", "g", "rect", "path", "text", "defs", "marker", "pattern", "title"];
const CONTROLS = "button, input, form";
const HANDLERS = ["onclick", "oninput", "onsubmit"];

/** @param {string} tag With classes after dots. @param {Attributes} attributes @param {Child[]} children */
export function h(tag, attributes = {}, ...children) {
  const [name = "div", ...classes] = tag.replace(/^svg:/, "").split(".");
  const isSvg = tag.startsWith("svg:") || SVG_TAGS.includes(name);
  const element = isSvg ? document.createElementNS("http://www.w3.org/2000/svg", name) : document.createElement(name);
  if (classes.length) element.classList.add(...classes.filter(Boolean));
  for (const [key, value] of Object.entries(attributes)) {
    if (typeof value === "function") Reflect.set(element, key, value);
    else if (value !== false && value != null) element.setAttribute(key, value === true ? "" : String(value));
  }
  /** @param {Child} child */
  const add = (child) => {
    if (Array.isArray(child)) child.forEach(add);
    else if (child instanceof Node) element.append(child);
    else if (child || child === 0) element.append(String(child));
  };
  add(children);
  return element;
}

/** @param {Node} node */
const identity = (node) => `${node.nodeName} ${node instanceof Element ? node.getAttribute("data-key") : ""}`;

/**
 * Makes `old` like `fresh` in place, so that focus, scrolling and half-typed text survive an update.
 * @param {Node} old @param {Node} fresh
 */
export function patch(old, fresh) {
  if (!(old instanceof Element && fresh instanceof Element)) {
    if (old.nodeValue !== fresh.nodeValue) old.nodeValue = fresh.nodeValue;
    return;
  }
  // Handlers are no part of the comparison, so a part with controls is always gone through.
  if (old.isEqualNode(fresh) && !fresh.matches(CONTROLS) && !fresh.querySelector(CONTROLS)) return;
  for (const name of old.getAttributeNames())
    if (!fresh.hasAttribute(name) && name !== "open") old.removeAttribute(name);
  for (const { name, value } of fresh.attributes) if (old.getAttribute(name) !== value) old.setAttribute(name, value);
  if (fresh.matches(CONTROLS)) for (const handler of HANDLERS) Reflect.set(old, handler, Reflect.get(fresh, handler));

  const spare = Map.groupBy(old.childNodes, identity);
  const pairs = [...fresh.childNodes].map((child) => ({ child, kept: spare.get(identity(child))?.shift() }));
  for (const unwanted of [...spare.values()].flat()) unwanted.remove();
  let next = old.firstChild;
  for (const { child, kept } of pairs) {
    if (kept && kept === next) next = kept.nextSibling;
    else old.insertBefore(kept ?? child, next);
    if (kept) patch(kept, child);
  }
}
