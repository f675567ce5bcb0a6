// What outlives a reload. The number in the prefix is the format's version.
const PREFIX = "bayesd.1.";
const KEPT_MILLISECONDS = 30 * 24 * 3600 * 1000;

export const randomNumber = () => crypto.getRandomValues(new Uint32Array(1))[0];

const inStorage = (storage) => ({
  get: (name) => JSON.parse(storage.getItem(PREFIX + name)),
  remove: (name) => storage.removeItem(PREFIX + name),
  names: (start) => Object.keys(storage).filter((key) => key.startsWith(PREFIX + start)).map((key) => key.slice(PREFIX.length)),
  set(name, value) {
    try {
      storage.setItem(PREFIX + name, JSON.stringify(value ?? null));
    } catch (error) {
      console.warn(error);
    }
  },
});
export const [thisTab, shared] = [sessionStorage, localStorage].map(inStorage);

export const tab = String(thisTab.get("tab") ?? randomNumber());
thisTab.set("tab", tab);

/** Stands for a text that is too long to keep a second time. */
export function fingerprint(text) {
  let [first, second] = [1, 2];
  for (let at = 0; at < text.length; at++) {
    first = Math.imul(first ^ text.charCodeAt(at), 0x01000193);
    second = Math.imul((second >>> 15) + second + first, 0x9e3779b1);
  }
  return `${text.length}:${first}:${second}`;
}

// Files and long tables go into IndexedDB, as the other two stores hold only about 5 MB.
const settled = (request) =>
  new Promise((resolve, reject) => {
    request.onsuccess = () => resolve(request.result);
    request.onerror = () => reject(request.error);
  });
const opening = indexedDB.open(`${PREFIX}tables`);
opening.onupgradeneeded = () => opening.result.createObjectStore("tables");
const database = settled(opening);
const tables = async () => (await database).transaction("tables", "readwrite").objectStore("tables");

export const newKey = () => `${Date.now()}.${randomNumber()}`;
export const keepLarge = (key, value) => tables().then((store) => settled(store.put(value, key))).catch(console.warn);
export const recallLarge = (key) => key && tables().then((store) => settled(store.get(key))).catch(console.warn);

/** Other tabs may still need the recent ones. */
export async function forgetOldTables(keysInUse) {
  const store = await tables();
  for (const key of await settled(store.getAllKeys())) {
    if (parseInt(key) < Date.now() - KEPT_MILLISECONDS && !keysInUse.includes(key)) store.delete(key);
  }
}
