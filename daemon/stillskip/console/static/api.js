// Calls to the daemon. The token is asked for when a call needs it, and kept for this tab only.

const dialog = document.querySelector("#login");
let asking = null;

function askForToken() {
  asking ??= new Promise((resolve) => {
    const input = dialog.querySelector("#token");
    input.value = dialog.returnValue = "";
    dialog.addEventListener("close", () => {
      asking = null;
      if (dialog.returnValue) sessionStorage.token = input.value.trim();
      resolve(Boolean(dialog.returnValue));
    }, { once: true });
    dialog.showModal();
  });
  return asking;
}

export async function call(path, options = {}) {
  for (;;) {
    const token = sessionStorage.token ? { Authorization: `Bearer ${sessionStorage.token}` } : {};
    const reply = await fetch(path, { ...options, headers: { ...options.headers, ...token } });
    if (reply.ok) return reply;
    if (reply.status === 401 && (await askForToken())) continue;
    const body = await reply.json().catch(() => ({}));
    throw new Error(body.error ?? `HTTP ${reply.status}`);
  }
}

export const cameraPath = (name) => `/api/cameras/${encodeURIComponent(name)}`;

export async function send(method, name, settings, more = "") {
  const options = { method, headers: { "Content-Type": "application/json" }, body: JSON.stringify(settings) };
  return (await call(cameraPath(name) + more, options)).json();
}
