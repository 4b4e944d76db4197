// Activity, gaps and incidents, for a page of cameras.

import { call } from "../lib/api.js";
import { h, heading, keyed, say } from "../lib/dom.js";
import { now, zoneName } from "../lib/format.js";
import { input, localTime, select, timeIn } from "../lib/forms.js";
import { live } from "../lib/live.js";
import { link } from "../lib/visit.js";
import { Pages, RANGES } from "../parts/choosers.js";
import { strip, stripLegend } from "../parts/strip.js";

const REFRESH_MS = 5000;
const BARS = 240;
const LENGTHS = RANGES.map(([seconds, title]) => [seconds, title.replace(/^Last (\D)/, "1 $1").replace("Last ", "")]);

/** `range()` gives its ends. It is loaded again whenever they have moved by a bar. */
function row(visit, name, range) {
  const [title, asking] = [h("a", { href: link(["cameras", name]) }), h("a", "Ask about this range")];
  const plot = strip(visit, name, range);
  let shown = range();
  function update(camera) {
    const [since, until] = range();
    title.textContent = camera.title || name;
    asking.href = link(["ask"], { camera: name, since, until });
    const moved = Math.max(Math.abs(since - shown[0]), Math.abs(until - shown[1]));
    if (moved > Math.max(1000, (until - since) / BARS) || plot.root.dataset.load === "stale") {
      shown = [since, until];
      plot.refresh();
    }
  }
  return { root: h("article.card", { "data-name": name }, h("div.title", h("h2", title), asking), plot.root), update };
}

export function timeline(visit) {
  const length = select(LENGTHS, visit.query.last ?? 3600, { "aria-label": "Range" });
  const ending = input({ type: "datetime-local", step: 1 });
  const pages = new Pages(visit, 8, "Filter cameras", () => list.refresh());
  const widthMs = () => length.value * 1000;
  const end = () => Math.round(Math.min(now(), Number(visit.query.until) || Infinity));
  const [rows, empty, legend] = [h("div.stack"), h("p.empty"), stripLegend()];
  const showRows = keyed(
    rows,
    (camera) => camera.name,
    (camera) => row(visit, camera.name, () => [end() - widthMs(), end()]),
  );

  /** An end that reaches the present follows it. */
  function endAt(ms) {
    visit.remember({ last: length.value, until: ms < now() - 1000 ? Math.round(ms) : null });
    list.refresh();
  }
  function zoom(steps) {
    const middle = end() - widthMs() / 2;
    length.selectedIndex = Math.min(LENGTHS.length - 1, Math.max(0, length.selectedIndex + steps));
    endAt(visit.query.until ? middle + widthMs() / 2 : now());
  }
  length.onchange = () => endAt(end());
  ending.onchange = () => timeIn(ending) > widthMs() && endAt(timeIn(ending));

  function show(fleet) {
    const none = visit.query.filter ? "No camera matches." : "There are no cameras yet.";
    if (document.activeElement !== ending) ending.value = localTime(end());
    showRows(fleet.cameras);
    say(empty, fleet.cameras.length ? null : none);
    legend.hidden = !fleet.cameras.length;
    pages.show(fleet.matching);
  }

  const load = () => call(pages.path("/api/overview"), visit);
  const list = live(visit, { load, show, everyMs: REFRESH_MS }, legend, rows, empty, pages.pager);
  const button = (title, onclick) => h("button", { type: "button", onclick }, title);
  const moves = h(
    "div.row",
    length,
    h("label.labelled.until", "Until", ending, zoneName(now())),
    button("Earlier", () => endAt(end() - widthMs() / 2)),
    button("Later", () => endAt(end() + widthMs() / 2)),
    button("Now", () => endAt(now())),
    button("Zoom in", () => zoom(-1)),
    button("Zoom out", () => zoom(1)),
  );
  return [heading("Timeline", pages.filter, pages.tag), moves, list.root];
}
