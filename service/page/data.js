// The table: JSON goes into each request, and anything else is stored as a dataset.
import { get, send } from "./api.js";
import { afterPause, byId, failure, hint, note, table, warnings } from "./dom.js";
import { putAside, showReading, source, tableSignature } from "./draft.js";
import { keepLarge, newKey, recall, remember, tab } from "./memory.js";
import { inPageWords } from "./messages.js";
import { parseExactly } from "./numbers.js";
import { counted } from "./words.js";

const [text, picker, options, status, uploadStatus] = ["data", "file", "reading", "data-status", "upload-status"].map(byId);
const LIST_OPTIONS = ["skip_rows", "text", "missing"];
const NOTHING = { fields: {}, columns: [] };
const isGone = (error) => error.status === 404 || error.status === 410;

// The dataset in use: {id, signature, tab, kept}.
let stored = recall("dataset");
let reading = null;
// A file that has not been read yet. Until it has, the earlier table stays.
let offered = null;
let earlierText = "";

function fromJson(written) {
  let data;
  try {
    data = parseExactly(written);
  } catch (error) {
    if (error instanceof RangeError) throw error;
    throw new Error(`This starts as JSON does, but is not valid: ${error.message}`);
  }
  const names = Array.isArray(data) ? new Set(data.flatMap((row) => Object.keys(row ?? {}))) : Object.keys(data);
  const columns = [...names].map((name) => {
    const values = Array.isArray(data) ? data.map((row) => row?.[name] ?? null) : data[name];
    const cells = [values].flat(2);
    const first = cells.find((cell) => cell !== null);
    const example = first?.rawJSON ?? first;
    const type = first?.rawJSON ? "number" : typeof first === "string" ? "text" : typeof first;
    const missing = cells.filter((cell) => cell === null).length;
    return { name, type, example, missing, constant: !Array.isArray(values), length: values?.length };
  });
  return { fields: { data }, columns, summary: `JSON with ${counted(columns.length, "name")}.` };
}

function fromDataset(dataset, file) {
  const size = `${counted(dataset.rows, "row")}, ${counted(dataset.columns.length, "column")}.`;
  return { ...dataset, fields: { dataset: dataset.id }, summary: file ? `${file.name}: ${size}` : size };
}

async function upload(body, values) {
  const pairs = Object.entries(values).flatMap(([name, value]) =>
    (LIST_OPTIONS.includes(name) ? value.split(";") : [value]).map((each) => [name, each.trim()]),
  );
  const query = new URLSearchParams(pairs.filter(([, value]) => value));
  return (await send(`datasets?${query}`, { method: "POST", body })).json();
}

const discard = (id) => send(`datasets/${id}`, { method: "DELETE" }).catch(console.warn);

/** Each pause in typing stores a dataset. This tab removes those that it made, unless a command names them. */
function adopt(id) {
  if (stored?.tab === tab && !stored.kept) discard(stored.id);
  remember("dataset", (stored = id && { id, tab, signature: tableSignature() }));
}

