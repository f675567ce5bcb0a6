// Requests to the service. One that is refused for want of a key waits until a key is given.
import { byId, element } from "./dom.js";

const KEY = "bayesd.1.key";
let awaitedKey = null;

export const usesKey = () => sessionStorage.getItem(KEY) !== null;

function askForKey() {
  const form = byId("key-form");
  const field = byId("key");
  awaitedKey ??= new Promise((resolve) => {
    form.hidden = false;
    byId("key-reason").textContent = usesKey()
      ? "The service does not know that key. Try another."
      : "This service needs a key. It is kept until you close this tab.";
    field.focus();
    form.onsubmit = (event) => {
      event.preventDefault();
      sessionStorage.setItem(KEY, field.value.trim());
      form.reset();
      form.hidden = true;
      byId("example").focus();
      awaitedKey = null;
      resolve();
    };
  });
  return awaitedKey;
}

/** A refusal is thrown, with the service's `status` and `errors`. An outage may pass by itself. */
export async function send(path, options = {}) {
  const key = sessionStorage.getItem(KEY);
  const headers = key === null ? {} : { Authorization: `Bearer ${key}` };
  const response = await fetch(`v1/${path}`, { ...options, headers }).catch(() => {
    throw Object.assign(new Error("The service does not answer. Check that it is running."), { isOutage: true });
  });
  if (response.ok) return response;
  if (response.status === 401) {
    if (key === sessionStorage.getItem(KEY)) await askForKey();
    return send(path, options);
  }
  const problem = await response.json().catch(() => ({ detail: `The server answered ${response.status}.` }));
  const { status } = response;
  throw Object.assign(new Error(problem.detail), { status, errors: problem.errors, isOutage: status > 500 || status === 429 });
}

export const get = async (path) => (await send(path)).json();
export const post = async (path, body) => (await send(path, { method: "POST", body: JSON.stringify(body) })).json();

/** An `img` or a link cannot send the key, so files come through here. */
export const blobAddress = async (path) => URL.createObjectURL(await (await send(path)).blob());

export async function save(path, download) {
  const href = await blobAddress(path);
  element("a", { href, download }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
}
