// Makes or changes one watch: a camera's, or one that all cameras with a tag have.

import { call, cameraPath, send, withQuery } from "../lib/api.js";
import { fill, h, heading, say } from "../lib/dom.js";
import { action, confirmed, field, form, input, listOf, submit, tellOfLoss, toast } from "../lib/forms.js";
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
  const button = (query, title) => h("a.button.long", { href: link(["watches", "new"], query) }, title);
  const show = (fleet, content) => {
    if (!fleet.matching) return fill(content, h("p.empty", "A watch needs a camera, and there is none yet."));
    const typed =
      fleet.matching > fleet.cameras.length && form(next, field("Another", chooser.root), h("div.row", submit("Next")));
    const cameras = fleet.cameras.map(({ name, title }) => button({ camera: name }, title || name));
    const tags = fleet.tags.map((tag) => button({ tag }, tag));
    fill(
      content,
      h("section.card", h("h2", "On which camera?"), h("div.row", cameras), typed),
      tags.length > 0 && h("section.card", h("h2", "Or on every camera with a tag, now and later"), h("div.row", tags)),
    );
  };
  return live(visit, { load: () => call("/api/overview?limit=12", visit), show }).root;
}

function outcomesOf(tried) {
  const line = ({ sink, delivered, error, warning }) =>
    delivered ? h("p", `${sink}: delivered${warning ? `, but ${warning}` : ""}`) : h("p.error", `${sink}: ${error}`);
  return tried.length ? tried.map(line) : h("p.dim", "It sends to nothing. Its incidents still show here.");
}

function removal(path, removed) {
  async function remove() {
    if (!(await confirmed("Remove this watch? Its incidents stay.", "Remove"))) return;
    await send("DELETE", path);
    removed();
    location.hash = link(["watches"]);
  }
  return action("Remove watch", remove, "danger");
}

function notes(stored, isForTags) {
  const tags = !isForTags && stored.tags.length > 0 && `It comes from the tag ${stored.tags.join(", ")}.`;
  return [
    !stored.armed && h("p.banner", "This watch is disarmed."),
    tags && h("p.dim", `${tags} A change here is for this camera alone.`),
    troubleOf(stored),
  ];
}

