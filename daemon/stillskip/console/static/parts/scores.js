// A watch's score over time, with a threshold to drag.

import { toMs } from "../lib/api.js";
import { fill, h } from "../lib/dom.js";
import { axis, pointIn } from "./axis.js";

const COLUMNS = 200;
const STEP_MS = 500;

/** Each has the highest score in its time, or is null where nothing was scored. */
function columnsOf(spans, since, until) {
  const columns = Array(COLUMNS).fill(null);
  const place = (ms) => Math.floor(((ms - since) / (until - since)) * COLUMNS);
  for (const span of spans) {
    const [first, last] = [toMs(span.time_ns), toMs(span.until_ns)];
    for (let at = Math.max(0, place(first)); at <= Math.min(COLUMNS - 1, place(last + STEP_MS)); at++) {
      const ms = Math.min(last, Math.max(first, since + ((until - since) * at) / COLUMNS));
      if (!columns[at] || span.reading > columns[at].score) columns[at] = { score: span.reading, ms };
    }
  }
  return columns;
}

export class ScoreChart {
  #columns = [];

  /** `dragged` gets a threshold, and `pointed` a column. */
  constructor({ dragged, pointed }) {
    this.plot = h("svg.scores", {
      viewBox: `0 0 ${COLUMNS} 100`,
      preserveAspectRatio: "none",
      role: "img",
      "aria-label": "Scores over time",
    });
    this.line = h("div.threshold", h("span"));
    this.times = h("div");
    const area = h("div.plot", this.plot, this.line);
    this.root = h("div", area, this.times);
    const point = (event) => {
      const [across, down] = pointIn(area, event);
      const column = this.#columns[Math.floor(across * COLUMNS)];
      if (this.line.hasPointerCapture(event.pointerId)) dragged(Math.min(0.99, Math.max(0.01, 1 - down)));
      else if (column) pointed(column);
    };
    this.line.onpointerdown = (event) => this.line.setPointerCapture(event.pointerId);
    area.onpointermove = area.onpointerdown = point;
  }

  setSpans(spans, since, until) {
    this.#columns = columnsOf(spans, since, until);
    fill(this.times, axis(since, until));
  }

  draw(threshold) {
    const bar = (column, x) => {
      const height = Math.max(1.5, column.score * 100);
      return h(`rect.${column.score >= threshold ? "above" : "below"}`, { x, y: 100 - height, width: 1, height });
    };
    fill(
      this.plot,
      this.#columns.map((column, x) => column && bar(column, x)),
    );
    this.line.style.top = `${(1 - threshold) * 100}%`;
    this.line.firstChild.textContent = threshold.toFixed(2);
  }

  /** The highest column of each run that reaches the threshold. */
  peaks(threshold) {
    const runs = [[]];
    for (const column of this.#columns) {
      if (column?.score >= threshold) runs.at(-1).push(column);
      else if (runs.at(-1).length) runs.push([]);
    }
    return runs
      .filter((run) => run.length)
      .map((run) => run.reduce((best, each) => (each.score > best.score ? each : best)));
  }
}
