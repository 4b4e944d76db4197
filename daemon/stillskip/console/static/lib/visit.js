// One stay on one view: its address, who is looking, and a signal that ends its work when they leave.

import { withQuery } from "./api.js";

export const link = (parts, query) => withQuery(`#/${parts.map(encodeURIComponent).join("/")}`, query);

export const momentLink = (camera, ms) => link(["moments", camera, Math.floor(ms)]);

/** Of anything that names its camera, such as an incident. */
export const cameraTitle = ({ camera, camera_title }) => camera_title || camera;

export class Visit {
  session = null;

  constructor(address, signal) {
    this.path = address.pathname;
    this.query = Object.fromEntries(address.searchParams);
    this.signal = signal;
  }

  get isAdmin() {
    return this.session.role === "admin";
  }

  get mayEdit() {
    return this.isAdmin && this.session.editable;
  }

  /** Changes the address's query, and stays on the view. */
  remember(changes) {
    Object.assign(this.query, changes);
    history.replaceState(null, "", withQuery(`#${this.path}`, this.query));
  }
}
