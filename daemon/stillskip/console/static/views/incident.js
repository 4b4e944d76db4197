// One incident with its clip: for those who are signed in, and for whoever has a link to it.

import { call, toMs } from "../lib/api.js";
import { chip, h, heading, redrawn } from "../lib/dom.js";
import { dateTime } from "../lib/format.js";
import { live } from "../lib/live.js";
import { link, momentLink } from "../lib/visit.js";
import { incidentClip } from "../parts/clip.js";
import { aboutIncident, aged, placeOf } from "../parts/incident.js";
import { sharedLinks } from "../parts/links.js";
import { picture } from "../parts/pictures.js";

/** `describe` draws its words, and `shown` is called too whenever it is loaded. */
function withMedia(visit, path, describe, shown = () => {}) {
  const [words, judged, clip] = [h("div.words"), h("section.stack"), incidentClip(visit)];
  const drawWords = redrawn(words, describe);
  const title = "The picture that was judged";
  const drawPicture = redrawn(judged, (source) => [h("h2", title), picture(source, title)]);
  function show(incident) {
    drawWords(aged({ ...incident, video: null }));
    drawPicture(incident.picture);
    clip.update(incident);
    shown(incident);
  }
  const media = h("div.columns", judged, clip.root);
  return live(visit, { load: () => call(path, visit), show, everyMs: 2000 }, h("article.card", words), media);
}

export function incident(visit, id) {
  const [around, sharing] = [h("div.row"), h("div.stack")];
  const drawAround = redrawn(around, ([camera, ms]) => [
    h("a.button", { href: momentLink(camera, ms) }, "On the timeline"),
    h("a.button", { href: link(["cameras", camera]) }, "Live"),
  ]);
  function shown({ camera, time_ns }) {
    drawAround([camera, toMs(time_ns)]);
    if (visit.isAdmin && !sharing.firstChild) sharing.append(sharedLinks(visit, id));
  }
  const describe = (each) => aboutIncident(visit, each, view.refresh);
  const view = withMedia(visit, `/api/incidents/${encodeURIComponent(id)}`, describe, shown);
  return [heading("Incident", around), view.root, sharing];
}

export function sharedIncident(visit, id, code) {
  const describe = (each) => [
    h("div.row", h("h2", each.name ?? each.question), each.open && chip("open", "alarm")),
    h("p", h("b", placeOf(each)), " · ", h("time", dateTime(toMs(each.time_ns))), ` · ${each.age}`),
    each.sentence && h("p.said", each.sentence),
    h("p.dim", `This link works until ${dateTime(toMs(each.expires_ns))}.`),
  ];
  return [heading("Incident"), withMedia(visit, `/api/shared/${id}/${code}`, describe).root];
}
