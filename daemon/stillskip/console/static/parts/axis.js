// The times under a chart, and where a pointer is on it.

import { h } from "../lib/dom.js";
import { timeLabel, zoneName } from "../lib/format.js";

export function axis(since, until) {
  const [first, middle, last] = [since, (since + until) / 2, until].map((ms) => timeLabel(ms, until - since));
  return h("div.axis", h("span", first), h("span", middle), h("span", `${last} ${zoneName(until)}`));
}

/** As shares of its width and height. */
export function pointIn(element, { clientX, clientY }) {
  const { left, top, width, height } = element.getBoundingClientRect();
  return [(clientX - left) / width, (clientY - top) / height].map((share) => Math.min(1, Math.max(0, share)));
}
