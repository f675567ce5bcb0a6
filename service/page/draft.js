// All that the user has entered. It is saved at each change, and put aside before anything replaces it.
import { byId } from "./dom.js";
import { fingerprint, forgetOldTables, keepLarge, newKey, recall, recallLarge, remember } from "./memory.js";

export const TEXTS = ["data", "model-a", "model-b", "options", "formula", "family", "levels", "roles", "written"];
export const CHOICES = ["compare", "drop", "impute"];
const LONG_TEXT = 20_000;
const [text, readingForm, level, undo] = ["data", "reading", "level", "undo"].map(byId);

/** The `file`, if any, stands in place of the text. `reading` has the options for this table alone. */
export const source = { file: null, fileKey: null, reading: {} };

let longText = { key: newKey(), value: null };
let examples = [];

export function showReading(values) {
  for (const field of readingForm.elements) field.value = values[field.name] ?? "";
}

function current() {
  const draft = { level: level.value, reading: source.reading, fileKey: source.fileKey };
  for (const id of TEXTS) draft[id] = byId(id).value;
  for (const id of CHOICES) draft[id] = byId(id).checked;
  if (draft.data.length <= LONG_TEXT) return draft;
  if (longText.value !== draft.data) keepLarge(longText.key, (longText.value = draft.data));
  return { ...draft, data: "", textKey: longText.key };
}

export const save = () => remember("draft", current());

export async function fill(draft) {
  const [file, long] = await Promise.all([draft.fileKey, draft.textKey].map(recallLarge));
  for (const id of TEXTS) byId(id).value = [draft[id] ?? ""].flat().join("\n");
  for (const id of CHOICES) byId(id).checked = Boolean(draft[id]);
  if (long) text.value = long;
  level.value = draft.level ?? "0.95";
  Object.assign(source, { file: file ?? null, fileKey: file ? draft.fileKey : null, reading: draft.reading ?? {} });
  showReading(source.reading);
}

export const tableSignature = () => JSON.stringify([source.fileKey ?? fingerprint(text.value), source.reading]);

const earlier = () => [recall("own") ?? []].flat();

function keepEarlier(drafts) {
  remember("own", drafts);
  undo.hidden = !drafts.length;
}

/** The earlier drafts with the present one, unless it is empty, an example, or among them. */
function withPresent(place) {
  const draft = current();
  const is = (other) => TEXTS.every((id) => draft[id] === [other[id] ?? ""].flat().join("\n"));
  const isKnown = (other) => is(other) && !draft.textKey && draft.fileKey === (other.fileKey ?? null);
  longText = { key: newKey(), value: null };
  return [{}, ...examples, ...earlier()].some(isKnown) ? earlier() : earlier().toSpliced(place, 0, draft);
}

export const putAside = () => keepEarlier(withPresent(0));

/** What it replaces goes to the back, so that further presses go round all the drafts. */
export async function bringBack() {
  const [latest, ...others] = withPresent(Infinity);
  await fill(latest);
  keepEarlier(others);
}

export async function restore(knownExamples) {
  examples = knownExamples;
  const draft = recall("draft");
  await fill(draft ?? examples[0]);
  keepEarlier(earlier());
  forgetOldTables([draft ?? {}, ...earlier()].flatMap((each) => [each.fileKey, each.textKey])).catch(console.warn);
  return Boolean(draft);
}
