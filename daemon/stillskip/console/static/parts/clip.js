// A clip that plays in place, or says why it cannot.

import { located, request } from "../lib/api.js";
import { fill, h } from "../lib/dom.js";

export function clip(visit, source, poster) {
  const root = h("div.stack");
  async function explain() {
    const cause = await request(source, visit).then(
      () => "this browser cannot play it",
      (error) => error.message,
    );
    fill(root, h("p.empty", `No clip: ${cause}.`));
  }
  const video = h("video", {
    src: located(source),
    poster: located(poster),
    controls: true,
    playsinline: true,
    preload: "metadata",
    onerror: explain,
  });
  fill(root, video, h("div.row", h("a.button", { href: located(source), download: true }, "Download clip")));
  return root;
}
