// Puts a question about a range of time, and shows the answer as it comes.

import { streamed, toMs, toNs } from "../lib/api.js";
import { fill, h, heading } from "../lib/dom.js";
import { clock, now } from "../lib/format.js";
import { field, form, input, linesOf, submit } from "../lib/forms.js";
import { cameraChooser } from "../parts/choosers.js";
import { momentCard, searchTabs } from "./search.js";

function timeInput(ms) {
  const local = new Date(ms - new Date(ms).getTimezoneOffset() * 60000);
  return input({ type: "datetime-local", step: 1, required: true, value: local.toISOString().slice(0, 19) });
}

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

export function ask(visit) {
  const { query } = visit;
  const question = input({
    required: true,
    autofocus: true,
    "aria-label": "Question",
    placeholder: "What happened?",
    value: query.q,
  });
  const camera = cameraChooser(visit, { value: query.camera });
  const [since, until] = [Number(query.since) || now() - 900e3, Number(query.until) || now()].map(timeInput);
  const answer = h(
    "div.stack",
    { "aria-live": "polite" },
    h("p.empty", "The model answers from the video of the range, and shows the moments that it used."),
  );

  async function put() {
    const [first, last] = [since, until].map((control) => new Date(control.value).getTime());
    const cameras = linesOf(camera.control.value.replaceAll(",", "\n"));
    const waiting = h("p.dim", "The model is looking…");
    visit.remember({ q: question.value, camera: cameras.join(), since: first, until: last });
    fill(answer, waiting);
    const write = writer(answer);
    try {
      const body = { question: question.value, cameras, since_ns: toNs(first), until_ns: toNs(last + 999) };
      for await (const piece of streamed("/api/questions", body, visit.signal)) {
        write(piece);
        answer.append(waiting);
      }
    } finally {
      waiting.remove();
    }
  }

  const range = h("div.fields", field("Cameras", camera.root), field("From", since), field("To", until));
  return [
    heading("Search"),
    searchTabs("Ask a question"),
    form(put, h("div.row.query", question, submit("Ask")), range),
    answer,
  ];
}
