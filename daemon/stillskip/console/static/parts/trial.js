// Tries a watch on recent video, and shows its scores beside the pictures.

import { call, cameraPath, picturePath, streamed, toMs, toNs, withQuery } from "../lib/api.js";
import { fill, h, redrawn, say } from "../lib/dom.js";
import { clock, now, percent, plural } from "../lib/format.js";
import { debounced, field, form, input, submit } from "../lib/forms.js";
import { live } from "../lib/live.js";
import { momentLink } from "../lib/visit.js";
import { rangeChooser } from "./choosers.js";
import { picture } from "./pictures.js";
import { answers, peaks, ScoreChart } from "./scores.js";

const SHOWN = 6;

export class Trial {
  /** `asked()` gives the question, zone, choices, schema, conditions and least duration as they are now. */
  constructor(visit, camera, asked, threshold) {
    Object.assign(this, { visit, camera, asked, given: threshold, learned: null });
    this.range = rangeChooser(300, { longestS: 86400 });
    this.slider = input({
      type: "range",
      min: 0.01,
      max: 0.99,
      step: 0.01,
      value: threshold,
      oninput: () => this.draw(),
    });
    const pointed = h("div.pointed");
    const showPointed = redrawn(pointed, (column) => column && this.#card(column));
    let latest = null;
    const showLatest = debounced(() => showPointed(latest));
    this.chart = new ScoreChart({
      dragged: (value) => {
        this.slider.value = value;
        this.draw();
      },
      pointed: (column) => {
        latest = column;
        showLatest();
      },
    });
    const moments = h("div.grid.small");
    this.drawMoments = redrawn(moments, (all) => all.map((each) => this.#card(each)));
    [this.verdict, this.progress] = [h("p", { role: "status" }), h("p.dim", { role: "status", hidden: true })];
    this.graph = h("div.stack", this.chart.root, field("Threshold", this.slider), pointed);
    this.scores = live(
      visit,
      { load: () => this.#load(), show: (found) => this.#show(found) },
      this.graph,
      this.verdict,
      moments,
    );
    this.range.onchange = this.scores.reload;
    const trying = form(
      () => this.#try(),
      h("div.row", this.range, visit.isAdmin && submit("Try it", "plain")),
      this.progress,
    );
    this.root = h("div.stack", trying, this.scores.root);
  }

  get threshold() {
    return this.slider.valueAsNumber;
  }

  /** A learned threshold counts until the watch is given another. */
  learn(threshold) {
    this.learned = threshold;
    this.draw();
  }

  #card({ ms, score }) {
    const { zone } = this.asked();
    const source = zone ? `${this.camera}.${zone}` : this.camera;
    const words = `${clock(ms)} · ${typeof score === "number" ? score.toFixed(2) : score}`;
    return h(
      "a.thumb",
      { href: momentLink(source, ms), target: "_blank" },
      picture(picturePath(source, ms), ""),
      words,
    );
  }

  #wanted() {
    const { question, zone, choices, schema, reportsValues, conditions } = this.asked();
    const scored = {
      ...conditions,
      all: conditions.all && JSON.stringify(conditions.all),
      schema,
      threshold: reportsValues ? null : this.given,
    };
    const given = Object.fromEntries(Object.entries(scored).filter(([, value]) => value != null));
    const until = now();
    const since = until - this.range.value * 1000;
    return {
      since,
      until,
      query: { question, zone, ...given, choices: choices.join("\n"), since_ns: toNs(since), until_ns: toNs(until) },
    };
  }

  async #load() {
    const { since, until, query } = this.#wanted();
    const spans = query.question ? await call(withQuery(cameraPath(this.camera, "scores"), query), this.visit) : [];
    return { since, until, spans };
  }

  async #try() {
    const { since, until, query } = this.#wanted();
    if (!query.question) throw new Error("choose a preset or write a question first");
    say(this.progress, "Waiting for a worker…");
    try {
      for await (const part of streamed(cameraPath(this.camera, "try"), query, this.visit.signal)) {
        say(
          this.progress,
          `Scoring: ${percent(Math.min(1, Math.max(0, (toMs(part.reached_ns) - since) / (until - since))))}`,
        );
      }
    } finally {
      say(this.progress, null);
    }
    await this.scores.refresh();
    if (!this.spans.length) throw new Error("no video of this range is stored; try a longer one");
  }

  #show({ spans, since, until }) {
    this.spans = spans;
    this.graph.hidden = this.asked().reportsValues;
    // A camera that is newer than the range would have all its scores in a corner.
    if (!this.graph.hidden) this.chart.setSpans(spans, Math.max(since, toMs(spans[0]?.time_ns ?? 0)), until);
    this.draw();
  }

  draw() {
    if (!this.spans) return;
    const [counts, { leastS }] = [this.graph.hidden, this.asked()];
    const threshold = (this.threshold === this.given && this.learned) || this.threshold;
    if (!counts) this.chart.draw(threshold);
    const moments = counts ? answers(this.spans, leastS) : peaks(this.spans, threshold, leastS);
    const found = counts
      ? `${plural(moments.length, "answer")} in turn.`
      : `It reaches the threshold in ${plural(moments.length, "period")}${leastS ? ` of ${leastS} s or more` : ""}.`;
    fill(
      this.verdict,
      this.spans.length
        ? found
        : h("span.dim", "This question has no scores in this range yet. A try raises no alert."),
    );
    this.drawMoments(moments.slice(-SHOWN));
  }
}
