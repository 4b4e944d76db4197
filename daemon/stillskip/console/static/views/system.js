// Members, workers, lag, storage, and the work saved at each stage.

import { call, toMs } from "../lib/api.js";
import { chip, figures, h, heading, redrawn, table, tabs } from "../lib/dom.js";
import { count, dateTime, percent, seconds, size } from "../lib/format.js";
import { live } from "../lib/live.js";
import { link } from "../lib/visit.js";

export function systemTabs(visit, current) {
  const all = [
    ["Overview", link(["system"])],
    ["Users", link(["users"])],
    ["Changes", link(["changes"])],
  ];
  return visit.isAdmin && !visit.session.tags.length && tabs(all, current);
}

const card = (title, ...children) => h("section.card", h("h2", title), children);
const share = (part, whole) => (whole ? part / whole : null);
const sum = (rows, key) => rows.reduce((total, row) => total + (row[key] ?? 0), 0);
const health = (problem) => (problem ? h("span.error", problem) : chip("working", "good"));

function meter(title, value, words, shown = percent(value)) {
  const bar = h("progress", { value: value ?? 0, "aria-label": title });
  return h("div.meter", h("div.title", h("b", title), h("span", shown)), bar, h("small", words));
}

function savings({ totals, workers }) {
  const steps = sum(workers ?? [], "steps");
  return [
    meter("Decoding", share(totals.frames_undecoded, totals.frames), "Frames not decoded, with lazy decoding"),
    meter("Host", share(totals.frames_idle, totals.frames), "Frames not scaled or uploaded"),
    meter("Tower", share(totals.cells - totals.cells_recomputed, totals.cells), "Cells not encoded again"),
    meter("Tokens", share(totals.tokens_in - totals.tokens_out, totals.tokens_in), "Tokens not published"),
    workers &&
      meter("LLM", share(Math.max(0, steps - sum(workers, "frames")), steps), "Watched steps not put to the model"),
    h("small", "Since each daemon and worker last started."),
  ];
}

function storage(system) {
  const used = (title, { bytes, most_bytes }, words) =>
    most_bytes
      ? meter(title, bytes / most_bytes, words, `${size(bytes)} of ${size(most_bytes)}`)
      : h("div.title", h("b", title), `${size(bytes)}, with no limit set`);
  const archive = system.archivers.find((each) => each.bytes != null);
  const held =
    archive &&
    `${count(archive.moments)} moments${archive.oldest_ns ? `, since ${dateTime(toMs(archive.oldest_ns))}` : ""}`;
  const unknown = system.has_archive
    ? "No archiver has said what the archive holds."
    : "There is no archive, so the past ends where Redis's does.";
  return [
    system.redis ? used("Redis", system.redis, "In memory") : h("p.dim", "Redis's memory is not known."),
    archive ? used("Archive", archive, held) : h("p.dim", unknown),
    archive &&
      figures([
        ["Tokens", size(archive.token_bytes)],
        ["Pictures", size(archive.picture_bytes)],
        ["Incidents", size(archive.incident_bytes)],
        ["Their video", size(archive.video_bytes)],
      ]),
  ];
}

function processes(system) {
  const daemon = (each) => [
    each.name,
    health(each.answers ? (each.problem ?? (each.leaving && "leaving")) : "does not answer"),
    each.capacity ? `${each.cameras} of ${each.capacity}` : each.cameras,
    percent(each.load),
    [each.model?.split("/").pop(), each.device].filter(Boolean).join(" on "),
  ];
  const worker = (each) => [each.name, health(each.problem), count(each.cameras), seconds(each.lag_s)];
  const listed = (titles, rows, none) => {
    if (!system.redis_answers) return h("p.error", "Not known, since Redis does not answer.");
    return rows.length ? table(["Name", "State", ...titles], rows) : h("p.dim", none);
  };
  const alone = system.model && !system.fleet && `One daemon, in no fleet: ${system.model} on ${system.device}.`;
  return [
    card(
      "Daemons",
      alone
        ? h("p", alone)
        : listed(["Cameras", "Full", "Model"], system.daemons.map(daemon), "No daemon is a member."),
    ),
    card(
      "Workers",
      listed(["Cameras", "Behind by"], system.workers.map(worker), "No worker is running, so nothing is watched."),
    ),
    card(
      "Archivers",
      listed(
        [],
        system.archivers.map((each) => [each.name, health(each.problem)]),
        "No archiver is running.",
      ),
    ),
  ];
}

function draw(system) {
  const lags = (system.workers ?? []).map((each) => each.lag_s ?? 0);
  const flow = figures([
    ["Publishing lag", seconds(system.lag_s)],
    ...(system.workers ? [["Watching lag", seconds(lags.length ? Math.max(...lags) : null)]] : []),
    ["Waiting for Redis", size(system.totals.spool_bytes)],
    ["Frames", count(system.totals.frames)],
    ["Frames thinned", count(system.totals.frames_thinned)],
    ["Frames lost", count(system.totals.dropped)],
    ["Reconnections", count(system.totals.reconnects)],
  ]);
  if (!system.daemons) {
    const own = h("p.dim", "These figures are of your cameras.");
    return [own, h("div.columns", card("Work saved", savings(system)), card("Flow", flow))];
  }
  const whose = system.daemons.length > 1 ? "The fullest daemon" : "The machine";
  const full = meter(whose, system.load, "What its live cameras needed over the last few minutes");
  const beside = h("div.stack", card("Load", full), card("Flow", flow), card("Storage", storage(system)));
  return [h("div.columns", card("Work saved", savings(system)), beside), processes(system)];
}

export function system(visit) {
  const holder = h("div.stack");
  const view = live(
    visit,
    { load: () => call("/api/system", visit), show: redrawn(holder, draw), everyMs: 3000 },
    holder,
  );
  return [heading("System"), systemTabs(visit, "Overview"), view.root];
}
