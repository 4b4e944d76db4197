// Tests a camera's settings, and shows what came.

import { send } from "../lib/api.js";
import { fill, h } from "../lib/dom.js";
import { picture } from "./pictures.js";

export async function probe(preview, settings) {
  fill(preview, h("p.dim", { role: "status" }, "Connecting to the camera…"));
  try {
    const found = await send("POST", "/api/probe", settings);
    const facts = [found.codec, `${found.width} × ${found.height}`, found.frame_rate && `${found.frame_rate} frames/s`];
    const caption = h("p", { role: "status" }, `It works: ${facts.filter(Boolean).join(", ")}.`);
    fill(preview, picture(found.picture, "Preview"), caption);
  } catch (error) {
    fill(preview);
    throw error;
  }
}
