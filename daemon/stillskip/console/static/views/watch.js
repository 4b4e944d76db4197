// Makes or changes one watch.

import { call, cameraPath, send } from "../lib/api.js";
import { fill, h, heading } from "../lib/dom.js";
import { action, confirmed, field, form, submit, toast } from "../lib/forms.js";
import { live } from "../lib/live.js";
import { link } from "../lib/visit.js";
import { cameraChooser } from "../parts/choosers.js";
import { Trial } from "../parts/trial.js";
import { tuning } from "../parts/tuning.js";
import { WatchFields } from "../parts/watch-fields.js";
import { troubleOf } from "./watches.js";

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

function outcomesOf(tried) {
  const line = ({ sink, delivered, error, warning }) =>
    delivered ? h("p", `${sink}: delivered${warning ? `, but ${warning}` : ""}`) : h("p.error", `${sink}: ${error}`);
  return tried.length ? tried.map(line) : h("p.dim", "It sends to nothing. Its incidents still show here.");
}

function removal(path) {
  async function remove() {
    if (!(await confirmed("Remove this watch? Its incidents stay.", "Remove"))) return;
    await send("DELETE", path);
    location.hash = link(["watches"]);
  }
  return action("Remove watch", remove, "danger");
}

function editor(visit, camera, stored, presets) {
  const others = camera.watch.filter((each) => each.name && each.id !== stored?.id && !each.choices && !each.schema);
  const offered = {
    zones: Object.keys(camera.zones ?? {}),
    presets: presets.questions,
    others: others.map((each) => each.name),
  };
  const fields = new WatchFields(stored ?? {}, offered, () => trial.scores.reload());
  const trial = new Trial(visit, camera.name, () => fields.asked(), stored?.threshold ?? presets.threshold);
  const path = cameraPath(camera.name, "watches", ...(stored ? [stored.id] : []));
  const values = () => fields.values(trial.threshold === presets.threshold ? null : trial.threshold);
  const opened = values();

  /** Only what was changed here, so that another's change to the rest stands. */
  function changes() {
    const isChanged = ([key, value]) => JSON.stringify(value) !== JSON.stringify(opened[key]);
    const changed = Object.fromEntries(Object.entries(values()).filter(isChanged));
    // They are read together, and the server would replace those that a new question came without.
    const isReworded = ["question", "preset", "looks_for"].some((key) => key in changed);
    return isReworded ? { ...changed, ...fields.conditions.values() } : changed;
  }

  async function test() {
    fill(outcomes);
    // Addresses can be tested before there is a question.
    const unsaved = { ...values(), ...(fields.asked().question ? {} : { question: "?" }) };
    const request = stored ? [`${path}/test`, changes()] : [cameraPath(camera.name, "test-watch"), unsaved];
    fill(outcomes, outcomesOf(await send("POST", ...request)));
    outcomes.scrollIntoView({ block: "center" });
  }

  async function save() {
    await fields.conditions.settled;
    await (stored ? send("PATCH", path, changes()) : send("POST", path, values()));
    toast("Saved.");
    location.hash = link(["watches"]);
  }

  const outcomes = h("div.stack", { role: "status" });
  const buttons =
    visit.mayEdit && h("div.row", submit("Save watch"), action("Send a test", test), stored && removal(path));
  const settings = form(
    save,
    h("fieldset", { disabled: !visit.mayEdit }, fields.what(), h("hr"), fields.when()),
    buttons,
    outcomes,
  );
  fields.least.oninput = () => trial.draw();
  const off = stored && !stored.armed && h("p.banner", "This watch is disarmed.");
  return h(
    "div.columns",
    h("section.card", off, stored && troubleOf(stored), settings),
    h(
      "div.stack",
      h("section.card", h("h2", "On recent video"), trial.root),
      stored &&
        !stored.choices &&
        !stored.schema &&
        h(
          "section.card",
          h("h2", "Learning"),
          tuning(visit, path, (to) => trial.learn(to)),
        ),
    ),
  );
}

export function watch(visit, camera = visit.query.camera, id = null) {
  if (!camera) return [heading("New watch"), chooseCamera(visit)];
  async function load() {
    const stored = id ? call(cameraPath(camera, "watches", id), visit) : null;
    return await Promise.all([call(cameraPath(camera), visit), stored, call("/api/presets", visit)]);
  }
  const view = live(visit, { load, show: (loaded, content) => fill(content, editor(visit, ...loaded)) });
  return [heading(`${id ? "Watch" : "New watch"} on ${camera}`), view.root];
}
