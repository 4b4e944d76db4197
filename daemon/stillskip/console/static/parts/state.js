// How a camera's state is put to people.

import { h } from "../lib/dom.js";

const AT_REST = ["paused", "finished", "waiting", "starting", "connecting"];
const WITHOUT_PICTURE = ["paused", "unplaced", "unknown", "starting"];

export function stateChip(state, trouble) {
  const tone = trouble ? "bad" : AT_REST.includes(state) ? "dim" : "good";
  return h(`span.chip.state.${tone}`, state);
}

/** It differs whenever the camera's picture may. */
export const pictureMark = (status, ...more) =>
  WITHOUT_PICTURE.includes(status.state) ? null : [status.state, status.cells_recomputed, ...more].join();

export function noWorker(roles) {
  return roles && !roles.worker ? "No worker is running, so nothing is watched and no alert is raised." : null;
}