async function read() {
  const [{ file, reading: values }, written, signature] = [source, text.value, tableSignature()];
  if (!file && /^\s*($|\{|\[\s*\{)/.test(written)) {
    adopt(null);
    return written.trim() ? fromJson(written) : NOTHING;
  }
  if (stored?.signature === signature) {
    try {
      return fromDataset(await get(`datasets/${stored.id}`), file);
    } catch (error) {
      if (!isGone(error)) throw error;
    }
  }
  const dataset = await upload(file ?? written, values);
  (signature === tableSignature() ? adopt : discard)(dataset.id);
  return fromDataset(dataset, file);
}

function assumptions(assumed) {
  const said = Object.entries(assumed)
    .filter(([, value]) => value !== null)
    .map(([name, value]) => `${name.replaceAll("_", " ")}: ${value}`);
  return hint(`Read with ${said.join("; ")}.`);
}

function show(found) {
  if (found === NOTHING) return status.replaceChildren();
  status.replaceChildren(note("good", found.summary), ...warnings(found.warnings ?? []));
  const rows = found.columns.map((each) => [each.name, each.type, String(each.missing), String(each.example ?? "")]);
  byId("columns").replaceChildren(table("Columns", ["Column", "Type", "Missing", "Example"], rows));
  if (found.assumed) byId("columns").append(assumptions(found.assumed));
}

function showFault(place, error, ...more) {
  place.replaceChildren(failure(error), ...more);
  if (error.errors?.[0]?.pointer.startsWith("/query/")) options.closest("details").open = true;
}

/** A promise of the table as it now stands: the `fields` that a request needs, and its `columns`. */
export function currentData() {
  if (reading) return reading;
  const mine = (reading = read().catch((error) => Promise.reject(Object.assign(error, { isOfTable: true }))));
  status.replaceChildren(note("", "Reading…"));
  byId("columns").replaceChildren();
  text.ariaInvalid = "false";
  mine.then(
    (found) => reading === mine && show(found),
    (error) => {
      if (reading !== mine) return;
      reading = null;
      text.ariaInvalid = "true";
      showFault(status, error);
    },
  );
  return mine;
}

/** Makes a request with the table, which is sent again if the service no longer has it. */
export async function withData(request, mayResend = true) {
  const mine = currentData();
  const found = await mine;
  try {
    return await request(found);
  } catch (error) {
    if (mayResend && isGone(error) && found.id) {
      if (reading === mine) reading = stored = null;
      return withData(request, false);
    }
    for (const each of [error, ...(error.errors ?? [])]) each.message = inPageWords(each.message, found);
    throw error;
  }
}

export const keepDataset = () =>
  withData(async (found) => {
    if (found.id) await get(`datasets/${found.id}`);
    if (stored) remember("dataset", Object.assign(stored, { kept: true }));
    return found;
  });

export function dataReplaced() {
  reading = offered = null;
  earlierText = text.value;
  uploadStatus.replaceChildren();
  showReading(source.reading);
}

function replaceTable(written, file, values) {
  putAside();
  text.value = written;
  Object.assign(source, { file, fileKey: file && newKey(), reading: values });
  dataReplaced();
}

async function tryOffered(values, changed) {
  const mine = (offered = { file: offered.file });
  uploadStatus.replaceChildren(note("", `Reading ${mine.file.name}…`));
  try {
    const { id } = await upload(mine.file, values);
    if (offered !== mine) return discard(id);
    replaceTable("", mine.file, values);
    adopt(id);
    await keepLarge(source.fileKey, mine.file);
    changed();
  } catch (error) {
    const outcome = hint(`${mine.file.name} was not read, so the earlier table is still in use.`);
    if (offered === mine) showFault(uploadStatus, error, outcome);
  }
}

/** Whether something was only added, or only taken out below the first line, or little was replaced. */
function isEditOf(before, after) {
  const most = Math.min(before.length, after.length);
  let [start, end] = [0, 0];
  while (start < most && before[start] === after[start]) start++;
  while (end < most - start && before.at(-1 - end) === after.at(-1 - end)) end++;
  const isCut = start + end === after.length && start > before.indexOf("\n");
  return most > 0 && (isCut || start + end >= 0.8 * before.length);
}

/** `changed` is for a change made here; `typed` follows a pause in typing. */
export function watchData(changed, typed) {
  const soon = afterPause(typed, 500);
  earlierText = text.value;
  text.addEventListener("beforeinput", () => source.file && putAside());
  text.addEventListener("input", () => {
    // A decimal mark that suited one table would silently misread the next.
    const areDropped = Object.keys(source.reading).length > 0 && (source.file || !isEditOf(earlierText, text.value));
    Object.assign(source, { file: null, fileKey: null, reading: areDropped ? {} : source.reading });
    dataReplaced();
    if (areDropped) uploadStatus.append(note("warn", "This seems another table, so the reading options were cleared."));
    soon();
  });
  options.addEventListener("submit", (event) => event.preventDefault());
  options.addEventListener("change", () => {
    const values = Object.fromEntries([...new FormData(options)].filter(([, value]) => value));
    if (offered) return tryOffered(values, changed);
    source.reading = values;
    reading = null;
    changed();
  });
  picker.addEventListener("change", async () => {
    const [chosen] = picker.files;
    if (!chosen) return;
    // A copy, since the file may be saved again meanwhile.
    const file = new File([await chosen.arrayBuffer()], chosen.name);
    picker.value = ""; // or choosing the corrected file would change nothing
    if (/\.json$/i.test(file.name)) {
      replaceTable(await file.text(), null, {});
      return changed();
    }
    offered = { file };
    showReading({});
    tryOffered({}, changed);
  });
}
