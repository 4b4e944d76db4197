// One camera: its live picture, regions, figures, watches and settings.

import { call, cameraPath, send } from "../lib/api.js";
import { figures, h, heading, redrawn, say } from "../lib/dom.js";
import { count, percent, rate, seconds } from "../lib/format.js";
import { action, confirmed, input, labelled } from "../lib/forms.js";
import { live } from "../lib/live.js";
import { link } from "../lib/visit.js";
import { cellLegend, paintCells } from "../parts/cells.js";
import { deleteHistory } from "../parts/history.js";
import { LivePictures } from "../parts/pictures.js";
import { isThisDevice, publish } from "../parts/publisher.js";
import { Regions } from "../parts/regions.js";
import { settingsForm } from "../parts/settings.js";
import { stateChip } from "../parts/state.js";
import { watchTitle } from "./watches.js";

function statusOf(status) {
  const { trouble } = status;
  const online = status.state === "online";
  const counted = (value) => count(status.state === "paused" ? null : value);
  return [
    h("div.title", h("h2", "Status"), stateChip(status.state, trouble)),
    trouble && h("p.error", trouble),
    figures([
      ["Frames/s", rate(online ? status.frame_rate : null)],
      ["Work saved", percent(status.work_saved)],
      ["Lag", seconds(online ? status.lag_s : null)],
      ["Tokens in", counted(status.tokens_in)],
      ["Tokens out", counted(status.tokens_out)],
      ["Frames lost", counted(Object.values(status.drops).reduce((sum, each) => sum + each, 0))],
    ]),
    status.member && h("p.dim", `On ${status.member}`),
  ];
}

function watchesOf(visit, name, watches) {
  const item = (watch) => h("li", h("a", { href: link(["watches", name, watch.id]) }, watchTitle(watch)));
  const add = visit.mayEdit && h("a.button.primary", { href: link(["watches", "new"], { camera: name }) }, "Add watch");
  return [
    h("div.title", h("h2", "Watches"), add),
    watches.length
      ? h("ul", watches.map(item))
      : h("p.dim", "Nothing is watched for, so this camera raises no alerts."),
  ];
}

function upkeep(name, paused, changed) {
  async function pause() {
    await send("PATCH", cameraPath(name), { paused: !paused });
    await changed();
  }
  async function remove() {
    const question = `Remove ${name} with its settings, watches, zones and ignored regions? Its masks and its history stay.`;
    if (!(await confirmed(question, "Remove"))) return;
    await send("DELETE", cameraPath(name));
    location.hash = link(["cameras"]);
  }
  return [action(paused ? "Resume" : "Pause", pause), action("Remove camera", remove, "danger"), deleteHistory(name)];
}

/** Ways to get a picture from a camera that gives none now. */
function pictureSources(visit, name, picture, state, source) {
  async function takePicture() {
    picture.put((await send("POST", "/api/probe", { name })).picture);
  }
  if (state === "paused") return source.includes("://") && action("Take a picture now", takePicture);
  return isThisDevice(name) && state !== "online" && action("Use this device's camera", () => publish(visit));
}

export function camera(visit, name) {
  const changed = () => view.refresh();
  const [picture, canvas] = [new LivePictures(visit).add(name), h("canvas.layer", { hidden: true })];
  const stage = h("div.stage", picture.root, canvas);
  const [regions, settings] = [new Regions(visit, stage, changed), settingsForm(visit, name, changed)];
  const [status, watches, buttons, legend] = [h("section.card"), h("section.card"), h("div.row"), cellLegend()];
  const drawStatus = redrawn(status, statusOf);
  const drawWatches = redrawn(watches, (own) => watchesOf(visit, name, own));
  const drawButtons = redrawn(buttons, (paused) => upkeep(name, paused, changed));
  const source = h("div.row");
  const drawSource = redrawn(source, (shown) => visit.mayEdit && pictureSources(visit, name, picture, ...shown));
  const showCells = ({ target }) => {
    canvas.hidden = legend.hidden = !target.checked;
  };
  legend.hidden = true;

  function show(shown) {
    const { view: cells, ...status } = shown.status;
    const whole = { zones: {}, privacy: [], ignore: [], watch: [], ...shown };
    stage.dataset.state = status.state;
    if (cells) stage.style.setProperty("--shape", cells.size[0] / cells.size[1]);
    picture.changed(status, shown.revision, cells?.pts);
    say(top.querySelector("h1"), shown.title || name);
    drawSource([status.state, shown.source]);
    paintCells(canvas, cells);
    regions.update(whole);
    settings.update(whole);
    drawStatus(status);
    drawWatches(whole.watch);
    drawButtons(Boolean(shown.paused));
  }

  const cells = h(
    "div.row",
    labelled("Show the work on each cell", input({ type: "checkbox", onchange: showCells })),
    legend,
  );
  const editing = visit.mayEdit && h("section.card", h("h2", "Settings"), settings.root, h("hr"), buttons);
  const columns = h(
    "div.columns.wide",
    h("div.stack", stage, source, regions.root, cells),
    h("div.stack", status, watches, editing),
  );
  const view = live(visit, { load: () => call(cameraPath(name), visit), show, everyMs: 1000 }, columns);
  const more = [
    h("a.button", { href: link(["timeline"], { filter: name }) }, "Timeline"),
    h("a.button", { href: link(["incidents"], { camera: name }) }, "Incidents"),
  ];
  const top = heading(name, more);
  return [top, view.root];
}
