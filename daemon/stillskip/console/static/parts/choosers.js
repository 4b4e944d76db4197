// Controls that several views share: a camera, a tag, a range of time, and pages with a filter.

import { call, withQuery } from "../lib/api.js";
import { fill, h, redrawn } from "../lib/dom.js";
import { debounced, input, select } from "../lib/forms.js";

export const RANGES = [
  [60, "Last minute"],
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
    const [, earlier, typed] = control.value.match(/^(.*,\s*)?(.*)$/);
    const path = withQuery("/api/overview", { filter: typed.trim(), limit: 20 });
    const found = await call(path, visit).catch(() => ({ cameras: [] }));
    fill(
      names,
      found.cameras.map(({ name, title }) => h("option", { value: (earlier ?? "") + name }, title)),
    );
  }
  control.addEventListener("focus", suggest);
  control.addEventListener("input", debounced(suggest));
  return { control, root: h("span.chooser", control, names) };
}

/** A menu of the cameras' tags. It is hidden while there are none. */
export function tagChooser(visit, attributes) {
  const chosen = visit.query.tag ?? "";
  const choices = (tags) => [
    ["", "Any tag"],
    ...[...new Set([...tags, chosen])].filter(Boolean).map((tag) => [tag, tag]),
  ];
  const control = select(choices([]), chosen, { "aria-label": "Tag", hidden: !chosen, ...attributes });
  const offer = ({ tags }) => {
    const { value } = control;
    fill(control, [...select(choices(tags)).children]);
    control.value = value;
    control.hidden = control.length < 2;
  };
  call("/api/overview?limit=0", visit).then(offer, () => null); // the view says so if the server is away
  return control;
}

/** A filter, a tag and a pager, whose state is in the address. */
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
    this.tag = tagChooser(visit, { onchange: () => turnTo({ tag: this.tag.value, offset: null }) });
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
    const { filter, tag } = this.visit.query;
    return withQuery(route, { filter, tag, offset: this.offset, limit: this.size });
  }
}
