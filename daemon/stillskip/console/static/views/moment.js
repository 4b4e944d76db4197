// One moment of one camera: its picture, a clip, and the minutes around it.

import { cameraPath, picturePath, toNs, withQuery } from "../lib/api.js";
import { h, heading } from "../lib/dom.js";
import { dateTime } from "../lib/format.js";
import { link, momentLink } from "../lib/visit.js";
import { axis } from "../parts/axis.js";
import { clip } from "../parts/clip.js";
import { picture } from "../parts/pictures.js";
import { strip, stripLegend } from "../parts/strip.js";

const [BEFORE_MS, AFTER_MS, AROUND_MS] = [5000, 15000, 150000];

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
    h("section.card", strip(visit, camera, () => range, { marked: ms }).root, axis(...range), stripLegend()),
  ];
}
