// A camera's zones, masks and ignored regions: shown over its picture, added, moved, removed, and undone.

import { cameraPath, send, wrongField } from "../lib/api.js";
import { fill, h, redrawn } from "../lib/dom.js";
import { action, confirmed, field, form, input, labelled, submit } from "../lib/forms.js";
import { Draft, place } from "./draft.js";

const KINDS = {
  zone: { title: "zone", help: "A watch can look at a zone alone, enlarged." },
  privacy: { title: "mask", help: "A mask is blacked out before anything is stored or shown." },
  ignore: { title: "ignored region", help: "Movement in an ignored region is not change. It stays visible." },
};

function regionsOf({ zones, privacy, ignore }) {
  return [
    ...Object.entries(zones).map(([name, region]) => ({ kind: "zone", name, region })),
    ...privacy.map((region, number) => ({ kind: "privacy", name: String(number + 1), region })),
    ...ignore.map((region, number) => ({ kind: "ignore", name: String(number + 1), region })),
  ];
}

const titleOf = ({ kind, name }) => `${KINDS[kind].title} ${name}`;

const PAST_HELP =
  "Otherwise it is blacked out in stored pictures too, and questions, search and captions leave out the time before it.";
const UNCOVERS = "What is behind this mask will be recorded and shown from now on.";

const mayRemove = ({ kind }) => kind !== "privacy" || confirmed(UNCOVERS, "Uncover");

export class Regions {
  #camera = null;
  #undos = [];
  #endDrawing = null;

  /** `changed` loads the camera again. */
  constructor(visit, stage, changed) {
    this.changed = changed;
    this.stage = stage;
    const layer = h("div.layer");
    const list = h("ul.regions");
    stage.append(layer);
    this.drawBoxes = redrawn(layer, (all) =>
      all.map((each) => place(h(`div.region.${each.kind}`, h("span", titleOf(each))), each.region)),
    );
    const item = (each) =>
      h(
        "li",
        h(`i.${each.kind}`),
        each.kind === "zone" && action(`Move ${titleOf(each)}`, () => this.#begin("zone", each)),
        action(`Remove ${titleOf(each)}`, () => this.#remove(each)),
      );
    this.drawList = redrawn(list, (all) => all.map(item));
    this.undo = action("Undo", () => this.#undo());
    this.undo.disabled = true;
    const draw = (kind) => action(`Draw ${KINDS[kind].title}`, () => this.#begin(kind));
    this.tools = h("div.row", Object.keys(KINDS).map(draw), this.undo);
    this.drafting = h("div");
    this.root = visit.mayEdit ? h("div.stack", this.tools, this.drafting, list) : null;
    const onKey = ({ key, ctrlKey, metaKey, target }) => {
      const typing = target.matches("input:not([type=checkbox]), textarea, dialog *");
      if (key !== "z" || !(ctrlKey || metaKey) || typing) return;
      if (this.#endDrawing) this.#endDrawing();
      else this.undo.click();
    };
    addEventListener("keydown", onKey, { signal: visit.signal });
  }

  update(camera) {
    if (this.#camera && camera.rotate !== this.#camera.rotate) {
      this.#undos = []; // their numbers are of the picture before it turned
      this.undo.disabled = true;
    }
    this.#camera = camera;
    this.drawBoxes(regionsOf(camera));
    this.drawList(regionsOf(camera));
  }

  /** With `moved`, that zone is drawn anew. */
  #begin(kind, moved = null) {
    this.#endDrawing?.();
    const end = () => {
      this.#endDrawing = null;
      draft.root.remove();
      fill(this.drafting);
      this.tools.hidden = false;
      this.tools.firstChild.focus({ preventScroll: true });
    };
    const name = input({
      name: "zones",
      required: true,
      maxlength: 32,
      placeholder: "door",
      value: moved?.name,
      readonly: Boolean(moved),
    });
    const fromNow = input({ type: "checkbox" });
    const save = async () => {
      const added = { kind, name: name.value.trim(), region: draft.region, past: !fromNow.checked };
      const isTaken = kind === "zone" && !moved && Object.hasOwn(this.#camera.zones, added.name);
      if (isTaken) throw wrongField("zones", "is taken; choose another");
      await this.#change(added, true, moved);
      end();
    };
    const help = h("p.dim", `${KINDS[kind].help} Drag over the picture, or use the arrow keys, with Shift to size it.`);
    const buttons = h("div.row", submit(`Save ${KINDS[kind].title}`), action("Cancel", end));
    const past = [labelled("From now on only", fromNow), h("p.dim", PAST_HELP)];
    const saving = form(save, help, kind === "zone" && field("Zone name", name), kind === "privacy" && past, buttons);
    this.#endDrawing = end;
    const draft = new Draft(kind, { save: () => saving.requestSubmit(), cancel: end }, moved?.region);
    this.tools.hidden = true;
    fill(this.drafting, saving);
    this.stage.append(draft.root);
    draft.box.focus({ preventScroll: true });
  }

  async #remove(item) {
    if (await mayRemove(item)) await this.#change(item, false);
  }

  async #change(item, adds, replaced = null) {
    const same = (each) => each.kind === item.kind && each.region.join() === item.region.join();
    const wasThere = item.kind !== "zone" && regionsOf(this.#camera).some(same);
    await this.#store(item, adds);
    if (adds && wasThere) return;
    this.#undos.push(replaced ? { item: replaced, adds: true } : { item, adds: !adds });
    this.undo.disabled = false;
  }

  async #undo() {
    const { item, adds } = this.#undos.at(-1);
    if (!adds && !(await mayRemove(item))) return;
    await this.#store(item, adds);
    this.#undos.pop();
    this.undo.disabled = !this.#undos.length;
  }

  /** A mask is named by itself. A list is sent with its revision, so that it cannot overwrite another's work. */
  async #store({ kind, name, region, past }, adds) {
    const { name: camera, revision, zones, ignore } = this.#camera;
    try {
      if (kind === "privacy" && adds) await send("POST", cameraPath(camera, "privacy"), { region, past });
      else if (kind === "privacy") await send("DELETE", cameraPath(camera, "privacy", region.join()));
      else if (kind === "zone") {
        await send("PATCH", cameraPath(camera), { revision, zones: { ...zones, [name]: adds ? region : undefined } });
      } else {
        const others = ignore.filter((each) => each.join() !== region.join());
        await send("PATCH", cameraPath(camera), { revision, ignore: adds ? [...others, region] : others });
      }
    } finally {
      await this.changed();
    }
  }
}
