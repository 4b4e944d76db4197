// A watch's score over time, with a threshold to drag.

import { toMs } from "../lib/api.js";
import { fill, h } from "../lib/dom.js";
import { axis, pointIn } from "./axis.js";

const COLUMNS = 200;
const STEP_MS = 500;
const JITTER_MS = 50;
const APART_MS = 60000; // a camera may be sampled that seldom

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
}

/** Spans that follow one another and belong together, where they last for `leastS`. */
function lastingRuns(spans, leastS, belongTogether) {
  const runs = [];
  for (const span of spans) {
    const last = runs.at(-1)?.at(-1);
    const follows = last && toMs(span.time_ns) - toMs(last.until_ns) < APART_MS;
    if (follows && belongTogether(last, span)) runs.at(-1).push(span);
    else runs.push([span]);
  }
  return runs.filter((run) => toMs(run.at(-1).until_ns) - toMs(run[0].time_ns) >= leastS * 1000 - JITTER_MS);
}

const momentOf = (span) => ({ ms: toMs(span.time_ns), score: span.reading });

/** The highest score of each period in which a watch would be raised. */
export function peaks(spans, threshold, leastS) {
  const highest = (run) => run.reduce((best, each) => (each.reading > best.reading ? each : best));
  const isHigh = (span) => span.reading >= threshold;
  const runs = lastingRuns(spans, leastS, (last, span) => isHigh(last) === isHigh(span));
  return runs.map(highest).filter(isHigh).map(momentOf);
}

/** Where the answer of a watch with choices changes. */
export function answers(spans, leastS) {
  const firsts = lastingRuns(spans, leastS, (last, span) => last.reading === span.reading).map((run) => run[0]);
  return firsts.filter((span, place) => span.reading !== firsts[place - 1]?.reading).map(momentOf);
}
