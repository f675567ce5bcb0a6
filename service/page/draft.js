// All that the user has entered. Each change is saved, and no tab writes over what another has typed.
import { fingerprint, forgetOldTables, keepLarge, newKey, recallLarge, shared, thisTab } from "./memory.js";
import { state, update } from "./store.js";

const TEXTS = ["data", "model-a", "model-b", "options", "formula", "family", "levels", "seconds", "draws"];
const EMPTY = {
  ...Object.fromEntries(TEXTS.map((name) => [name, ""])),
  file: null, // stands in place of `data`
  fileKey: null,
  reading: {}, // the options for this table alone
  roles: [], // pairs of a column and its role
  firstLabels: {}, // by column, the reference, or the label that is not the event
  isEdited: false, // Model A is the user's own text, and not that of the formula
  compare: false,
  missing: "",
  level: "0.95",
};
const [LONG_TEXT, MOST_DRAFTS, SLOT] = [20_000, 100, "drafts."];

export const examples = await (await fetch("page/examples.json")).json();

// Where the draft on show is saved: {key, isOwn, version}.
let slot = thisTab.get("slot");
let longText = { key: null, value: null };

/** Reads a draft as this or an earlier release saved it, or an example. */
function complete({ written = "", drop, impute, title, ...saved }) {
  const draft = { ...EMPTY, missing: drop ? "drop" : impute ? "impute" : "", ...saved };
  for (const name of TEXTS) draft[name] = [draft[name]].flat().join("\n");
  if (typeof draft.roles === "string") draft.roles = JSON.parse(draft.roles || "[]");
  return { ...draft, isEdited: saved.isEdited ?? draft["model-a"] !== written };
}

const contentOf = (draft) => JSON.stringify([TEXTS.map((name) => draft[name]), draft.fileKey, draft.textKey]);
const NOT_OWN_WORK = new Set([{}, ...examples].map((each) => contentOf(complete(each))));

/** Newest first, each with its `key`. */
const savedDrafts = () =>
  shared.names(SLOT).map((key) => ({ key, ...shared.get(key) })).sort((one, other) => other.time - one.time);

/** The drafts other than that on show, starting with the next older one, so that presses go round them all. */
function otherDrafts() {
  const all = savedDrafts();
  const at = all.findIndex(({ key }) => key === slot?.key);
  const seen = new Set([contentOf(toSave(state.draft))]);
  const isNew = (content) => !seen.has(content) && seen.add(content);
  return [...all.slice(at + 1), ...all.slice(0, at + 1)].filter(({ draft }) => isNew(contentOf(complete(draft))));
}

function toSave({ file, textKey, ...draft }) {
  if (draft.data.length <= LONG_TEXT) return draft;
  if (longText.value !== draft.data) {
    longText = { key: (slot?.isOwn && longText.key) || newKey(), value: draft.data };
    keepLarge(longText.key, draft.data);
  }
  return { ...draft, data: "", textKey: longText.key };
}

function remember() {
  thisTab.set("draft", toSave(state.draft));
  thisTab.set("slot", slot);
  update({ hasOtherDrafts: otherDrafts().length > 0 });
}

export function edit(changes) {
  update({ draft: { ...state.draft, ...changes }, example: "" });
  if (slot?.isOwn && shared.get(slot.key)?.version !== slot.version) putAside(); // a copy of this tab has written there
  const draft = toSave(state.draft);
  if (!NOT_OWN_WORK.has(contentOf(draft))) {
    slot = { key: slot?.isOwn ? slot.key : SLOT + newKey(), isOwn: true, version: newKey() };
    shared.set(slot.key, { draft, time: Date.now(), version: slot.version });
  }
  remember();
}

/** Leaves the draft as it is saved. The next change starts a new one. */
export function putAside() {
  slot &&= { ...slot, isOwn: false };
}

async function show(saved, example = "") {
  const draft = complete(saved);
  const [file, long] = await Promise.all([draft.fileKey, draft.textKey].map(recallLarge));
  longText = { key: draft.textKey, value: long };
  update({ example, draft: { ...draft, data: long ?? draft.data, file: file ?? null, fileKey: file ? draft.fileKey : null } });
  remember();
}

export function showExample(at) {
  slot = null;
  return show(examples[at], at);
}

export function bringBack() {
  const [{ key, draft }] = otherDrafts();
  slot = { key, isOwn: false };
  return show(draft);
}

export const tableSignature = ({ fileKey, data, reading }) => JSON.stringify([fileKey ?? fingerprint(data), reading]);

// An earlier release kept one draft, and a list of those that were put aside.
for (const [at, draft] of [shared.get("draft") ?? [], shared.get("own") ?? []].flat().entries()) {
  shared.set(SLOT + newKey(), { draft, time: Date.now() - at });
}
for (const name of ["draft", "own", ...savedDrafts().slice(MOST_DRAFTS).map(({ key }) => key)]) shared.remove(name);

const [latest] = savedDrafts();
const opening = thisTab.get("draft") ?? latest?.draft;
if (!thisTab.get("draft") && latest) slot = { key: latest.key, isOwn: false };
await (opening ? show(opening) : showExample("0"));
forgetOldTables(savedDrafts().flatMap(({ draft }) => [draft.fileKey, draft.textKey])).catch(console.warn);
addEventListener("storage", () => update({ hasOtherDrafts: otherDrafts().length > 0 }));
