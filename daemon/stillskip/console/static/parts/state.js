// How a camera's state is put to people.

import { h } from "../lib/dom.js";

const AT_REST = ["paused", "finished", "waiting", "starting", "connecting"];

export function stateChip(state, trouble) {
  const tone = trouble ? "bad" : AT_REST.includes(state) ? "dim" : "good";
  return h(`span.chip.state.${tone}`, state);
}

export function noWorker(roles) {
  return roles && !roles.worker ? "No worker is running, so nothing is watched and no alert is raised." : null;
}
