// A part of a view that is loaded from the server. It is always in one of four states: loading, fresh, stale or error.

import { fill, h } from "./dom.js";
import { clock, now, sentence } from "./format.js";

const RETRY_MS = 5000;

export const sleep = (ms) => new Promise((resolve) => setTimeout(resolve, ms));

function shown(signal) {
  return new Promise((resolve) => document.addEventListener("visibilitychange", resolve, { once: true, signal }));
}

/** Until the view is left, and only while the page can be seen. */
export async function repeat(visit, everyMs, work) {
  while (!visit.signal.aborted) {
    await work();
    await sleep(everyMs);
    if (document.hidden) await shown(visit.signal);
  }
}

/**
 * `show(value, content)` gets each value that `load` gives. Without `everyMs` it is loaded once.
 * `refresh()` loads it now, and `reload()` first forgets what is shown, as a new filter must.
 */
export function live(visit, { load, show, everyMs, waiting = "Loading…" }, ...children) {
  const notice = h("p.notice", { role: "status" });
  const content = h("div.content", children);
  const root = h("section.live", notice, content);
  let [latest, freshAt] = [0, null];

  function enter(state, ...words) {
    if (root.dataset.load === state && state === "fresh") return;
    root.dataset.load = state;
    fill(notice, words);
  }

  function fail(error) {
    const gone = error.status >= 400 && error.status < 500;
    if (freshAt && !gone) return enter("stale", `Out of date. This is from ${clock(freshAt)}: ${error.message}.`);
    freshAt = null;
    const words = error.status === 400 || error.status === 404 ? error.message : `cannot load this: ${error.message}`;
    enter("error", `${sentence(words)} `, h("button", { type: "button", onclick: reload }, "Try again"));
    const turn = latest;
    if (!everyMs && error.status === 0) sleep(RETRY_MS).then(() => turn === latest && refresh());
  }

  async function refresh() {
    const turn = ++latest;
    try {
      const value = await load();
      if (turn !== latest || visit.signal.aborted) return;
      show(value, content);
      freshAt = now();
      enter("fresh");
    } catch (error) {
      if (turn === latest && !visit.signal.aborted) fail(error);
      if (error.status === undefined && !visit.signal.aborted) reportError(error);
    }
  }

  function reload() {
    freshAt = null;
    enter("loading", waiting);
    return refresh();
  }

  function leaveStale() {
    if (document.hidden && freshAt) enter("stale", `This is from ${clock(freshAt)}. Loading…`);
  }

  enter("loading", waiting);
  if (everyMs) {
    document.addEventListener("visibilitychange", leaveStale, { signal: visit.signal });
    repeat(visit, everyMs, refresh);
  } else {
    refresh();
  }
  return { root, refresh, reload };
}
