// The draft's table as the service reads it: JSON goes into each request, and anything else is stored as a dataset.
import { get, send } from "./api.js";
import { tableSignature } from "./draft.js";
import { tab, thisTab } from "./memory.js";
import { inPageWords } from "./messages.js";
import { parseExactly } from "./numbers.js";
import { resource, state } from "./store.js";
import { counted } from "./words.js";

const LIST_OPTIONS = ["skip_rows", "keep_rows", "text", "missing"];
const isGone = (error) => error.status === 404 || error.status === 410;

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
    return { name, type, example, missing, constant: !Array.isArray(values) };
  });
  return { fields: { data }, columns, summary: `JSON with ${counted(columns.length, "name")}.` };
}

export function described(dataset, file) {
  const size = `${counted(dataset.rows, "row")}, ${counted(dataset.columns.length, "column")}.`;
  return { ...dataset, fields: { dataset: dataset.id }, summary: file ? `${file.name}: ${size}` : size };
}

export async function upload(body, values = {}) {
  const pairs = Object.entries(values).flatMap(([name, value]) =>
    (LIST_OPTIONS.includes(name) ? value.split(";") : [value]).map((each) => [name, each.trim()]),
  );
  const query = new URLSearchParams(pairs.filter(([, value]) => value));
  return (await send(`datasets?${query}`, { method: "POST", body })).json();
}

export const discard = (id) => send(`datasets/${id}`, { method: "DELETE" }).catch(console.warn);

/** Each pause in typing stores a dataset. This tab removes the one that it made before. */
export function adopt(id, draft) {
  const earlier = thisTab.get("dataset");
  if (earlier?.tab === tab && earlier.id !== id) discard(earlier.id);
  thisTab.set("dataset", id && { id, tab, signature: tableSignature(draft) });
}

async function read(isWanted, data, file, reading) {
  const { draft } = state;
  if (!file && /^\s*($|\{|\[\s*\{)/.test(data)) {
    adopt(null);
    return data.trim() ? fromJson(data) : { fields: {}, columns: [] };
  }
  const stored = thisTab.get("dataset");
  if (stored?.signature === tableSignature(draft)) {
    try {
      return described(await get(`datasets/${stored.id}`), file);
    } catch (error) {
      if (!isGone(error)) throw error;
    }
  }
  const dataset = await upload(file ?? data, reading);
  if (isWanted()) adopt(dataset.id, draft);
  else discard(dataset.id);
  return described(dataset, file);
}

export const table = resource("table", ({ draft }) => [draft.data, draft.file, draft.reading], read, 400);

/** Makes a request with the table, which is sent again if the service no longer has it. */
export async function withTable(request, mayResend = true) {
  const found = await table.ready().catch((error) => Promise.reject(Object.assign(error, { isOfTable: true })));
  try {
    return await request(found);
  } catch (error) {
    if (mayResend && isGone(error) && found.id) {
      if (state.table.value === found) table.reload();
      return withTable(request, false);
    }
    for (const each of [error, ...(error.errors ?? [])]) each.message = inPageWords(each.message, found);
    throw error;
  }
}

/** Gives the fields for a copy of the table that the page will never delete. */
export async function lastingCopy({ id, fields }, draft) {
  if (!id) return fields;
  const earlier = thisTab.get("copy");
  const isThere = earlier?.signature === tableSignature(draft) && (await get(`datasets/${earlier.id}`).catch(() => null));
  const copy = isThere ? earlier : await upload(draft.file ?? draft.data, draft.reading);
  thisTab.set("copy", { id: copy.id, signature: tableSignature(draft) });
  return { dataset: copy.id };
}
