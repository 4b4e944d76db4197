// One moment of one camera: its picture, a clip, and the minutes around it.

import { call, cameraPath, picturePath, send, toNs, withQuery } from "../lib/api.js";
import { fill, h, heading } from "../lib/dom.js";
import { dateTime } from "../lib/format.js";
import { action, toast } from "../lib/forms.js";
import { link, momentLink } from "../lib/visit.js";
import { axis } from "../parts/axis.js";
import { clip } from "../parts/clip.js";
import { picture } from "../parts/pictures.js";
import { strip, stripLegend } from "../parts/strip.js";
import { watchTitle } from "./watches.js";

const [BEFORE_MS, AFTER_MS, AROUND_MS] = [5000, 15000, 150000];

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

export function moment(visit, camera, time) {
  const ms = Number(time);
  const range = [ms - AROUND_MS, ms + AROUND_MS];
  const source = withQuery(cameraPath(camera, "clip.mp4"), {
    since_ns: toNs(ms - BEFORE_MS),
    until_ns: toNs(ms + AFTER_MS),
  });
  const button = (title, href) => h("a.button", { href }, title);
  const tools = [
    button("10 s earlier", momentLink(camera, ms - 10000)),
    button("10 s later", momentLink(camera, ms + 10000)),
    button("Ask about this", link(["ask"], { camera, since: ms - 30000, until: ms + 30000 })),
  ];
  return [
    heading(`${camera}, ${dateTime(ms)}`, tools),
    h(
      "div.columns",
      h("section.stack", h("h2", "Then"), picture(picturePath(camera, ms), `${camera} at that time`)),
      h("section.stack", h("h2", "From 5 s before to 15 s after"), clip(visit, source, picturePath(camera, ms))),
    ),
    visit.isAdmin && missedBy(visit, camera, ms),
    h("section.card", strip(visit, camera, () => range, { marked: ms }).root, axis(...range), stripLegend()),
  ];
}
