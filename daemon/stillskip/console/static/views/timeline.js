// Activity, gaps and incidents, for a page of cameras.

import { call } from "../lib/api.js";
import { fill, h, heading } from "../lib/dom.js";
import { now } from "../lib/format.js";
import { live } from "../lib/live.js";
import { link } from "../lib/visit.js";
import { axis } from "../parts/axis.js";
import { Pages, rangeChooser } from "../parts/choosers.js";
import { strip, stripLegend } from "../parts/strip.js";

export function timeline(visit) {
  const length = rangeChooser(visit.query.last ?? 3600);
  const pages = new Pages(visit, 8, "Filter cameras", () => list.reload());
  const widthMs = () => length.value * 1000;
  const end = () => Math.min(now(), Number(visit.query.until) || Infinity);

  function turn(changes) {
    visit.remember(changes);
    list.reload();
  }
  function shift(halves) {
    const until = Math.round(end() + (halves * widthMs()) / 2);
    turn({ until: until < now() - 1000 ? until : null });
  }
  length.onchange = () => turn({ last: length.value });

  function show(fleet, content) {
    const until = Math.round(end());
    const since = until - widthMs();
    const row = ({ name }) => {
      const asking = h("a", { href: link(["ask"], { camera: name, since, until }) }, "Ask about this range");
      const title = h("div.title", h("h2", h("a", { href: link(["cameras", name]) }, name)), asking);
      return h(
        "article.card",
        { "data-name": name },
        title,
        strip(visit, name, () => [since, until]).root,
        axis(since, until),
      );
    };
    const none = h("p.empty", visit.query.filter ? "No camera matches." : "There are no cameras yet.");
    fill(content, fleet.cameras.length ? [stripLegend(), fleet.cameras.map(row)] : none, pages.pager);
    pages.show(fleet.matching);
  }

  const list = live(visit, { load: () => call(pages.path("/api/overview"), visit), show });
  const button = (title, onclick) => h("button", { type: "button", onclick }, title);
  const moves = [
    button("Earlier", () => shift(-1)),
    button("Later", () => shift(1)),
    button("Now", () => turn({ until: null })),
  ];
  return [heading("Timeline", pages.filter, length, h("div.row", moves)), list.root];
}
