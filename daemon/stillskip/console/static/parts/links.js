// Makes links that open one incident without a sign-in, and withdraws them.

import { call, send, toMs } from "../lib/api.js";
import { fill, h } from "../lib/dom.js";
import { dateTime } from "../lib/format.js";
import { action, field, form, input, select, submit, toast } from "../lib/forms.js";
import { live } from "../lib/live.js";

const DURATIONS = [
  ["1h", "An hour"],
  ["1d", "A day"],
  ["7d", "A week"],
  ["30d", "30 days"],
];

export async function copyLink(address) {
  if (!navigator.clipboard) return prompt("The link to this incident:", address); // plain HTTP has no clipboard
  await navigator.clipboard.writeText(address);
  toast("The link is copied.");
}

export function sharedLinks(visit, id) {
  const path = `/api/incidents/${encodeURIComponent(id)}/links`;
  const lasts = select(DURATIONS, "1d", { "aria-label": "The link lasts" });
  const made = h("div.stack");

  async function make() {
    const link = await send("POST", path, { for: lasts.value });
    // Without public_url, the address that this page was opened at is the best that is known.
    const address = visit.session.links_in_alerts ? link.url : new URL(new URL(link.url).hash, location.href).href;
    const shown = input({ readonly: true, value: address, onfocus: () => shown.select() });
    made.dataset.id = link.id;
    fill(
      made,
      field("The new link", shown, "Copy it now: it is not shown again."),
      h(
        "div.row",
        action("Copy", () => copyLink(address)),
      ),
    );
    await list.refresh();
  }

  function row(link) {
    async function withdraw() {
      await send("DELETE", `${path}/${link.id}`);
      if (made.dataset.id === link.id) fill(made);
      await list.refresh();
    }
    const about = h("span", `Until ${dateTime(toMs(link.expires_ns))} · made by ${link.by}`);
    return h("div.item", about, action("Withdraw", withdraw, "danger"));
  }

  const list = live(visit, { load: () => call(path, visit), show: (all, content) => fill(content, all.map(row)) });
  const about = h("p.dim", "Whoever has such a link sees this incident's picture and video, without signing in.");
  const making = form(make, h("div.row", lasts, submit("Make a link", "plain")));
  return h("section.card", h("h2", "Share"), about, making, made, list.root);
}
