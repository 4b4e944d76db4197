// Puts a question about a range of time, and shows the answer as it comes.

import { streamed, toMs, toNs, wrongField } from "../lib/api.js";
import { fill, h, heading } from "../lib/dom.js";
import { clock, now, sentence, zoneName } from "../lib/format.js";
import { field, form, input, listOf, localTime, named, submit, timeIn } from "../lib/forms.js";
import { keep, kept } from "../lib/kept.js";
import { cameraChooser, tagChooser } from "../parts/choosers.js";
import { momentCard, searchTabs } from "./search.js";

const timeInput = (ms) => input({ type: "datetime-local", step: 1, required: true, value: localTime(ms) });
const keyOf = ({ q, camera, tag, since, until }) => ["ask", q, camera || "", tag || "", Number(since), Number(until)];

/** Pieces of one kind, camera and range are one paragraph. */
function writer(answer) {
  let [key, text, moments] = [null, null, null];
  const cited = new Set();
  return (piece) => {
    const own = [piece.type, piece.camera, piece.since_ns, piece.until_ns].join();
    if (own !== key) {
      [key, text, moments] = [own, h("p"), h("div.grid.small")];
      const range = `${clock(toMs(piece.since_ns))} to ${clock(toMs(piece.until_ns))}`;
      const title = h("p.dim", [piece.type === "answer" && "Answer", piece.camera, range].filter(Boolean).join(" · "));
      answer.append(h(`article.card.${piece.type}`, title, text, moments));
      cited.clear();
    }
    text.append(piece.text);
    for (const moment of piece.moments.filter((each) => !cited.has(each.picture))) {
      cited.add(moment.picture);
      moments.append(momentCard(moment));
    }
  };
}

/** It goes on when its view is left, and can be put into the next. `done` is refused if the answer is not whole. */
function answerTo(body) {
  const [waiting, stopping] = [h("p.dim", "The model is looking…"), new AbortController()];
  const root = h("div.stack", waiting);
  const write = writer(root);
  async function follow() {
    try {
      for await (const piece of streamed("/api/questions", { ...body, shows_progress: true }, stopping.signal)) {
        write(piece);
        root.append(waiting);
      }
    } finally {
      waiting.remove();
    }
  }
  return { root, done: follow(), end: () => stopping.abort() };
}

export function ask(visit) {
  const { query } = visit;
  const question = input({
    required: true,
    autofocus: true,
    "aria-label": "Question",
    placeholder: "What happened?",
    value: query.q,
  });
  const [camera, tag] = [cameraChooser(visit, { value: query.camera, name: "cameras" }), tagChooser(visit)];
  const { since, until } = named({
    since: timeInput(Number(query.since) || now() - 900e3),
    until: timeInput(Number(query.until) || now()),
  });
  const about = "The model answers from the video of the range, and shows the moments that it used.";
  const earlier = kept(keyOf(query));
  const shown = h("div.stack", { "aria-live": "polite" }, earlier?.root ?? h("p.empty", about));
  earlier?.done.catch((error) => earlier.root.isConnected && shown.append(h("p.error", sentence(error.message))));

  async function put() {
    const [first, last, cameras] = [timeIn(since), timeIn(until), listOf(camera.control.value)];
    if (last < first) throw wrongField("until", "must be after From");
    visit.remember({ q: question.value, camera: cameras.join(), tag: tag.value, since: first, until: last });
    const range = { since_ns: toNs(first), until_ns: toNs(last + 999) };
    const answer = keep(
      keyOf(query),
      answerTo({ question: question.value, cameras, tag: tag.value || null, ...range }),
    );
    fill(shown, answer.root);
    await answer.done;
  }

  const inZone = `In ${zoneName(now())}`;
  const range = h(
    "div.fields",
    field("Cameras", camera.root),
    field("From", since, inZone),
    field("To", until, inZone),
  );
  return [
    heading("Search"),
    searchTabs("Ask a question"),
    form(put, h("div.row.query", question, tag, submit("Ask")), range),
    shown,
  ];
}
