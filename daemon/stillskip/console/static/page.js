// Polls while the page is in view, and fetches pictures only for cards on the screen.

import { call } from "./api.js";
import { Card, say } from "./card.js";
import { publish } from "./publish.js";

const [list, filter, problem, button] = ["#cameras", "#filter", "#problem", "#publish"].map((id) => document.querySelector(id));
const cards = new Map();
let publishProblem = "";
let stopPublishing = null;

const onScreen = new IntersectionObserver((entries) => {
  for (const { target, isIntersecting } of entries) {
    const card = cards.get(target.dataset.name);
    if (!card) continue;
    card.visible = isIntersecting;
    card.refreshPicture();
  }
});

function applyFilter() {
  for (const { root, camera } of cards.values()) {
    root.hidden = !`${camera.name} ${camera.status.state}`.toLowerCase().includes(filter.value.trim().toLowerCase());
  }
}

function show(status) {
  const names = new Set(status.cameras.map((camera) => camera.name));
  for (const [name, card] of cards) {
    if (names.has(name)) continue;
    onScreen.unobserve(card.root);
    card.root.remove();
    cards.delete(name);
  }
  status.cameras.forEach((camera, place) => {
    if (!cards.has(camera.name)) {
      const card = new Card(camera);
      cards.set(camera.name, card);
      list.insertBefore(card.root, list.children[place] ?? null);
      onScreen.observe(card.root);
    }
    cards.get(camera.name).update(camera);
  });
  applyFilter();
  const online = status.cameras.filter((camera) => camera.status.state === "online").length;
  const parts = [`${online} of ${names.size} online`, status.model.split("/").pop(), status.device, status.dtype];
  say(document.querySelector("#summary"), parts.filter(Boolean).join(" · "));
  say(problem, status.problem || publishProblem);
  document.querySelector("#empty").hidden = names.size > 0 || Boolean(status.problem);
}

filter.oninput = applyFilter;

button.onclick = async () => {
  const stop = stopPublishing;
  [button.disabled, publishProblem, stopPublishing] = [true, "", null];
  try {
    if (stop) await stop();
    else stopPublishing = await publish();
  } catch (error) {
    say(problem, (publishProblem = `This device's camera: ${error.message}`));
  }
  button.disabled = false;
  button.textContent = stopPublishing ? "Stop this device's camera" : "Use this device's camera";
};

for (;;) {
  try {
    if (!document.hidden) show(await (await call("/api/status")).json());
  } catch (error) {
    say(problem, `No status from the daemon: ${error.message}`);
  }
  await new Promise((resolve) => setTimeout(resolve, 1000));
}
