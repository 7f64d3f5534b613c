// What the page knows, and when it is drawn again.

export const store = {
  /** @type {Hello | undefined} */
  hello: undefined,
  /** @type {Overview | undefined} */
  overview: undefined,
  /** Newest first. @type {Told[]} */
  events: [],
  /** @type {"connecting" | "live" | "lost" | "signed-out"} */
  connection: "connecting",
  /** Why it is lost or signed out. */
  problem: "",
  lostAt: 0,
  /** These rise when the ledger has moved, so that what was fetched can be seen to be old. */
  versions: { tasks: 0, events: 0 },
  /** Filters and the like, until another view is opened. @type {Record<string, string>} */
  choices: {},
  draw: () => {},
};

let isDue = false;

/** A timer and not a frame, so that the count in the title stays true in a tab that is out of sight. */
export function redraw() {
  if (isDue) return;
  isDue = true;
  setTimeout(() => {
    isDue = false;
    store.draw();
  });
}

/** @param {string} name @param {string} value */
export function choose(name, value) {
  store.choices[name] = value;
  redraw();
}

/** Whether the viewer has one of these roles, and the bus is there to ask. @param {string[]} roles */
export const may = (...roles) =>
  store.connection === "live" &&
  Boolean(store.hello?.member.roles.some((role) => role === "chief" || roles.includes(role)));

/** @type {Map<string, { value?: unknown, problem?: string, version: number, isBusy: boolean }>} */
export const fetched = new Map();

/**
 * What `fetcher` last gave. It is called again when `version` changes, but spends at most a third of the time at it.
 * @template T @param {string} key @param {number} version @param {() => Promise<T>} fetcher
 */
export function remote(key, version, fetcher) {
  const entry = fetched.get(key) ?? { version: -1, isBusy: false };
  fetched.set(key, entry);
  if (entry.version !== version && !entry.isBusy && store.connection === "live") {
    const began = performance.now();
    Object.assign(entry, { version, isBusy: true });
    fetcher()
      .then(
        (value) => Object.assign(entry, { value, problem: undefined }),
        (error) => Object.assign(entry, { problem: error.message }),
      )
      .then(() => {
        redraw();
        setTimeout(
          () => {
            entry.isBusy = false;
            redraw();
          },
          2 * (performance.now() - began),
        );
      });
  }
  return /** @type {{ value?: T, problem?: string }} */ (entry);
}
