// Which tasks wait for which, from left to right, with the critical path along the top.

import { h } from "../dom.js";
import { address, count, toneOf } from "../parts.js";

const [WIDTH, HEIGHT, GAP_X, GAP_Y, MARGIN] = [188, 56, 44, 14, 16];
const [MAX_NODES, MAX_PATH, TITLE_CHARS] = [60, 30, 24];

/** @param {string} text */
const clip = (text, chars = TITLE_CHARS) =>
  [...text].length > chars ? `${[...text].slice(0, chars - 1).join("")}…` : text;

/** The start of the critical path, then its neighbours, then others that have an edge. @param {Row[]} nodes */
function chosen(nodes) {
  const awaited = new Set(nodes.flatMap((node) => node.waits_for));
  const linked = nodes.filter((node) => node.waits_for.length || awaited.has(node.id));
  const path = linked.filter((node) => node.is_critical).slice(0, MAX_PATH);
  const near = new Set(path.flatMap((node) => [node.id, ...node.waits_for]));
  const others = linked.filter((node) => !node.is_critical);
  const neighbours = others.filter((node) => near.has(node.id) || node.waits_for.some((id) => near.has(id)));
  const picked = new Set([...new Set([...path, ...neighbours, ...others])].slice(0, MAX_NODES));
  return { shown: linked.filter((node) => picked.has(node)), total: linked.length };
}

/** Each task goes one column past the last that it waits for, in the nearest free row. @param {Row[]} shown */
function lay(shown) {
  /** @type {Map<string, { node: Row, column: number, row: number }>} */
  const places = new Map();
  const taken = new Set();
  for (const node of shown) {
    const blockers = node.waits_for.flatMap((id) => places.get(id) ?? []);
    const column = Math.max(-1, ...blockers.map((place) => place.column)) + 1;
    let row = node.is_critical ? 0 : Math.max(1, blockers[0]?.row ?? 1);
    while (taken.has(`${column} ${row}`)) row += 1;
    taken.add(`${column} ${row}`);
    places.set(node.id, { node, column, row });
  }
  return new Map(
    [...places].map(([id, { node, column, row }]) => [
      id,
      { node, x: MARGIN + column * (WIDTH + GAP_X), y: MARGIN + row * (HEIGHT + GAP_Y) },
    ]),
  );
}

/**
 * Lays the graph out once, and gives what draws it, unless no task waits for another.
 * @param {Row[]} nodes Each comes after all that it waits for.
 */
export function graph(nodes) {
  const { shown, total } = chosen(nodes);
  if (!shown.length) return undefined;
  const places = lay(shown);
  const all = [...places.values()];
  const [width, height] = [
    Math.max(...all.map(({ x }) => x)) + WIDTH + MARGIN,
    Math.max(...all.map(({ y }) => y)) + HEIGHT + MARGIN,
  ];
  const edges = (/** @type {(typeof all)[0]} */ to) =>
    to.node.waits_for
      .flatMap((id) => places.get(id) ?? [])
      .map((from) => {
        const [x1, y1, x2, y2] = [from.x + WIDTH, from.y + HEIGHT / 2, to.x - 3, to.y + HEIGHT / 2];
        const d = `M${x1} ${y1}H${x2 - GAP_X + 3}C${x2 - GAP_X / 2} ${y1} ${x2 - GAP_X / 2} ${y2} ${x2 - 6} ${y2}H${x2}m-6 -4l6 4l-6 4`;
        return h(`path.edge.${from.node.is_critical && to.node.is_critical ? "critical" : ""}`, { d });
      });
  const box = (/** @type {(typeof all)[0]} */ { node, x, y }) =>
    h(
      `svg:a.node.${toneOf(node.state)}.${node.is_critical ? "critical" : ""}`,
      { href: address("task", node.id), "data-key": node.id },
      h("title", {}, node.title),
      h("rect", { x, y, width: WIDTH, height: HEIGHT, rx: 8 }),
      h("text", { x: x + 12, y: y + 23 }, clip(node.title)),
      h(
        "text.detail",
        { x: x + 12, y: y + 42 },
        clip([node.id, node.state, node.holder].filter(Boolean).join(" · "), 28),
      ),
    );
  const length = nodes.filter((node) => node.is_critical).length;
  const cut = shown.length < total ? ` ${shown.length} of ${total.toLocaleString("en")} linked tasks are drawn.` : "";
  return () => [
    h(
      "div.panel.graph",
      { tabindex: 0, role: "group", "aria-label": "The task graph" },
      h("svg", { width, height }, all.map(edges), all.map(box)),
    ),
    h("p.muted.after", {}, `The heavy line is the critical path, of ${count(length, "task")}.${cut}`),
  ];
}
