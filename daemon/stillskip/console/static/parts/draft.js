// A region that is being drawn over a picture, by pointer or by keyboard. It is [left, top, right, bottom], in shares.

import { h } from "../lib/dom.js";

const LEAST = 0.01;
const STEP = 0.02;
const ARROWS = { ArrowLeft: [-STEP, 0], ArrowRight: [STEP, 0], ArrowUp: [0, -STEP], ArrowDown: [0, STEP] };
const between = (value, least, most) => Math.round(Math.min(most, Math.max(least, value)) * 1000) / 1000;

export function place(element, [left, top, right, bottom]) {
  element.style.inset = [top, 1 - right, 1 - bottom, left].map((share) => `${share * 100}%`).join(" ");
  return element;
}

export class Draft {
  #anchor = null;

  constructor(kind, { save, cancel }, region = [0.3, 0.3, 0.7, 0.7]) {
    this.region = region;
    const label = "New region. Arrows move it, Shift and arrows size it, Enter saves and Escape cancels.";
    const onkeydown = (event) => {
      if (event.key in ARROWS) this.#nudge(ARROWS[event.key], event.shiftKey);
      else if (event.key === "Enter") save();
      else if (event.key === "Escape") cancel();
      else return;
      event.preventDefault();
    };
    this.box = h(`div.region.draft.${kind}`, { tabindex: 0, role: "application", "aria-label": label, onkeydown });
    this.root = h("div.layer.drawing", place(this.box, this.region));
    this.root.onpointerdown = (event) => {
      this.root.setPointerCapture(event.pointerId);
      this.#anchor = this.#point(event);
    };
    this.root.onpointermove = (event) => this.#anchor && this.#stretch(this.#point(event));
    this.root.onlostpointercapture = () => {
      this.#anchor = null;
      this.box.focus({ preventScroll: true });
    };
  }

  #point({ clientX, clientY }) {
    const { left, top, width, height } = this.root.getBoundingClientRect();
    return [between((clientX - left) / width, 0, 1), between((clientY - top) / height, 0, 1)];
  }

  #set(region) {
    this.region = region;
    place(this.box, region);
  }

  #stretch([x, y]) {
    const [anchorX, anchorY] = this.#anchor;
    if (Math.abs(x - anchorX) < LEAST || Math.abs(y - anchorY) < LEAST) return;
    this.#set([Math.min(x, anchorX), Math.min(y, anchorY), Math.max(x, anchorX), Math.max(y, anchorY)]);
  }

  #nudge([across, down], sizing) {
    const [left, top, right, bottom] = this.region;
    if (sizing) {
      this.#set([left, top, between(right + across, left + LEAST, 1), between(bottom + down, top + LEAST, 1)]);
      return;
    }
    const [x, y] = [between(across, -left, 1 - right), between(down, -top, 1 - bottom)];
    this.#set([left + x, top + y, right + x, bottom + y].map((share) => between(share, 0, 1)));
  }
}
