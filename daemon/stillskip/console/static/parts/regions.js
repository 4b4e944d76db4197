// A camera's zones, masks and ignored regions: shown over its picture, added, removed, and undone.

import { cameraPath, send } from "../lib/api.js";
import { fill, h, redrawn } from "../lib/dom.js";
import { action, confirmed, field, form, input, submit } from "../lib/forms.js";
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

export class Regions {
  #camera = null;
  #undos = [];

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
      if (key === "z" && (ctrlKey || metaKey) && !target.matches("input")) this.undo.click();
    };
    addEventListener("keydown", onKey, { signal: visit.signal });
  }

  update(camera) {
    this.#camera = camera;
    this.drawBoxes(regionsOf(camera));
    this.drawList(regionsOf(camera));
  }

  #begin(kind) {
    const end = () => {
      draft.root.remove();
      fill(this.drafting);
      this.tools.hidden = false;
      this.tools.firstChild.focus({ preventScroll: true });
    };
    const name = input({ required: true, pattern: "[\\w\\-]+", maxlength: 64, placeholder: "door" });
    const save = async () => {
      const added = { kind, name: name.value, region: draft.region };
      if (kind === "zone" && added.name in this.#camera.zones) throw new Error("there is a zone of that name already");
      await this.#change(added, true);
      end();
    };
    const help = h("p.dim", `${KINDS[kind].help} Drag over the picture, or use the arrow keys, with Shift to size it.`);
    const buttons = h("div.row", submit(`Save ${KINDS[kind].title}`), action("Cancel", end));
    const saving = form(save, help, kind === "zone" && field("Zone name", name), buttons);
    const draft = new Draft(kind, { save: () => saving.requestSubmit(), cancel: end });
    this.tools.hidden = true;
    fill(this.drafting, saving);
    this.stage.append(draft.root);
    draft.box.focus({ preventScroll: true });
  }

  async #remove(item) {
    const question = `What is behind ${titleOf(item)} will be recorded and shown from now on.`;
    if (item.kind !== "privacy" || (await confirmed(question, "Uncover"))) await this.#change(item, false);
  }

  async #change(item, adds) {
    await this.#store(item, adds);
    this.#undos.push(() => this.#store(item, !adds));
    this.undo.disabled = false;
  }

  async #undo() {
    const undo = this.#undos.pop();
    this.undo.disabled = !this.#undos.length;
    await undo();
  }

  /** A mask is named by itself. A list is sent with its revision, so that it cannot overwrite another's work. */
  async #store({ kind, name, region }, adds) {
    const { name: camera, revision, zones, ignore } = this.#camera;
    try {
      if (kind === "privacy" && adds) await send("POST", cameraPath(camera, "privacy"), { region });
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
