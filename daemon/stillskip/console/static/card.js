// One camera's card. Whatever comes from a camera or a user is set as text, never as markup.

import { call, cameraPath, send } from "./api.js";

const palette = getComputedStyle(document.documentElement);
const colour = (name) => palette.getPropertyValue(`--${name}`);
const compact = new Intl.NumberFormat("en", { notation: "compact", maximumFractionDigits: 1 });

function element(tag, text, className = "") {
  return Object.assign(document.createElement(tag), { textContent: text, className });
}

export function say(target, text) {
  if (target.textContent !== (text ?? "")) target.textContent = text;
  target.hidden = !text;
}

export class Card {
  visible = false;
  #picture = null;
  #picturePts = null;
  #loading = false;
  #drawing = null; // "ignore" or "privacy"
  #dragged = null;

  constructor(camera) {
    this.camera = camera;
    this.root = document.querySelector("#card").content.firstElementChild.cloneNode(true);
    this.root.dataset.name = camera.name;
    this.canvas = this.#part("canvas");
    this.canvas.setAttribute("aria-label", `Latest picture of ${camera.name}`);
    this.#part(".ratio").onchange = ({ target }) => target.value !== "" && this.#change({ ratio: target.valueAsNumber });
    for (const button of this.root.querySelectorAll("[data-draw]")) {
      button.onclick = () => this.#setDrawing(this.#drawing === button.dataset.draw ? null : button.dataset.draw);
    }
    this.canvas.onpointerdown = (event) => {
      if (!this.#drawing) return;
      this.canvas.setPointerCapture(event.pointerId);
      this.#dragged = [this.#point(event), this.#point(event)];
    };
    this.canvas.onpointermove = (event) => {
      if (!this.#dragged) return;
      this.#dragged[1] = this.#point(event);
      this.#paint();
    };
    this.canvas.onpointerup = () => this.#finishDrag();
  }

  #part(selector) {
    return this.root.querySelector(selector);
  }

  #point(event) {
    const box = this.canvas.getBoundingClientRect();
    const shares = [(event.clientX - box.left) / box.width, (event.clientY - box.top) / box.height];
    return shares.map((share) => Math.round(Math.min(1, Math.max(0, share)) * 1000) / 1000);
  }

