// Tests a camera's settings, and shows what came. A result holds only for the settings that it was got with.

import { send } from "../lib/api.js";
import { fill, h } from "../lib/dom.js";
import { reveal } from "../lib/forms.js";
import { picture } from "./pictures.js";

/** Any change to one of the `controls` drops the result, or the test that is under way. `untested` stands there then. */
export function probe(controls, untested = null) {
  const root = h("div.stack", untested);
  let abandon = () => {};
  function drop() {
    abandon();
    fill(root, untested);
  }
  for (const control of controls) control.addEventListener("input", drop);

  async function test(settings) {
    abandon();
    fill(root, h("p.dim", { role: "status" }, "Connecting to the camera…"));
    reveal(root);
    const abandoned = new Promise((resolve) => {
      abandon = resolve;
    });
    const found = await Promise.race([send("POST", "/api/probe", settings), abandoned]).catch((error) => {
      fill(root);
      throw error;
    });
    if (!found) return;
    const facts = [found.codec, `${found.width} × ${found.height}`, found.frame_rate && `${found.frame_rate} frames/s`];
    const caption = h("p", { role: "status" }, `It works: ${facts.filter(Boolean).join(", ")}.`);
    fill(root, picture(found.picture, "Preview"), caption);
    reveal(root);
  }
  return { root, test, drop };
}
