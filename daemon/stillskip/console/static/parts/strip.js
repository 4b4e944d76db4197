// One camera's timeline: what was recorded, what was not and why, its activity and its incidents.

import { call, cameraPath, toMs, toNs, withQuery } from "../lib/api.js";
import { fill, h, redrawn, say } from "../lib/dom.js";
import { clock, duration, plural } from "../lib/format.js";
import { live } from "../lib/live.js";
import { momentLink } from "../lib/visit.js";
import { axis, pointIn } from "./axis.js";

const WIDTH = 1000;
const LISTED = 50;
const KINDS = { recorded: "recorded", gap: "gap", offline: "offline", expired: "no longer kept" };

const WATCH_KINDS = { watched: "watched", off: "watch off", pending: "not judged yet", unwatched: "not watched" };

// The others say it in their own names.
const CAUSES = {
  not_yet_judged: null,
  shutdown: "it was stopped before its last frames were encoded",
  no_daemon: "nothing was running the camera",
  overload: "the machine could not keep up",
  takeover: "it moved to another machine",
  spool_full: "Redis was away for too long",
  base_lost: "Redis lost what it was based on",
  overdue: "its video has not arrived",
};

export const stripLegend = () =>
  h(
    "p.legend",
    Object.entries({ activity: "activity", incident: "incident", ...KINDS, ...WATCH_KINDS }).map(([kind, title]) =>
      h("span", h(`i.${kind}`), title),
    ),
  );

function why({ kind, cause, reason }) {
  if (reason === "paused") return reason;
  const detail = cause in CAUSES ? CAUSES[cause] : (cause?.replaceAll("_", " ") ?? reason);
  return [KINDS[kind] ?? WATCH_KINDS[kind], detail].filter(Boolean).join(": ");
}

function boxesOn(found) {
  const x = (ns) => Math.max(0, ((ns - found.since_ns) / (found.until_ns - found.since_ns)) * WIDTH);
  return (kind, { since_ns, until_ns }, y, height, least = 0) =>
    h(`rect.${kind}`, { x: x(since_ns), width: Math.max(least, x(until_ns) - x(since_ns)), y, height });
}

const lengthMs = (period) => (period.until_ns - period.since_ns) / 1e6;

/** A thin strip for one watch, and in words what it has not watched. */
function watchRow(found, { title, periods }) {
  const box = boxesOn(found);
  const totals = new Map();
  for (const period of periods.filter(({ kind }) => kind !== "watched")) {
    totals.set(why(period), (totals.get(why(period)) ?? 0) + lengthMs(period));
  }
  const notable = [...totals].filter(([words, ms]) => ms >= (words === WATCH_KINDS.pending ? 10000 : 1000));
  const summary = notable.map(([words, ms]) => `${duration(ms)} ${words}`).join(" · ");
  const boxes = periods.map((period) => box(period.kind, period, 0, 1, period.kind === "unwatched" ? 2 : 0));
  return [
    h("div.watch-strip", h("svg", { viewBox: `0 0 ${WIDTH} 1`, preserveAspectRatio: "none" }, boxes)),
    h("p.dim", `${title}: ${summary || (periods.length ? "all watched" : "nothing to watch")}`),
  ];
}
function shapes(found, marked) {
  const box = boxesOn(found);
  const most = Math.max(...found.activity.map((bar) => bar.pictures));
  const bar = (each) => {
    const height = 4 + 26 * Math.sqrt(each.pictures / most);
    return box("activity", each, 40 - height, height);
  };
  const lost = (period) => period.kind === "gap" || period.kind === "offline";
  return [
    found.periods.filter((period) => !lost(period)).map((period) => box(period.kind, period, 0, 40)),
    found.activity.map(bar),
    found.periods.filter(lost).map((period) => box(period.kind, period, 0, 40, 2)),
    found.incidents.map((each) =>
      box("incident", { since_ns: each.time_ns, until_ns: each.ended_ns ?? each.time_ns }, 0, 6, 4),
    ),
    marked && box("marked", { since_ns: marked * 1e6, until_ns: marked * 1e6 }, 0, 40, 3),
  ];
}

