// Makes or changes one watch.

import { call, cameraPath, Refusal, send } from "../lib/api.js";
import { fill, h, heading } from "../lib/dom.js";
import { action, confirmed, field, form, submit, toast } from "../lib/forms.js";
import { live } from "../lib/live.js";
import { link } from "../lib/visit.js";
import { cameraChooser } from "../parts/choosers.js";
import { Trial } from "../parts/trial.js";
import { WatchFields } from "../parts/watch-fields.js";

function chooseCamera(visit) {
  const chooser = cameraChooser(visit, { required: true, placeholder: null, autofocus: true });
  const next = () => {
    location.hash = link(["watches", "new"], { camera: chooser.control.value.trim() });
  };
  const button = ({ name }) => h("a.button", { href: link(["watches", "new"], { camera: name }) }, name);
  const show = (fleet, content) => {
    if (!fleet.matching) return fill(content, h("p.empty", "A watch needs a camera, and there is none yet."));
    const typed =
      fleet.matching > fleet.cameras.length && form(next, field("Another", chooser.root), h("div.row", submit("Next")));
    fill(content, h("section.card", h("h2", "On which camera?"), h("div.row", fleet.cameras.map(button)), typed));
  };
  return live(visit, { load: () => call("/api/overview?limit=12", visit), show }).root;
}

function storedActions(path, outcomes) {
  async function test() {
    const tried = await send("POST", `${path}/test`);
    const line = ({ sink, delivered, error }) =>
      delivered ? h("p", `${sink}: delivered`) : h("p.error", `${sink}: ${error}`);
    fill(
      outcomes,
      tried.length
        ? tried.map(line)
        : h("p.dim", "As it is saved, it sends to nothing. Its incidents still show here."),
    );
  }
  async function remove() {
    if (!(await confirmed("Remove this watch? Its incidents stay.", "Remove"))) return;
    await send("DELETE", path);
    location.hash = link(["watches"]);
  }
  return [action("Send a test", test), action("Remove watch", remove, "danger")];
}

function editor(visit, camera, stored, presets) {
  const fields = new WatchFields(stored ?? {}, Object.keys(camera.zones ?? {}), presets.questions);
  const trial = new Trial(visit, camera.name, () => fields.asked(), stored?.threshold ?? presets.threshold);
  const path = cameraPath(camera.name, "watches", ...(stored ? [stored.id] : []));
  const values = () => fields.values(trial.threshold === presets.threshold ? null : trial.threshold);
  const opened = values();

  async function save() {
    // Only what was changed here, so that another's change to the rest stands.
    const changes = Object.entries(values()).filter(
      ([key, value]) => JSON.stringify(value) !== JSON.stringify(opened[key]),
    );
    await (stored ? send("PATCH", path, Object.fromEntries(changes)) : send("POST", path, values()));
    toast("Saved.");
    location.hash = link(["watches"]);
  }

  const outcomes = h("div.stack", { role: "status" });
  const buttons = visit.mayEdit && h("div.row", submit("Save watch"), stored && storedActions(path, outcomes));
  const settings = form(
    save,
    h("fieldset", { disabled: !visit.mayEdit }, fields.what(), h("hr"), fields.when()),
    buttons,
    outcomes,
  );
  for (const control of [fields.question, fields.zone, fields.choices]) control.onchange = trial.scores.reload;
  return h("div.columns", h("section.card", settings), h("section.card", h("h2", "On recent video"), trial.root));
}

export function watch(visit, camera = visit.query.camera, id = null) {
  if (!camera) return [heading("New watch"), chooseCamera(visit)];
  async function load() {
    const [found, presets] = await Promise.all([call(cameraPath(camera), visit), call("/api/presets", visit)]);
    const stored = found.watch?.find((each) => each.id === id);
    if (id && !stored) throw new Refusal(404, `camera ${camera} has no such watch`);
    return [found, stored, presets];
  }
  const view = live(visit, { load, show: (loaded, content) => fill(content, editor(visit, ...loaded)) });
  return [heading(`${id ? "Watch" : "New watch"} on ${camera}`), view.root];
}
