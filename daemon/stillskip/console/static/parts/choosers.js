// Controls that several views share: a camera, a range of time, and pages with a filter.

import { call, withQuery } from "../lib/api.js";
import { h, redrawn } from "../lib/dom.js";
import { debounced, input, select } from "../lib/forms.js";

export const RANGES = [
  [300, "Last 5 minutes"],
  [900, "Last 15 minutes"],
  [3600, "Last hour"],
  [6 * 3600, "Last 6 hours"],
  [86400, "Last day"],
  [7 * 86400, "Last week"],
  [31 * 86400, "Last month"],
];

/** Its value is in seconds. With `everything`, that is the title of a choice with no value. */
export function rangeChooser(chosen, { longestS = Infinity, everything } = {}) {
  const ranges = RANGES.filter(([seconds]) => seconds <= longestS);
  return select(everything ? [["", everything], ...ranges] : ranges, chosen ?? "", { "aria-label": "Range" });
}

/** A text field that suggests names, since a fleet has too many for a menu. */
export function cameraChooser(visit, attributes) {
  const names = h("datalist", { id: "camera-names" });
  const control = input({ list: names.id, "aria-label": "Camera", placeholder: "All cameras", ...attributes });
  async function suggest() {
    const path = withQuery("/api/overview", { filter: control.value.split(",").pop().trim(), limit: 20 });
    const found = await call(path, visit).catch(() => ({ cameras: [] }));
    names.replaceChildren(...found.cameras.map(({ name }) => h("option", { value: name })));
  }
  control.addEventListener("focus", suggest);
  control.addEventListener("input", debounced(suggest));
  return { control, root: h("span.chooser", control, names) };
}

/** A filter and a pager, whose state is in the address. */
export class Pages {
  constructor(visit, size, label, changed) {
    this.visit = visit;
    this.size = size;
    const turnTo = (changes) => {
      if (visit.signal.aborted) return;
      visit.remember(changes);
      changed();
    };
    const oninput = debounced(() => turnTo({ filter: this.filter.value, offset: null }));
    this.filter = input({
      type: "search",
      placeholder: "Filter",
      "aria-label": label,
      value: visit.query.filter,
      oninput,
    });
    this.pager = h("div.row.pager");
    const turn = (title, offset, disabled) =>
      h("button", { type: "button", disabled, onclick: () => turnTo({ offset: Math.max(0, offset) || null }) }, title);
    const draw = redrawn(this.pager, ([first, total]) => {
      const last = Math.min(total, first + size);
      if (!first && total <= size) return null;
      const place = h("span.dim", first < total ? `${first + 1}–${last} of ${total}` : `${total} in all`);
      return [turn("Previous", first - size, !first), place, turn("Next", last, last >= total)];
    });
    this.show = (total) => draw([this.offset, total]);
  }

  get offset() {
    return Number(this.visit.query.offset) || 0;
  }

  path(route) {
    return withQuery(route, { filter: this.visit.query.filter, offset: this.offset, limit: this.size });
  }
}
