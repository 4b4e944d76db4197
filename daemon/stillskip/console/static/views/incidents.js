// The feed of incidents, with the open ones first.

import { call, withQuery } from "../lib/api.js";
import { h, heading, keyed, redrawn, say } from "../lib/dom.js";
import { debounced, input, select } from "../lib/forms.js";
import { live } from "../lib/live.js";
import { link } from "../lib/visit.js";
import { cameraChooser, rangeChooser, tagChooser } from "../parts/choosers.js";
import { aboutIncident, aged } from "../parts/incident.js";
import { picture } from "../parts/pictures.js";

const PAGE = 24;
const OPEN_SHOWN = 100;
const STATES = [
  ["", "Any state"],
  ["open", "Open"],
  ["new", "New"],
  ["acknowledged", "Acknowledged"],
  ["right", "Right"],
  ["wrong", "Wrong"],
];

function card(visit, id, changed) {
  const [media, words] = [h("a", { href: link(["incidents", id]), tabindex: -1 }), h("div.words")];
  const root = h("article.incident.card", { "data-id": id }, media, words);
  const drawPicture = redrawn(media, (source) => picture(source, "The picture that was judged"));
  const drawWords = redrawn(words, (shown) => aboutIncident(visit, shown, changed));
  function update(shown) {
    root.classList.toggle("open", shown.open);
    drawPicture(shown.picture);
    drawWords(aged(shown));
  }
  return { root, update };
}

function filters(visit, changed) {
  const camera = cameraChooser(visit, { value: visit.query.camera });
  const tag = tagChooser(visit);
  const state = select(STATES, visit.query.state, { "aria-label": "State" });
  const name = input({ type: "search", placeholder: "Watch", "aria-label": "Watch", value: visit.query.name });
  const last = rangeChooser(visit.query.last, { everything: "Any time" });
  const oninput = debounced(() => {
    if (visit.signal.aborted) return;
    visit.remember({
      camera: camera.control.value.trim(),
      tag: tag.value,
      state: state.value,
      name: name.value,
      last: last.value,
      before: null,
    });
    changed();
  });
  return h("div.row.filters", { oninput }, camera.root, tag, name, state, last);
}

export function incidents(visit) {
  const [feed, empty, pager] = [h("div.stack"), h("p.empty"), h("div.row.pager")];
  const showCards = keyed(
    feed,
    (each) => each.id,
    (each) => card(visit, each.id, () => list.refresh()),
  );
  const page = (title, before) => h("a.button", { href: link(["incidents"], { ...visit.query, before }) }, title);
  const drawPager = redrawn(pager, ([query, older]) => [
    query.before && page("Newest", null),
    older && page("Older", older),
  ]);

  function load() {
    const { camera, tag, state, name, last, before } = visit.query;
    const get = (more) => call(withQuery("/api/incidents", { camera, tag, name, ...more }), visit);
    // An open one is shown however old it is.
    const open = state || before ? [] : get({ state: "open", limit: OPEN_SHOWN });
    return Promise.all([open, get({ state, last, before, limit: PAGE })]);
  }

  function show([open, latest]) {
    const all = [...open, ...latest.filter((each) => !open.some(({ id }) => id === each.id))];
    const filtered = Object.values(visit.query).some(Boolean);
    showCards(all);
    say(
      empty,
      all.length
        ? null
        : filtered
          ? "No incident matches."
          : "There are no incidents yet. One begins when a watch raises an alert.",
    );
    drawPager([visit.query, latest.length === PAGE && latest.at(-1).id]);
  }

  const list = live(visit, { load, show, everyMs: 3000 }, feed, empty, pager);
  return [heading("Incidents"), filters(visit, list.reload), list.root];
}
