// The users, and who changed what.

import { call, send } from "../lib/api.js";
import { chip, fill, h, heading, table } from "../lib/dom.js";
import { dateTime } from "../lib/format.js";
import { action, confirmed, field, form, input, listOf, named, select, submit, toast } from "../lib/forms.js";
import { live } from "../lib/live.js";
import { systemTabs } from "./system.js";

const userPath = (name) => `/api/users/${encodeURIComponent(name)}`;
const NO_USERS = "There are no users, so only the owner can sign in.";
// As the forms call them. The others need only their spaces.
const SETTINGS = {
  fps: "frames per second",
  ratio: "pruning ratio",
  rotate: "rotation",
  ignore: "ignored regions",
  privacy: "masks",
  username: "user name",
  for: "duration",
  cooldown: "time between alerts",
  notify: "addresses",
  all: "conditions",
  time_ns: "time",
};
const ROLES = [
  ["viewer", "Viewer"],
  ["admin", "Admin"],
];

/** Without `user`, it adds one. Each use has a new form, so that nothing is left over from the last. */
function userForm(user, done) {
  const name = input({ required: true, maxlength: 128, value: user?.name, readonly: Boolean(user) });
  const role = select(ROLES, user?.role ?? "viewer");
  const password = input({ type: "password", autocomplete: "new-password", minlength: 8 });
  const tags = input({ value: user?.tags.join(", "), placeholder: "All cameras" });
  named({ name, role, password, tags });
  async function save() {
    const settings = { role: role.value, password: password.value || null, tags: listOf(tags.value) };
    if (user) await send("PUT", userPath(user.name), settings);
    else await send("POST", "/api/users", { name: name.value.trim(), ...settings });
    toast("Saved.");
    await done();
  }
  const hint = user && "Leave it empty to keep the present one.";
  const fields = h(
    "div.fields",
    field("Name", name),
    field("Role", role),
    field("Password", password, hint),
    field("Tags", tags, "They see only the cameras that have one of these."),
  );
  const buttons = h("div.row", submit("Save user"), user && action("Cancel", done));
  return [h("h2", user ? `Change ${user.name}` : "Add a user"), form(save, fields, buttons)];
}

export function users(visit) {
  const editing = h("section.card");
  async function done() {
    fill(editing, userForm(null, done));
    await list.refresh();
  }

  let known = []; // the cameras' tags
  function seen({ tags }) {
    const isKnown = (tag) => known.some((each) => each.toLowerCase() === tag.toLowerCase());
    const chips = tags.map((tag) => (isKnown(tag) ? chip(tag) : chip(`${tag}: no camera has it`, "warn")));
    return tags.length ? h("div.row", chips) : "All cameras";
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
    return [user.name, user.role, user.has_password ? "Password" : "A proxy only", seen(user), buttons];
  }

  const show = (all, content) =>
    fill(content, all.length ? table(["Name", "Role", "Signs in by", "Sees", ""], all.map(row)) : h("p.dim", NO_USERS));
  async function load() {
    const [all, fleet] = await Promise.all([call("/api/users", visit), call("/api/overview?limit=0", visit)]);
    known = fleet.tags;
    return all;
  }
  const list = live(visit, { load, show });
  fill(editing, userForm(null, done));
  const listed = h("section.card", h("h2", "Users"), list.root);
  return [heading("System"), systemTabs(visit, "Users"), listed, visit.mayEdit && editing];
}

export function changes(visit) {
  const row = (change) => [
    dateTime(Date.parse(change.time)),
    `${change.by}, from ${change.address}`,
    change.what ?? `${change.method} ${change.path.replace("/api/", "")}`, // an earlier version noted no words
    change.settings.map((key) => SETTINGS[key] ?? key.replaceAll("_", " ")).join(", "),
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
