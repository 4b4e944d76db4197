// The users, and who changed what.

import { call, send } from "../lib/api.js";
import { fill, h, heading, table } from "../lib/dom.js";
import { dateTime } from "../lib/format.js";
import { action, confirmed, field, form, input, select, submit, toast } from "../lib/forms.js";
import { live } from "../lib/live.js";
import { systemTabs } from "./system.js";

const userPath = (name) => `/api/users/${encodeURIComponent(name)}`;
const NO_USERS = "There are no users, so only the owner can sign in.";
const ROLES = [
  ["viewer", "Viewer"],
  ["admin", "Admin"],
];

/** Without `user`, it adds one. Each use has a new form, so that nothing is left over from the last. */
function userForm(user, done) {
  const name = input({ required: true, maxlength: 128, value: user?.name, readonly: Boolean(user) });
  const role = select(ROLES, user?.role ?? "viewer");
  const password = input({ type: "password", autocomplete: "new-password", minlength: 8 });
  async function save() {
    const settings = { role: role.value, password: password.value || null };
    if (user) await send("PUT", userPath(user.name), settings);
    else await send("POST", "/api/users", { name: name.value.trim(), ...settings });
    toast("Saved.");
    await done();
  }
  const hint = user && "Leave it empty to keep the present one.";
  const fields = h("div.fields", field("Name", name), field("Role", role), field("Password", password, hint));
  const buttons = h("div.row", submit("Save user"), user && action("Cancel", done));
  return [h("h2", user ? `Change ${user.name}` : "Add a user"), form(save, fields, buttons)];
}

export function users(visit) {
  const editing = h("section.card");
  async function done() {
    fill(editing, userForm(null, done));
    await list.refresh();
  }

  function row(user) {
    function edit() {
      fill(editing, userForm(user, done));
      editing.querySelector("[type=password]").focus();
    }
    async function remove() {
      if (await confirmed(`Remove ${user.name}, and sign them out?`, "Remove"))
        await send("DELETE", userPath(user.name)).then(done);
    }
    const buttons = visit.mayEdit && h("div.row", action("Edit", edit), action("Remove", remove, "danger"));
    return [user.name, user.role, user.has_password ? "Password" : "A proxy only", buttons];
  }

  const show = (all, content) =>
    fill(content, all.length ? table(["Name", "Role", "Signs in by", ""], all.map(row)) : h("p.dim", NO_USERS));
  const list = live(visit, { load: () => call("/api/users", visit), show });
  fill(editing, userForm(null, done));
  const listed = h("section.card", h("h2", "Users"), list.root);
  return [heading("System"), systemTabs(visit, "Users"), listed, visit.mayEdit && editing];
}

export function changes(visit) {
  const row = (change) => [
    dateTime(Date.parse(change.time)),
    `${change.by}, from ${change.address}`,
    `${change.method} ${change.path.replace("/api/", "")}`,
    change.settings.join(", "),
  ];
  const none = h("p.empty", "Nothing has been changed through the console or the API.");
  const show = (all, content) =>
    fill(content, all.length ? h("section.card", table(["When", "Who", "What", "Settings"], all.map(row))) : none);
  return [
    heading("System"),
    systemTabs(visit, "Changes"),
    live(visit, { load: () => call("/api/changes", visit), show }).root,
  ];
}
