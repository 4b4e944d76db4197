// Live tiles, with what is wrong first.

import { call } from "../lib/api.js";
import { chip, h, heading, keyed, redrawn, say } from "../lib/dom.js";
import { percent, plural, rate } from "../lib/format.js";
import { live } from "../lib/live.js";
import { link } from "../lib/visit.js";
import { Pages } from "../parts/choosers.js";
import { removedCameras } from "../parts/history.js";
import { LivePictures } from "../parts/pictures.js";
import { noWorker, stateChip } from "../parts/state.js";

function about(camera) {
  const watched = camera.watches ? plural(camera.watches, "watch") : "No watch";
  const running = camera.state === "online" && camera.frame_rate !== null;
  const work = running ? [`${rate(camera.frame_rate)} frames/s`, `${percent(camera.work_saved)} saved`] : [];
  return [
    h("div.title", h("h2", camera.title || camera.name), stateChip(camera.state, camera.trouble)),
    camera.trouble && h("p.error", camera.trouble),
    camera.short && !camera.trouble && h("p.dim", "The machine is short, so its movement is thinned."),
    h("p.dim", [watched, ...work].join(" · ")),
    camera.tags.length > 0 &&
      h(
        "div.row",
        camera.tags.map((tag) => chip(tag)),
      ),
    camera.open_incidents > 0 && chip(plural(camera.open_incidents, "open incident"), "alarm"),
  ];
}

function tile(pictures, name) {
  const [picture, words] = [pictures.add(name), h("div.words")];
  const root = h("article.tile", { "data-name": name }, h("a", { href: link(["cameras", name]) }, picture.root, words));
  const draw = redrawn(words, about);
  function update(camera) {
    root.dataset.state = camera.state;
    picture.changed(camera);
    draw({ ...camera, picture_ns: null });
  }
  return { root, update };
}

function whenEmpty(visit) {
  if (visit.query.filter || visit.query.offset) return h("p", "No camera matches.");
  const add = h("a.button.primary", { href: link(["add"]) }, "Add the first camera");
  return [h("p", "There are no cameras yet."), visit.mayEdit ? add : h("p", "An admin can add one.")];
}

export function cameras(visit) {
  const [grid, empty, summary, warning] = [h("div.grid"), h("div.empty"), h("p.dim"), h("p.banner")];
  const pages = new Pages(visit, 24, "Filter cameras by name, tag or state", () => list.refresh());
  const pictures = new LivePictures(visit);
  const showTiles = keyed(
    grid,
    (camera) => camera.name,
    (camera) => tile(pictures, camera.name),
  );
  const showEmpty = redrawn(empty, () => whenEmpty(visit));

  function show(fleet) {
    const states = Object.entries(fleet.states).map(([state, number]) => `${number} ${state}`);
    const full = fleet.load === null ? [] : [`${percent(fleet.load)} full`];
    say(summary, [...states, ...full].join(" · "));
    say(warning, fleet.cameras.some((camera) => camera.watches) ? noWorker(fleet.roles) : null);
    showTiles(fleet.cameras);
    showEmpty(visit.query);
    empty.hidden = fleet.cameras.length > 0;
    pages.show(fleet.matching);
  }

  const load = () => call(pages.path("/api/overview"), visit);
  const list = live(visit, { load, show, everyMs: 1500 }, warning, summary, grid, empty, pages.pager);
  const add = visit.mayEdit && h("a.button.primary", { href: link(["add"]) }, "Add camera");
  const importing = visit.mayEdit && h("a.button", { href: link(["import"]) }, "Import");
  return [heading("Cameras", pages.filter, pages.tag, importing, add), list.root, removedCameras(visit)];
}
