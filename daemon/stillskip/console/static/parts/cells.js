// Paints what the tower did with each cell of the latest picture.

import { h } from "../lib/dom.js";

const WIDTH = 960;
const colour = (name) => getComputedStyle(document.documentElement).getPropertyValue(`--${name}`);

export const cellLegend = () =>
  h(
    "p.legend",
    h("span", h("i.recomputed"), "recomputed now"),
    h("span", h("i.retained"), "retained in the last clip"),
    h("span", h("b.restless", "≈"), "learned movement"),
  );

export function paintCells(canvas, view) {
  canvas.width = WIDTH;
  if (!view) return;
  canvas.height = Math.round((WIDTH * view.size[1]) / view.size[0]);
  const pen = canvas.getContext("2d");
  const [rows, columns] = view.grid;
  const [width, height] = [canvas.width / columns, canvas.height / rows];
  const corner = (cell) => [(cell % columns) * width, Math.floor(cell / columns) * height];
  // Outlined marks show on any background, where a tint would vanish against the sky.
  Object.assign(pen, { lineWidth: 2, strokeStyle: "#000", font: `${Math.min(26, height / 2)}px system-ui` });
  pen.fillStyle = colour("restless");
  for (const [x, y] of view.restless.map(corner)) {
    pen.strokeText("≈", x + 4, y + height - 4);
    pen.fillText("≈", x + 4, y + height - 4);
  }
  pen.fillStyle = colour("retained");
  for (const [x, y] of view.retained.map(corner)) {
    pen.beginPath();
    pen.arc(x + width / 2, y + height / 2, Math.min(6, width / 4, height / 4), 0, 2 * Math.PI);
    pen.fill();
    pen.stroke();
  }
  pen.strokeStyle = colour("recomputed");
  for (const [x, y] of view.recomputed.map(corner)) pen.strokeRect(x, y, width, height);
}
