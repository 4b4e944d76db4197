// The times under a chart, and where a pointer is on it.

import { h } from "../lib/dom.js";
import { timeLabel } from "../lib/format.js";

export function axis(since, until) {
  return h(
    "div.axis",
    [since, (since + until) / 2, until].map((ms) => h("span", timeLabel(ms, until - since))),
  );
}

/** As shares of its width and height. */
export function pointIn(element, { clientX, clientY }) {
  const { left, top, width, height } = element.getBoundingClientRect();
  return [(clientX - left) / width, (clientY - top) / height].map((share) => Math.min(1, Math.max(0, share)));
}