/** `path` is where it is saved. With `tags`, it is for those, and `camera` is one that has them, if any does. */
function editor(visit, { camera, stored, presets, path, tags }) {
  const others = tags
    ? []
    : camera.watch.filter((each) => each.name && each.id !== stored?.id && !each.choices && !each.schema);
  const offered = {
    zones: [...new Set([...Object.keys(camera?.zones ?? {}), stored?.zone].filter(Boolean))],
    presets: presets.questions,
    others: others.map((each) => each.name),
    hasLinks: visit.session.links_in_alerts,
  };
  const fields = new WatchFields(stored ?? {}, offered, () => trial?.scores.reload());
  const given = stored?.threshold ?? presets.threshold;
  const trial = camera && new Trial(visit, camera.name, () => fields.asked(), given);
  const tagged = tags && input({ name: "tags", required: true, value: tags.join(", ") });
  function values() {
    const threshold = trial?.threshold ?? given;
    const own = fields.values(threshold === presets.threshold ? null : threshold);
    return tagged ? { ...own, tags: listOf(tagged.value) } : own;
  }
  const opened = values();

  /** Only what was changed here, so that another's change to the rest stands. */
  function changes() {
    const isChanged = ([key, value]) => JSON.stringify(value) !== JSON.stringify(opened[key]);
    const changed = Object.fromEntries(Object.entries(values()).filter(isChanged));
    // They are read together, and the server would replace those that a new question came without.
    const isReworded = ["question", "preset", "looks_for"].some((key) => key in changed);
    return isReworded ? { ...changed, ...fields.conditions.values() } : changed;
  }
  let isDone = false;
  const done = () => {
    isDone = true;
  };
  tellOfLoss(visit, "the watch", () => !isDone && Object.keys(changes()).length > 0);

  async function test() {
    fill(outcomes);
    // Addresses can be tested before there is a question.
    const unsaved = { ...values(), ...(fields.asked().question ? {} : { question: "?" }) };
    const request = stored
      ? [cameraPath(camera.name, "watches", stored.id, "test"), changes()]
      : [cameraPath(camera.name, "test-watch"), unsaved];
    fill(outcomes, outcomesOf(await send("POST", ...request)));
    outcomes.scrollIntoView({ block: "center" });
  }

  async function save() {
    await fields.conditions.settled;
    await (stored ? send("PATCH", path, changes()) : send("POST", path, values()));
    done();
    toast("Saved.");
    location.hash = link(["watches"]);
  }

  const outcomes = h("div.stack", { role: "status" });
  const tagField = tagged && field("Tags", tagged, "Every camera with one of these has this watch.");
  const settings = form(
    (button) => (button === "test" ? test() : save()),
    h("fieldset", { disabled: !visit.mayEdit }, tagField, fields.what(), h("hr"), fields.when()),
  );
  settings.id = "watch";
  // They stand apart from the form, so that on a phone they come after the trial.
  const [saving, testing] = [submit("Save watch"), submit("Send a test", "plain", "test")];
  for (const button of [saving, testing]) button.setAttribute("form", settings.id);
  testing.formNoValidate = true;
  fields.least.oninput = () => trial?.draw();
  const learns = stored && !tags && !stored.choices && !stored.schema;
  const side = h(
    "div.stack",
    trial &&
      h(
        "section.card",
        h("h2", tags ? `On recent video of ${camera.title || camera.name}` : "On recent video"),
        trial.root,
      ),
    learns &&
      h(
        "section.card",
        h("h2", "Learning"),
        tuning(visit, path, (to) => trial.learn(to)),
      ),
  );
  const buttons = h("div.row", saving, camera && testing, stored && removal(path, done));
  return h(
    "div.columns.editor",
    h("section.card", stored && notes(stored, Boolean(tags)), settings),
    side,
    visit.mayEdit && h("section.card", buttons, outcomes),
  );
}

/** `load` gives what `editor` takes, and the view's `title`. */
function editorView(visit, title, load) {
  const top = heading(title);
  function show(loaded, content) {
    say(top.querySelector("h1"), loaded.title);
    fill(content, editor(visit, loaded));
  }
  async function withPresets() {
    const [loaded, presets] = await Promise.all([load(), call("/api/presets", visit)]);
    return { ...loaded, presets };
  }
  return [top, live(visit, { load: withPresets, show }).root];
}

export function tagWatch(visit, id = null) {
  const path = id ? `/api/tag-watches/${encodeURIComponent(id)}` : "/api/tag-watches";
  return editorView(visit, "Watch for a tag", async () => {
    const stored = id ? await call(path, visit) : null;
    const tags = stored?.tags ?? [visit.query.tag];
    const having = await call(withQuery("/api/overview", { tag: tags[0] }), visit).catch(() => null);
    const example = having?.cameras.find((each) => each.state === "online") ?? having?.cameras[0];
    const camera = example && (await call(cameraPath(example.name), visit));
    return { camera, stored, path, tags, title: `${id ? "Watch" : "New watch"} for ${tags.join(", ")}` };
  });
}

export function watch(visit, name = visit.query.camera, id = null) {
  if (!name) return visit.query.tag ? tagWatch(visit) : [heading("New watch"), chooseCamera(visit)];
  const [path, kind] = [cameraPath(name, "watches", ...(id ? [id] : [])), id ? "Watch" : "New watch"];
  return editorView(visit, `${kind} on ${name}`, async () => {
    const [camera, stored] = await Promise.all([call(cameraPath(name), visit), id && call(path, visit)]);
    return { camera, stored, path, title: `${kind} on ${camera.title || name}` };
  });
}
