// The users, and who changed what.

import { call, send } from "../lib/api.js";
import { fill, h, heading, table } from "../lib/dom.js";
import { dateTime } from "../lib/format.js";
import { action, confirmed, field, form, input, select, submit, toast } from "../lib/forms.js";
import { live } from "../lib/live.js";
import { systemTabs } from "./system.js";

const userPath = (name) => `/api/users/${encodeURIComponent(name)}`;
const NO_USERS =
  "There are no users. Until there is one, anybody on this machine can look, and only the owner can make changes.";

export function users(visit) {
  const name = input({ required: true, maxlength: 128 });
  const role = select([
    ["viewer", "Viewer"],
    ["admin", "Admin"],
  ]);
  const password = input({ type: "password", autocomplete: "new-password", minlength: 8 });

  function row(user) {
    function edit() {
      [name.value, role.value] = [user.name, user.role];
      password.focus();
    }
    async function remove() {
      if (await confirmed(`Remove ${user.name}, and sign them out?`, "Remove"))
        await send("DELETE", userPath(user.name)).then(list.refresh);
    }
    const buttons = visit.mayEdit && h("div.row", action("Edit", edit), action("Remove", remove, "danger"));
    return [user.name, user.role, user.has_password ? "Password" : "A proxy only", buttons];
  }

  async function save() {
    await send("PUT", userPath(name.value.trim()), { role: role.value, password: password.value || null });
    name.value = password.value = "";
    toast("Saved.");
    await list.refresh();
  }

  const show = (all, content) =>
    fill(content, all.length ? table(["Name", "Role", "Signs in by", ""], all.map(row)) : h("p.dim", NO_USERS));
  const list = live(visit, { load: () => call("/api/users", visit), show });
  const fields = h(
    "div.fields",
    field("Name", name),
    field("Role", role),
    field("Password", password, "Leave it empty to keep the present one."),
  );
  const editing =
    visit.mayEdit &&
    h("section.card", h("h2", "Add or change a user"), form(save, fields, h("div.row", submit("Save user"))));
  return [heading("System"), systemTabs(visit, "Users"), h("section.card", h("h2", "Users"), list.root), editing];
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
