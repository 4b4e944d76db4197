// What surrounds every view: the menu and its counts, who is signed in, and what is wrong with the whole.

import { call, send } from "./lib/api.js";
import { fill, h, say } from "./lib/dom.js";
import { setClock } from "./lib/format.js";
import { action } from "./lib/forms.js";
import { forgetAll } from "./lib/kept.js";
import { repeat } from "./lib/live.js";
import { link } from "./lib/visit.js";
import { stopInEveryTab } from "./parts/publisher.js";

const part = (id) => document.getElementById(id);

async function signOut() {
  stopInEveryTab();
  forgetAll();
  await send("DELETE", "/api/session");
  location.hash = link(["sign-in"]);
}

export function showSession(session, place) {
  document.body.classList.toggle("signed-out", !session.role);
  for (const item of document.querySelectorAll("#top nav a")) {
    item.ariaCurrent = item.hash === `#/${place}` ? "page" : null;
  }
  fill(
    part("who"),
    session.name && h("span.dim", [session.name, session.role, ...session.tags].join(" · ")),
    session.signed_in && action("Sign out", signOut),
  );
  if (!session.role) say(part("problem"), null);
}

function showCounts(troubled, alarmed) {
  say(part("troubled"), troubled ? String(troubled) : null);
  say(part("alarmed"), alarmed ? String(alarmed) : null);
}

export function followFleet(visit) {
  repeat(visit, 3000, async () => {
    try {
      const fleet = await call("/api/overview?limit=0", visit);
      setClock(fleet.time_ns);
      showCounts(fleet.troubled, fleet.open_incidents);
      say(part("problem"), fleet.problem && `Not ready: ${fleet.problem}`);
    } catch (error) {
      if (visit.signal.aborted) return;
      showCounts(0, 0);
      say(part("problem"), `The state of the cameras is not known: ${error.message}`);
    }
  });
}
