// Chooses the view that the address names, and ends the one before.

import { call, onSignedOut } from "./lib/api.js";
import { h } from "./lib/dom.js";
import { forgetAll } from "./lib/kept.js";
import { live } from "./lib/live.js";
import { link, Visit } from "./lib/visit.js";
import { stop as stopPublishing } from "./parts/publisher.js";
import { followFleet, showSession } from "./shell.js";
import { addCamera } from "./views/add.js";
import { ask } from "./views/ask.js";
import { camera } from "./views/camera.js";
import { cameras } from "./views/cameras.js";
import { importCameras } from "./views/import.js";
import { incident, sharedIncident } from "./views/incident.js";
import { incidents } from "./views/incidents.js";
import { moment } from "./views/moment.js";
import { changes, users } from "./views/people.js";
import { search } from "./views/search.js";
import { signIn } from "./views/sign-in.js";
import { system } from "./views/system.js";
import { timeline } from "./views/timeline.js";
import { tagWatch, watch } from "./views/watch.js";
import { watches } from "./views/watches.js";

// A pattern, its view, and the place in the menu that it belongs to.
const ROUTES = [
  [/^\/(?:cameras)?$/, cameras, "cameras"],
  [/^\/add$/, addCamera, "cameras"],
  [/^\/import$/, importCameras, "cameras"],
  [/^\/cameras\/([^/]+)$/, camera, "cameras"],
  [/^\/watches$/, watches, "watches"],
  [/^\/watches\/(?:new|([^/]+)\/([^/]+))$/, watch, "watches"],
  [/^\/tag-watches\/([^/]+)$/, tagWatch, "watches"],
  [/^\/incidents$/, incidents, "incidents"],
  [/^\/incidents\/([^/]+)$/, incident, "incidents"],
  [/^\/timeline$/, timeline, "timeline"],
  [/^\/moments\/([^/]+)\/(\d{1,14})$/, moment, "timeline"],
  [/^\/search$/, search, "search"],
  [/^\/ask$/, ask, "search"],
  [/^\/system$/, system, "system"],
  [/^\/users$/, users, "system"],
  [/^\/changes$/, changes, "system"],
  [/^\/shared\/(\w+)\/(\w+)$/, sharedIncident, null],
  [/^\/sign-in$/, signIn, null],
  [/^/, () => [h("h1", "Not found"), h("p.empty", "There is no view at this address.")], null],
];

const main = document.querySelector("main");
let leaving = new AbortController();

function toSignIn() {
  stopPublishing();
  forgetAll();
  if (!location.hash.startsWith("#/sign-in")) location.replace(link(["sign-in"], { next: location.hash }));
}

function open(visit, session, path) {
  const [pattern, view, place] = ROUTES.find(([each]) => each.test(path));
  if (!session.role && view !== signIn && view !== sharedIncident) return toSignIn();
  visit.session = session;
  showSession(session, place);
  if (session.role) followFleet(visit);
  const parts = path.match(pattern).slice(1);
  main.replaceChildren(h("div.view", view(visit, ...parts.map((part) => part && decodeURIComponent(part)))));
  document.title = `${main.querySelector("h1").textContent} · stillskip`;
  (main.querySelector("[autofocus]") ?? main).focus({ preventScroll: true });
  scrollTo(0, 0);
}

function navigate() {
  leaving.abort();
  leaving = new AbortController();
  const address = new URL(location.hash.slice(1).replace(/^\/*/, "/"), location.origin);
  const visit = new Visit(address, leaving.signal);
  const opening = live(visit, {
    load: () => call("/api/session", visit),
    show: (session) => open(visit, session, address.pathname),
  });
  main.replaceChildren(opening.root);
}

onSignedOut(toSignIn);
addEventListener("hashchange", navigate);
navigate();
