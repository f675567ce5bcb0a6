// The table: JSON goes into each request, and anything else is stored as a dataset.
import { get, send } from "./api.js";
import { afterPause, byId, failure, hint, note, table, warnings } from "./dom.js";
import { recall, remember } from "./memory.js";
import { parseExactly } from "./numbers.js";
import { counted } from "./words.js";

const [text, picker, options, status] = ["data", "file", "reading", "data-status"].map(byId);
const LIST_OPTIONS = ["skip_rows", "text", "missing"];
const NOTHING = { fields: {}, columns: [] };

// The dataset in use: {id, fileName, text, query, kept}.
let stored = recall("dataset");
let file = null;
let reading = null;

function fromJson(source) {
  let data;
  try {
    data = parseExactly(source);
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
    return { name, type, example, missing, constant: !Array.isArray(values) };
  });
  return { fields: { data }, columns, summary: `JSON with ${counted(columns.length, "name")}.` };
}

function fromDataset(dataset, origin) {
  const size = `${counted(dataset.rows, "row")}, ${counted(dataset.columns.length, "column")}.`;
  const summary = origin.fileName ? `${origin.fileName}: ${size}` : size;
  return { ...dataset, fields: { dataset: dataset.id }, summary, origin: { ...origin, id: dataset.id } };
}

function readingQuery() {
  const pairs = [...new FormData(options)].flatMap(([name, value]) =>
    (LIST_OPTIONS.includes(name) ? value.split(";") : [value]).map((each) => [name, each.trim()]),
  );
  return String(new URLSearchParams(pairs.filter(([, value]) => value)));
}

async function read() {
  const source = text.value;
  const query = readingQuery();
  if (/^\s*(\{|\[\s*\{)/.test(source)) return fromJson(source);
  if (!file && stored?.text === source && (stored.query === query || stored.fileName)) {
    const origin = stored;
    if (origin.query !== query) throw new Error("Upload the file again to read it another way.");
    try {
      return fromDataset(await get(`datasets/${origin.id}`), origin);
    } catch (error) {
      if (error.status !== 404) throw error;
      if (origin.fileName) throw new Error(`The service no longer has ${origin.fileName}. Upload it again.`);
    }
  }
  if (!file && !source.trim()) return NOTHING;
  const origin = { fileName: file?.name, text: source, query };
  const response = await send(`datasets?${query}`, { method: "POST", body: file ?? source });
  return fromDataset(await response.json(), origin);
}

/** Each pause in typing stores a dataset. Those that were never run or copied are removed. */
function discard(origin) {
  if (!origin || origin.kept || origin.id === stored?.id) return;
  send(`datasets/${origin.id}`, { method: "DELETE" }).catch(console.warn);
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

/** A promise of the table as it now stands: the `fields` that a request needs, and its `columns`. */
export function currentData() {
  if (reading) return reading;
  const mine = (reading = read());
  status.replaceChildren(note("", "Reading…"));
  byId("columns").replaceChildren();
  text.ariaInvalid = "false";
  mine.then(
    (found) => {
      if (reading !== mine) return discard(found.origin);
      const earlier = stored;
      stored = found.origin ?? null;
      remember("dataset", stored);
      discard(earlier);
      show(found);
    },
    (error) => {
      if (reading !== mine) return;
      reading = null;
      text.ariaInvalid = "true";
      status.replaceChildren(failure(error));
      if (error.errors?.[0]?.pointer.startsWith("/query/")) options.closest("details").open = true;
    },
  );
  return mine;
}

export function keepDataset() {
  if (stored) remember("dataset", Object.assign(stored, { kept: true }));
}

export function dataReplaced() {
  file = reading = null;
  picker.value = "";
  if (stored?.fileName) stored.text = null;
}

export function watchData(changed) {
  const soon = afterPause(changed, 500);
  text.addEventListener("input", () => {
    dataReplaced();
    soon();
  });
  options.addEventListener("submit", (event) => event.preventDefault());
  options.addEventListener("change", () => {
    reading = null;
    changed();
  });
  picker.addEventListener("change", async () => {
    const [chosen] = picker.files;
    if (!chosen) return;
    const isJson = /\.json$/i.test(chosen.name);
    text.value = isJson ? await chosen.text() : "";
    file = isJson ? null : chosen;
    reading = null;
    changed();
  });
}
