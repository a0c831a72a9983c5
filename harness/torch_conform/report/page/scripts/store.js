// The state of the view. It lives in the address, so reloading, going back and links all work.

const watchers = [];
let state = fromAddress();
let typedInto = null;

function fromAddress() {
  return new URLSearchParams(location.hash.slice(1));
}

export const get = (key) => state.get(key) ?? "";
export const getAll = (key) => state.getAll(key);

/** The address of this view with some keys changed. A value may be a list; an empty one is dropped. */
export function address(changes) {
  const next = new URLSearchParams(state);
  for (const [key, values] of Object.entries(changes)) {
    next.delete(key);
    for (const value of [values].flat().filter(Boolean)) next.append(key, value);
  }
  return `#${next}`;
}

/** `typed` names a text box: a word typed there is one step of the history, not one for each letter. */
export function set(changes, typed = null) {
  history[typed && typed === typedInto ? "replaceState" : "pushState"](null, "", address(changes));
  typedInto = typed;
  refresh();
}

/** Calls `draw` at the start and when one of the keys changes; with no keys, at every change. */
export function watch(keys, draw) {
  watchers.push({ keys, draw, drawn: null });
}

export function refresh() {
  state = fromAddress();
  for (const watcher of watchers) {
    const values = JSON.stringify(watcher.keys?.map(getAll) ?? `${state}`);
    if (values !== watcher.drawn) watcher.draw();
    watcher.drawn = values;
  }
}

addEventListener("hashchange", () => {
  typedInto = null;
  refresh();
});