  #draggedRegion() {
    const [[x0, y0], [x1, y1]] = this.#dragged;
    return [Math.min(x0, x1), Math.min(y0, y1), Math.max(x0, x1), Math.max(y0, y1)];
  }

  #finishDrag() {
    if (!this.#dragged) return;
    const [kind, region] = [this.#drawing, this.#draggedRegion()];
    this.#dragged = null;
    if (region[2] - region[0] < 0.005 || region[3] - region[1] < 0.005) return;
    this.#setDrawing(null);
    if (kind === "privacy") this.#change({ region }, "POST", "/privacy");
    else this.#change({ ignore: [...this.camera.ignore, region] });
  }

  #setDrawing(kind) {
    this.#drawing = kind;
    this.canvas.classList.toggle("drawing", Boolean(kind));
    for (const button of this.root.querySelectorAll("[data-draw]")) button.ariaPressed = button.dataset.draw === kind;
  }

  async #change(settings, method = "PATCH", more = "") {
    try {
      this.update({ ...this.camera, ...(await send(method, this.camera.name, settings, more)) });
      say(this.#part(".refusal"), "");
    } catch (error) {
      say(this.#part(".refusal"), `Not changed: ${error.message}`);
    }
  }

  update(camera) {
    const { status } = (this.camera = camera);
    this.root.dataset.state = status.state;
    say(this.#part("h2"), camera.name);
    say(this.#part(".state"), status.state);
    say(this.#part(".source"), status.zone_of ? `A zone of ${status.zone_of}` : camera.source);
    this.root.classList.toggle("zone", Boolean(status.zone_of));
    say(this.#part(".error"), status.error && (status.state === "online" ? `Last error: ${status.error}` : status.error));
    const figures = {
      rate: status.frame_rate.toFixed(1),
      saved: status.work_saved === null ? "–" : `${Math.round(status.work_saved * 100)}%`,
      lag: status.lag_s === null ? "–" : `${status.lag_s.toFixed(1)} s`,
      in: compact.format(status.tokens_in),
      out: compact.format(status.tokens_out),
      drops: compact.format(Object.values(status.drops).reduce((a, b) => a + b, 0)),
    };
    for (const [name, text] of Object.entries(figures)) say(this.#part(`[data-figure=${name}]`), text);
    if (document.activeElement !== this.#part(".ratio")) this.#part(".ratio").value = camera.ratio;
    this.#showRegions();
    this.#part(".alerts").replaceChildren(...camera.alerts.toReversed().map((alert) => {
      const time = new Date(alert.time_ns / 1e6).toLocaleTimeString();
      return element("li", `${time} ${alert.type}: ${alert.name ?? alert.question ?? alert.error ?? alert.reason ?? ""} ${alert.value ?? ""}`, alert.type === "raised" ? "raised" : "");
    }));
    this.refreshPicture();
  }

  #showRegions() {
    const [list, { ignore, privacy }] = [this.#part(".regions"), this.camera];
    const shown = JSON.stringify([ignore, privacy]);
    if (list.dataset.shown === shown) return; // rebuilding would swallow a click in progress
    list.dataset.shown = shown;
    list.replaceChildren(...Object.entries({ ignore, privacy }).flatMap(([kind, regions]) => regions.map((region, n) => {
      const button = element("button", `Remove ${kind} ${n + 1}`);
      button.onclick = ({ detail }) => {
        if (detail > 1) return; // the second click of a double one may land on the next region's button
        if (kind === "privacy") this.#change(undefined, "DELETE", `/privacy/${region}`);
        else this.#change({ ignore: regions.toSpliced(n, 1) });
      };
      return button;
    })));
  }

  async refreshPicture() {
    const { view } = this.camera.status;
    if (!this.visible || this.#loading) return;
    if (view && view.pts !== this.#picturePts) {
      this.#loading = true;
      try {
        const picture = await createImageBitmap(await (await call(`${cameraPath(this.camera.name)}/picture.jpg`)).blob());
        this.#picture?.close();
        [this.#picture, this.#picturePts] = [picture, view.pts];
      } catch {
        // The camera or the daemon just went away, which the next status shows.
      }
      this.#loading = false;
    }
    this.#paint();
  }

  #paint() {
    const { canvas, camera } = this;
    const { view } = camera.status;
    canvas.height = view ? Math.round((canvas.width * view.size[1]) / view.size[0]) : 360;
    const pen = canvas.getContext("2d");
    const box = ([left, top, right, bottom]) =>
      [left * canvas.width, top * canvas.height, (right - left) * canvas.width, (bottom - top) * canvas.height];
    pen.lineWidth = 2;
    pen.font = "22px system-ui, sans-serif";
    if (view && this.#picture) {
      pen.drawImage(this.#picture, 0, 0, canvas.width, canvas.height);
      const [rows, columns] = view.grid;
      const cell = (index) => {
        const [row, column] = [Math.floor(index / columns), index % columns];
        return box([column / columns, row / rows, (column + 1) / columns, (row + 1) / rows]);
      };
      pen.font = `${Math.min(22, canvas.height / rows / 2)}px system-ui, sans-serif`;
      [pen.fillStyle, pen.strokeStyle] = [colour("restless"), "#000"];
      for (const [x, y, , height] of view.restless.map(cell)) {
        pen.strokeText("≈", x + 3, y + height - 3);
        pen.fillText("≈", x + 3, y + height - 3);
      }
      pen.font = "22px system-ui, sans-serif";
      // Outlined dots show on any background, where a tint would vanish against the sky.
      [pen.fillStyle, pen.strokeStyle] = [colour("retained"), "#000"];
      for (const [x, y, width, height] of view.retained.map(cell)) {
        pen.beginPath();
        pen.arc(x + width / 2, y + height / 2, Math.min(6, width / 4, height / 4), 0, 2 * Math.PI);
        pen.fill();
        pen.stroke();
      }
      pen.strokeStyle = colour("recomputed");
      for (const index of view.recomputed) pen.strokeRect(...cell(index));
    } else {
      pen.fillStyle = colour("dim");
      pen.fillText("No picture", canvas.width / 2 - pen.measureText("No picture").width / 2, canvas.height / 2);
    }
    for (const kind of ["ignore", "privacy"]) {
      const dragged = this.#dragged && this.#drawing === kind ? [this.#draggedRegion()] : [];
      pen.setLineDash(kind === "ignore" ? [8, 6] : []);
      [pen.lineWidth, pen.strokeStyle] = [3, colour(kind)];
      [...camera[kind], ...dragged].forEach((region, n) => {
        const [x, y, width, height] = box(region);
        pen.fillStyle = kind === "privacy" ? "#000" : "#0004";
        pen.fillRect(x, y, width, height);
        pen.strokeRect(x, y, width, height);
        pen.fillStyle = colour(kind);
        pen.fillText(n + 1, x + 6, y + 24);
      });
    }
  }
}
