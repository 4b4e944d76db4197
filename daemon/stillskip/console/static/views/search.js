// Finds moments in the archive by plain words.

import { call, toMs, withQuery } from "../lib/api.js";
import { chip, fill, h, heading, tabs } from "../lib/dom.js";
import { dateTime } from "../lib/format.js";
import { form, input, labelled, submit } from "../lib/forms.js";
import { keep, kept } from "../lib/kept.js";
import { live } from "../lib/live.js";
import { cameraTitle, link, momentLink } from "../lib/visit.js";
import { cameraChooser, rangeChooser, tagChooser } from "../parts/choosers.js";
import { picture } from "../parts/pictures.js";

export const searchTabs = (current) =>
  tabs(
    [
      ["Find a moment", link(["search"])],
      ["Ask a question", link(["ask"])],
    ],
    current,
  );

export function momentCard(moment) {
  const { camera, time_ns, picture: source, checked, good } = moment;
  const verdict = good === false ? chip("doubtful", "warn") : checked != null && chip("checked", "good");
  const words = h(
    "div.words",
    h("div.title", h("b", cameraTitle(moment)), verdict),
    h("span.dim", dateTime(toMs(time_ns))),
  );
  return h("a.thumb", { href: momentLink(camera, toMs(time_ns)) }, picture(source, ""), words);
}

function showFound(found, content) {
  if (!found)
    return fill(
      content,
      h("p.empty", "Describe what you are looking for, such as: a red van, or someone on the floor."),
    );
  if (!found.length)
    return fill(content, h("p.empty", "The archive has nothing for these cameras and this range yet."));
  fill(
    content,
    !found.some((each) => each.good) && h("p.banner", "Nothing is a good match. These are the nearest moments."),
    h("div.grid", found.map(momentCard)),
  );
}

export function search(visit) {
  const { query } = visit;
  const words = input({
    type: "search",
    required: true,
    autofocus: true,
    "aria-label": "Words",
    placeholder: "a red van",
    value: query.q,
  });
  const camera = cameraChooser(visit, { value: query.camera });
  const last = rangeChooser(query.last, { everything: "Any time" });
  const check = input({ type: "checkbox", checked: Boolean(query.check) });
  const tag = tagChooser(visit);
  let isAskedAnew = false;
  async function load() {
    if (!query.q) return null;
    const path = withQuery("/api/search", { ...query, limit: 24 });
    return (!isAskedAnew && kept(path)) || keep(path, await call(path, { signal: visit.signal, timeoutMs: 180000 }));
  }
  const results = live(visit, { load, show: showFound, waiting: "Searching…" });
  function find() {
    const cameras = { camera: camera.control.value.trim(), tag: tag.value };
    visit.remember({ q: words.value, ...cameras, last: last.value, check: check.checked });
    isAskedAnew = true;
    return results.reload();
  }
  const narrowing = h("div.row.filters", camera.root, tag, last, labelled("Have the model check the best few", check));
  return [
    heading("Search"),
    searchTabs("Find a moment"),
    form(find, h("div.row.query", words, submit("Search")), narrowing),
    results.root,
  ];
}