function losses({ periods }) {
  const lost = periods.filter(({ kind }) => kind === "gap" || kind === "offline");
  const item = (period) =>
    h("li", `${clock(toMs(period.since_ns))}, for ${duration(lengthMs(period))} · ${why(period)}`);
  const total = duration(lost.reduce((sum, period) => sum + lengthMs(period), 0));
  if (!periods.length) return h("p.dim", "Nothing was recorded in this range.");
  return (
    lost.length > 0 && [
      h("summary", `${total} not recorded, in ${plural(lost.length, "period")}`),
      h("ul", lost.slice(-LISTED).map(item)),
    ]
  );
}

/** `range()` gives its ends in milliseconds. */
export function strip(visit, camera, range, { marked } = {}) {
  const plot = h("svg", { viewBox: `0 0 ${WIDTH} 40`, preserveAspectRatio: "none" });
  const label = `Timeline of ${camera}. Arrows step through its activity, and Enter opens it.`;
  const [cursor, readout] = [h("div.cursor", { hidden: true }), h("span.readout", { role: "status", hidden: true })];
  const area = h("div.strip", { tabindex: 0, role: "application", "aria-label": label }, plot, cursor, readout);
  const [times, watches, notes] = [h("div"), h("div.watch-strips"), h("div.losses")];
  let [found, chosenNs] = [null, null];

  const drawNotes = redrawn(notes, (periods) => {
    const [listed, open] = [losses({ periods }), notes.firstChild?.open];
    return Array.isArray(listed) ? h("details", { open }, listed) : listed;
  });

  function choose(ns) {
    chosenNs = ns;
    cursor.hidden = ns === null;
    if (ns === null) return say(readout, null);
    const share = (ns - found.since_ns) / (found.until_ns - found.since_ns);
    const period = found.periods.find((each) => each.since_ns <= ns && ns < each.until_ns);
    cursor.style.left = `${share * 100}%`;
    readout.classList.toggle("left", share > 0.5);
    say(readout, `${clock(toMs(ns))} · ${period ? why(period) : "nothing is known"}`);
  }

  function pointed(event) {
    const ns = found.since_ns + pointIn(area, event)[0] * (found.until_ns - found.since_ns);
    choose(found.activity.find((bar) => bar.since_ns <= ns && ns < bar.until_ns)?.time_ns ?? ns);
  }

  function open() {
    if (chosenNs !== null) location.hash = momentLink(camera, toMs(chosenNs));
  }

  area.onpointermove = pointed;
  area.onpointerleave = area.onblur = () => choose(null);
  area.onclick = (event) => {
    pointed(event);
    open();
  };
  area.onkeydown = ({ key }) => {
    const times = found.activity.map((bar) => bar.time_ns);
    if (key === "ArrowLeft") choose(times.findLast((ns) => ns < (chosenNs ?? Infinity)) ?? chosenNs);
    if (key === "ArrowRight") choose(times.find((ns) => ns > (chosenNs ?? 0)) ?? chosenNs);
    if (key === "Enter") open();
  };

  function load() {
    const [since_ns, until_ns] = range().map(toNs);
    return call(withQuery(cameraPath(camera, "timeline"), { since_ns, until_ns }), {
      signal: visit.signal,
      timeoutMs: 20000,
    });
  }

  function show(loaded) {
    found = loaded;
    fill(plot, shapes(found, marked));
    fill(times, axis(toMs(found.since_ns), toMs(found.until_ns)));
    fill(
      watches,
      found.watches.map((watch) => watchRow(found, watch)),
    );
    drawNotes(found.periods);
  }
  return live(visit, { load, show }, area, times, watches, notes);
}
