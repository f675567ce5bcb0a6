// What outlives a reload. The number in the prefix is the format's version.
const PREFIX = "bayesd.1.";

export const recall = (name) => JSON.parse(localStorage.getItem(PREFIX + name));

export function remember(name, value) {
  try {
    localStorage.setItem(PREFIX + name, JSON.stringify(value));
  } catch {
    // Past the browser's quota. An older value would come back as if it were this one.
    localStorage.removeItem(PREFIX + name);
  }
}
