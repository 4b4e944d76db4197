// One moment of one camera: its picture, a clip, and the minutes around it.

import { call, cameraPath, send, toMs, toNs, withQuery } from "../lib/api.js";
import { fill, h, heading } from "../lib/dom.js";
import { clock, dateTime, sentence } from "../lib/format.js";
import { action, toast } from "../lib/forms.js";
import { live } from "../lib/live.js";
import { link, momentLink } from "../lib/visit.js";
import { player } from "../parts/clip.js";
import { picture } from "../parts/pictures.js";
import { strip, stripLegend } from "../parts/strip.js";
import { watchTitle } from "./watches.js";

const AROUND_MS = 150000;

/** Buttons to say which of the camera's watches should have been raised then. A camera that is gone has none. */
function missedBy(visit, camera, ms) {
  const root = h("div.row");
  async function mark(watch) {
    await send("POST", cameraPath(camera, "watches", watch.id, "missed"), { time_ns: toNs(ms) });
    toast("Marked as missed. Open the watch to tune it.");
  }
  const button = (watch) => action(`Missed by ${watchTitle(watch)}`, () => mark(watch), "plain.long");
  const show = (watches) => fill(root, watches.filter((each) => !each.choices && !each.schema).map(button));
  call(cameraPath(camera, "watches"), visit).then(show, () => root.remove());
  return root;
}

function media(visit, camera, ms, found) {
  const [takenMs, since, until] = [found.picture_ns, found.clip_since_ns, found.clip_until_ns].map(toMs);
  const clip = player(visit);
  clip.play(withQuery(cameraPath(camera, "clip.mp4"), { since_ns: toNs(since), until_ns: toNs(until) }), null);
  const unchanged =
    ms - takenMs >= 2000 && h("p.dim", `No later picture was kept by ${clock(ms)}, as nothing had changed.`);
  return h(
    "div.columns",
    h(
      "section.stack",
      h("h2", `The picture of ${clock(takenMs)}`),
      picture(found.picture, `${camera} at that time`),
      unchanged,
    ),
    h("section.stack", h("h2", `From ${clock(since)} to ${clock(until)}`), clip.root),
  );
}

export function moment(visit, camera, time) {
  const ms = Number(time);
  const range = [ms - AROUND_MS, ms + AROUND_MS];
  const button = (title, href) => h("a.button", { href }, title);
  const tools = [
    button("10 s earlier", momentLink(camera, ms - 10000)),
    button("10 s later", momentLink(camera, ms + 10000)),
    button("Ask about this", link(["ask"], { camera, since: ms - 30000, until: ms + 30000 })),
  ];
  const top = heading(`${camera}, ${dateTime(ms)}`, tools);
  function show(found, content) {
    top.querySelector("h1").textContent = `${found.title || camera}, ${dateTime(ms)}`;
    fill(
      content,
      found.picture ? media(visit, camera, ms, found) : h("p.empty", sentence(found.missing)),
      found.picture && visit.isAdmin && missedBy(visit, camera, ms),
      h("section.card", strip(visit, camera, () => range, { marked: ms }).root, stripLegend()),
    );
  }
  return [top, live(visit, { load: () => call(cameraPath(camera, "moments", toNs(ms)), visit), show }).root];
}
