// Every camera's watches, to snooze, disarm or open, and the marks that they learn from.

import { call, cameraPath, send, toMs } from "../lib/api.js";
import { chip, h, heading, keyed, redrawn, say } from "../lib/dom.js";
import { clock, dateTime, now, plural, sentence } from "../lib/format.js";
import { action } from "../lib/forms.js";
import { live } from "../lib/live.js";
import { link, momentLink } from "../lib/visit.js";
import { Pages } from "../parts/choosers.js";
import { placeOf } from "../parts/incident.js";
import { noWorker } from "../parts/state.js";

export const watchTitle = (watch) => watch.name ?? watch.question;

function snoozedUntil(watch) {
  const until = Date.parse(watch.snooze_until);
  return until > now() ? until : null;
}

function stateOf(watch) {
  if (!watch.armed) return chip("disarmed");
  if (watch.snoozedUntil) return chip(`snoozed until ${clock(watch.snoozedUntil)}`, "warn");
  if (watch.trouble) return chip("in trouble", "alarm");
  return chip(watch.schedule ? "armed by schedule" : "armed", "good");
}

export const troubleOf = (watch) => watch.trouble && h("p.error", sentence(watch.trouble));

function row(visit, watch, changed) {
  const act = (title, verb, body) =>
    action(title, () => send("POST", cameraPath(watch.camera, "watches", watch.id, verb), body).then(changed));
  const snoozes = [act("Snooze 1 h", "snooze", { for: "1h" }), act("Snooze 8 h", "snooze", { for: "8h" })];
  const buttons = watch.armed && !watch.snoozedUntil ? [snoozes, act("Disarm", "disarm")] : act("Arm", "arm");
  const title = h("a", { href: link(["watches", watch.camera, watch.id]) }, h("b", watchTitle(watch)));
  const about = [placeOf(watch), watch.name && watch.question, watch.schedule].filter(Boolean).join(" · ");
  return [
    h("div", h("div.row", title, stateOf(watch)), h("p.dim", about), troubleOf(watch)),
    visit.mayEdit && h("div.row", buttons),
  ];
}

function forTags(visit, changed) {
  const holder = h("div");
  const item = (watch) => {
    const title = h("a", { href: link(["tag-watches", watch.id]) }, h("b", watchTitle(watch)));
    const about = h(
      "div.row",
      title,
      watch.tags.map((tag) => chip(tag)),
      !watch.armed && chip("disarmed"),
    );
    async function toggle() {
      await send("PATCH", `/api/tag-watches/${encodeURIComponent(watch.id)}`, { armed: !watch.armed });
      await Promise.all([list.refresh(), changed()]);
    }
    const words = h("div", about, h("p.dim", `On ${plural(watch.cameras, "camera")}`));
    return h("div.item", words, visit.mayEdit && action(watch.armed ? "Disarm" : "Arm", toggle));
  };
  const show = redrawn(holder, (all) => all.length > 0 && h("section.card", h("h2", "For tags"), all.map(item)));
  const list = live(visit, { load: () => call("/api/tag-watches", visit), show, waiting: "" }, holder);
  return list.root;
}

function marks(visit) {
  const holder = h("div.stack");
  const undo = (mark) => send("DELETE", `/api/incidents/${mark.incident}/wrong`).then(list.refresh);
  const item = (mark) => {
    const ms = toMs(mark.time_ns);
    const href = mark.verdict === "missed" ? momentLink(mark.camera, ms) : link(["incidents", mark.incident]);
    const about = h("p.dim", `${mark.name ?? mark.question} · marked ${mark.verdict} by ${mark.by}`);
    const words = h("div", h("a", { href }, `${mark.camera}, ${dateTime(ms)}`), about);
    return h("div.item.card", words, visit.isAdmin && action("Undo", () => undo(mark)));
  };
  const newest = (all) => all.toSorted((a, b) => b.time_ns - a.time_ns).slice(0, 50);
  const show = redrawn(holder, (all) => all.length > 0 && [h("h2", "Marks"), newest(all).map(item)]);
  const list = live(visit, { load: () => call("/api/marks", visit), show, waiting: "" }, holder);
  return list.root;
}

export function watches(visit) {
  const [rows, empty, warning] = [h("div.stack"), h("p.empty"), h("p.banner")];
  const pages = new Pages(visit, 50, "Filter watches by camera, tag, name or question", () => list.refresh());
  const showRows = keyed(
    rows,
    (watch) => `${watch.camera}/${watch.id}`,
    () => {
      const root = h("article.item.card");
      return { root, update: redrawn(root, (watch) => row(visit, watch, list.refresh)) };
    },
  );

  function show([page, fleet]) {
    const none = visit.query.filter
      ? "No watch matches."
      : "There are no watches yet. A watch is a question that raises an alert when its answer turns to yes.";
    showRows(page.watches.map((watch) => ({ ...watch, snoozedUntil: snoozedUntil(watch) })));
    say(empty, page.watches.length ? null : none);
    say(warning, noWorker(fleet.roles));
    pages.show(page.matching);
  }

  const load = () => Promise.all([call(pages.path("/api/watches"), visit), call("/api/overview?limit=0", visit)]);
  const list = live(visit, { load, show, everyMs: 5000 }, warning, rows, empty, pages.pager);
  const add = visit.mayEdit && h("a.button.primary", { href: link(["watches", "new"]) }, "Add watch");
  return [heading("Watches", pages.filter, pages.tag, add), forTags(visit, list.refresh), list.root, marks(visit)];
}
