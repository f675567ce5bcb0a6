// The card "Data".
import { byId, failure, hint, note, replaceIfChanged, table as grid, warnings } from "./dom.js";
import { edit, putAside } from "./draft.js";
import { keepLarge, newKey } from "./memory.js";
import { state, update, watch } from "./store.js";
import { adopt, discard, upload } from "./table.js";

const [text, picker, options, status, uploadStatus] = ["data", "file", "reading", "data-status", "upload-status"].map(byId);
const NO_OPTIONS = {};
const hasAny = (reading) => Object.keys(reading).length > 0;
const CLEARED = "This seems another table, so the choices under “Read the table another way” were cleared.";
const KEPT = "This seems a new copy of the table, so the choices under “Read the table another way” were kept.";

function showFault(place, error, ...more) {
  replaceIfChanged(place, failure(error), ...more);
  if (error.errors?.[0]?.pointer.startsWith("/query/")) options.closest("details").open = true;
}

function assumptions(assumed) {
  const said = Object.entries(assumed).filter(([, value]) => value !== null);
  return hint(`Read with ${said.map(([name, value]) => `${name.replaceAll("_", " ")}: ${value}`).join("; ")}.`);
}

watch(
  ({ table }) => [table],
  ({ value, error }) => {
    text.ariaInvalid = String(Boolean(error) && !error.isOutage);
    byId("columns").replaceChildren();
    if (error) return showFault(status, error);
    if (!value?.summary) return status.replaceChildren(value ? "" : note("", "Reading…"));
    status.replaceChildren(note("good", value.summary), ...warnings(value.warnings ?? []));
    const rows = value.columns.map((each) => [each.name, each.type, String(each.missing), String(each.example ?? "")]);
    byId("columns").append(grid("Columns", ["Column", "Type", "Missing", "Example"], rows));
    if (value.assumed) byId("columns").append(assumptions(value.assumed));
  },
);

// `offered` is a file that has not been read yet: {file, reading, error}. Until it has, the earlier table stays.
watch(
  ({ offered, tableRemark }) => [offered, tableRemark],
  (offered, remark) => {
    if (!offered) return uploadStatus.replaceChildren(remark ? note("warn", remark) : "");
    if (!offered.error) return uploadStatus.replaceChildren(note("", `Reading ${offered.file.name}…`));
    showFault(uploadStatus, offered.error, hint(`${offered.file.name} was not read, so the earlier table is still in use.`));
  },
);
watch(
  ({ offered, draft }) => [(offered ?? draft).reading],
  (reading) => {
    for (const field of options.elements) field.value = reading[field.name] ?? "";
  },
);
watch(({ draft }) => [draft.data, draft.file], (data) => {
  if (text.value !== data) text.value = data;
  update({ offered: null, tableRemark: null });
});

async function offer(file, reading, tableRemark) {
  const offered = { file, reading };
  update({ offered });
  try {
    const { id } = await upload(file, reading);
    const source = { data: "", file, fileKey: newKey(), reading };
    await keepLarge(source.fileKey, file);
    if (state.offered !== offered) return discard(id);
    adopt(id, source);
    putAside();
    edit(source);
    update({ tableRemark });
  } catch (error) {
    if (state.offered === offered) update({ offered: { ...offered, error } });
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

/** As "trial.xlsx" and "trial (2).xlsx" are. */
function areCopies(one, other) {
  const [shorter, longer] = [one, other].map(({ name }) => name.toLowerCase().split(/\.(?=\w+$)/)).sort((a, b) => a[0].length - b[0].length);
  return shorter[1] === longer[1] && longer[0].startsWith(shorter[0]);
}

text.oninput = () => {
  const { data, file, reading } = state.draft;
  const isAnother = Boolean(file) || !isEditOf(data, text.value);
  if (file || (isAnother && data.includes("\n"))) putAside();
  // A decimal mark that suited one table would silently misread the next.
  edit({ data: text.value, file: null, fileKey: null, reading: isAnother ? NO_OPTIONS : reading });
  if (isAnother && hasAny(reading)) update({ tableRemark: CLEARED });
};
options.onsubmit = (event) => event.preventDefault();
options.onchange = () => {
  const reading = Object.fromEntries([...new FormData(options)].filter(([, value]) => value));
  if (state.offered) offer(state.offered.file, reading);
  else edit({ reading });
};
picker.onchange = async () => {
  const [chosen] = picker.files;
  if (!chosen) return;
  const file = new File([await chosen.arrayBuffer()], chosen.name); // a copy, since it may be saved again meanwhile
  picker.value = ""; // or choosing the corrected file would change nothing
  if (/\.json$/i.test(file.name)) {
    const data = await file.text();
    putAside();
    return edit({ data, file: null, fileKey: null, reading: NO_OPTIONS });
  }
  const earlier = state.offered ?? state.draft;
  const isCopy = earlier.file && areCopies(earlier.file, file);
  offer(file, isCopy ? earlier.reading : NO_OPTIONS, hasAny(earlier.reading) && (isCopy ? KEPT : CLEARED));
};
