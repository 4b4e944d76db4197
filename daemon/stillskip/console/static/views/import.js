// Imports cameras from a CSV file, after a preview of each row.

import { call, withQuery } from "../lib/api.js";
import { chip, fill, h, heading, table } from "../lib/dom.js";
import { capitalised, plural } from "../lib/format.js";
import { field, form, input, select, submit, tellOfLoss, toast } from "../lib/forms.js";
import { link } from "../lib/visit.js";

const SHOWN = 200;
const OUTCOMES = {
  error: ["wrong", "bad"],
  add: ["new", "good"],
  change: ["changed", "warn"],
  same: ["unchanged", "dim"],
};
const ENCODINGS = [
  ["", "UTF-8 or UTF-16"],
  ["windows-1252", "Western European"],
  ["windows-1250", "Central European"],
  ["windows-1251", "Cyrillic"],
  ["windows-1253", "Greek"],
  ["windows-1254", "Turkish"],
  ["windows-1255", "Hebrew"],
  ["windows-1256", "Arabic"],
  ["cp874", "Thai"],
  ["cp932", "Japanese"],
  ["cp949", "Korean"],
  ["gb18030", "Chinese, simplified"],
  ["cp950", "Chinese, traditional"],
];
const HELP =
  "One row for each camera, below a row that names the columns: source, and name or title. It may also have tags, " +
  "username, password, and settings such as fps. A camera that exists is changed, and an empty cell changes nothing.";

function rowOf({ line, name, outcome, title, tags, source, error }) {
  const details = error ? h("span.error", capitalised(error)) : source;
  return [line, h("span", chip(...OUTCOMES[outcome])), name, title, tags.join(", "), details];
}

/** The wrong rows come first. */
function previewOf({ counts, rows, ignored_columns }) {
  const summary = Object.keys(OUTCOMES)
    .filter((each) => counts[each])
    .map((each) => `${counts[each]} ${OUTCOMES[each][0]}`);
  const shown = [...rows.filter((row) => row.error), ...rows.filter((row) => !row.error)].slice(0, SHOWN);
  return [
    h("p", { role: "status" }, `${plural(rows.length, "row")}: ${summary.join(", ")}.`),
    counts.error > 0 &&
      h("p.error", "Nothing can be imported until every row is right. Mend the file, and choose it again."),
    ignored_columns.length > 0 &&
      h("p.banner", `These columns are no setting, and are left out: ${ignored_columns.join(", ")}.`),
    h("div.rows", table(["Line", "Is", "Name", "Title", "Tags", "Source"], shown.map(rowOf))),
    rows.length > SHOWN && h("p.dim", `And ${plural(rows.length - SHOWN, "more row")}.`),
  ];
}

export function importCameras(visit) {
  if (!visit.mayEdit) return [heading("Import cameras"), h("p.empty", "Only an admin of a fleet can add cameras.")];
  const file = input({ type: "file", accept: ".csv,.tsv,.txt" });
  const encoding = select(ENCODINGS, "", { name: "encoding" });
  const [preview, checking, importing] = [h("div.stack"), submit("Preview", "plain", "preview"), submit("Import")];
  let content = null; // as it was when it was chosen, so that what is imported is what was previewed
  importing.hidden = checking.hidden = true;
  tellOfLoss(visit, "the cameras", () => !importing.hidden);

  function post(dry_run) {
    const path = withQuery("/api/imports", { dry_run, encoding: encoding.value });
    return call(path, { method: "POST", body: content, type: "text/csv", timeoutMs: 0 });
  }

  async function check() {
    fill(preview, h("p.dim", { role: "status" }, "Checking each row…"));
    const found = await post(true).finally(() => fill(preview));
    const changing = (found.counts.add ?? 0) + (found.counts.change ?? 0);
    fill(preview, previewOf(found));
    importing.textContent = `Import ${plural(changing, "camera")}`;
    importing.hidden = Boolean(found.counts.error) || !changing;
  }

  async function store() {
    const { counts } = await post(false);
    importing.hidden = true;
    toast(`Imported: ${counts.add ?? 0} new, ${counts.change ?? 0} changed.`);
    location.hash = link(["cameras"]);
  }

  async function work(button) {
    controls.disabled = true;
    await (button === "preview" ? check() : store()).finally(() => {
      controls.disabled = false;
    });
  }

  async function chosen() {
    importing.hidden = true;
    content = file.files[0] ? await file.files[0].arrayBuffer() : content;
    if (content) root.requestSubmit(checking);
  }
  file.onchange = encoding.onchange = chosen;
  file.onclick = () => {
    file.value = ""; // or the same file, once it is mended, would count as no change
  };

  const controls = h("fieldset", h("div.fields", field("CSV file", file), field("Encoding", encoding)));
  const root = form(work, h("p.dim", HELP), controls, h("div.row", checking, importing));
  return [heading("Import cameras"), h("section.card", root, preview)];
}
