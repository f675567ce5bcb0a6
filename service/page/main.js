// Joins the table, the editors and the results.
import { post } from "./api.js";
import { curlCommand } from "./curl.js";
import { currentData, dataReplaced, keepDataset, watchData, withData } from "./data.js";
import { byId, element, note, whileBusy } from "./dom.js";
import { bringBack, CHOICES, fill, putAside, restore, save, tableSignature, TEXTS } from "./draft.js";
import { Editor } from "./editor.js";
import { formulaFields, markIfEdited, showRoles, watchFormula, writeModel } from "./formula.js";
import { fingerprint, randomNumber, recall, remember } from "./memory.js";
import { withPlainNames } from "./messages.js";
import { capturePointer } from "./presses.js";
import { finished } from "./progress.js";
import { rankingCard } from "./ranking.js";
import { remedies } from "./remedies.js";
import { clearResults, comparisonCards, fitCard, textOf } from "./results.js";

const [runButton, status, results, menu] = ["run", "run-status", "result", "example"].map(byId);

const MISSING = ["drop", "impute"];
const missing = () => MISSING.find((id) => byId(id).checked);
const dataFields = ({ fields }) => ({ ...fields, ...(missing() && { missing: missing() }) });

function problemOf({ model, formula, ...others }, columns) {
  return formula ? { formula: withPlainNames(formula, columns), ...others } : { model: withPlainNames(model, columns).split("\n") };
}

const checked = (fields) => withData((table) => post("check", { ...problemOf(fields, table.columns), ...dataFields(table) }));
const first = new Editor(byId("editor-a"), (model) => checked(formulaFields() ?? { model }));
const second = new Editor(byId("editor-b"), (model) => checked({ model }));

// The job on show: {id, signature, tableKey, request, columns}. The request is without its data.
let lastRun = recall("run");
let nextSeed = randomNumber();

function options() {
  try {
    const given = JSON.parse(byId("options").value.trim() || "{}");
    if (given?.constructor === Object) return given;
  } catch (error) {
    console.warn(error);
  }
  throw new Error('"More options" must be a JSON object, such as {"max_seconds": 600}.');
}

/** A request without its data. */
function settings({ columns }, seed) {
  const [a, b] = [formulaFields() ?? { model: first.field.value }, { model: second.field.value }].map((each) => problemOf(each, columns));
  const problem = byId("compare").checked ? { kind: "comparison", models: { "Model A": a, "Model B": b } } : a;
  return { ...problem, level: Number(byId("level").value), seed, ...options() };
}

function signature() {
  const used = ["options", "level", ...(byId("compare").checked ? ["model-b"] : [])].map((id) => byId(id).value);
  return fingerprint(JSON.stringify([formulaFields() ?? first.field.value, used, missing(), tableSignature()]));
}

/** Takes away whatever spoke of the inputs as they were. */
function edited() {
  save();
  byId("curl").hidden = true;
  if (runButton.ariaDisabled !== "true") status.replaceChildren();
  markIfStale();
}

function markIfStale() {
  byId("stale").hidden = !results.hasChildNodes() || signature() === lastRun?.signature;
}

function refresh() {
  const comparing = byId("compare").checked;
  byId("editor-b").hidden = !comparing;
  byId("options").closest("details").open ||= Boolean(byId("options").value);
  runButton.textContent = comparing ? "Compare the models" : "Fit the model";
  currentData().then(({ columns }) => showRoles(columns), () => showRoles([])); // it shows its own faults
  checkFirst();
  if (comparing) second.check();
}

async function checkFirst() {
  if (await writeModel(checked)) save();
  first.check();
}

function changed() {
  edited();
  refresh();
}

async function show({ id, request, columns, tableKey }) {
  clearResults(results);
  byId("stale").hidden = true;
  const job = await finished(id);
  if (job.status === "cancelled") return status.replaceChildren(note("", "Cancelled."));
  if (job.status === "failed") throw new Error(`The run failed. ${job.error.message}`);
  status.replaceChildren(note("", "Finished."));
  const shown = { columns, level: request.level ?? 0.95, remedies: remedies(request, job.result, runWith) };
  if (request.models) results.append(...comparisonCards(job, request.models, shown));
  else results.append(fitCard(job, { ...shown, ...textOf(request) }), rankingCard({ id, request, tableKey }));
  markIfStale();
}

const run = whileBusy(runButton, status, async () => {
  status.replaceChildren(note("", "Checking…"));
  byId("curl").hidden = true;
  lastRun = await withData(async (table) => {
    const [request, before] = [settings(table, nextSeed), signature()];
    const { id } = await post("jobs", { ...request, ...dataFields(table) }).catch((error) => {
      if (Object.hasOwn(options(), error.errors?.[0]?.pointer.split("/")[1])) {
        error.message = `Under "More options": ${error.message}`;
      }
      throw error;
    });
    return { id, request, signature: before, tableKey: tableSignature(), columns: table.columns };
  });
  nextSeed = randomNumber();
  remember("run", lastRun);
  const focused = document.activeElement;
  await show(lastRun);
  // Someone who has moved on to another field is left there.
  if ([focused, document.body].includes(document.activeElement)) results.querySelector("h2")?.focus();
  if (document.activeElement.tagName === "H2") results.scrollIntoView();
});

function runWith(more) {
  try {
    byId("options").value = JSON.stringify({ ...options(), ...more });
    changed();
  } finally {
    runButton.focus();
    run();
  }
}

const resume = whileBusy(runButton, status, () =>
  show(lastRun).catch((error) => {
    remember("run", null);
    if (error.status !== 404) throw error;
  }),
);

const copy = whileBusy(byId("copy"), status, async () => {
  const table = await keepDataset();
  const seed = signature() === lastRun?.signature ? lastRun.request.seed : nextSeed;
  const command = curlCommand({ ...settings(table, seed), ...dataFields(table) });
  Object.assign(byId("curl"), { textContent: command, hidden: false });
  try {
    await navigator.clipboard.writeText(command);
    status.replaceChildren(note("", "Copied."));
  } catch {
    // Browsers lend the clipboard only to HTTPS and localhost.
    getSelection().selectAllChildren(byId("curl"));
    status.replaceChildren(note("", "The command is selected: copy it from here."));
  }
});

function replaced() {
  dataReplaced();
  changed();
}

const examples = await (await fetch("page/examples.json")).json();
menu.append(...examples.map(({ title }, at) => element("option", { value: at }, title)));
if (!(await restore(examples))) menu.value = "0";
menu.onchange = () => {
  if (!menu.value) return;
  putAside();
  fill(examples[menu.value]).then(replaced);
};
byId("undo").onclick = () => {
  menu.value = "";
  bringBack().then(() => {
    if (byId("undo").hidden) menu.focus();
    replaced();
  });
};
watchData(changed, refresh);
watchFormula(edited, checkFirst);
first.field.addEventListener("input", markIfEdited);
for (const id of MISSING) byId(id).addEventListener("change", () => (byId(MISSING.find((other) => other !== id)).checked = false));
for (const id of [...CHOICES, "level"]) byId(id).addEventListener("change", changed);
for (const id of TEXTS) {
  byId(id).addEventListener("input", () => {
    menu.value = "";
    edited();
  });
}
runButton.onclick = run;
byId("copy").onclick = copy;
document.addEventListener("pointerdown", capturePointer);
document.addEventListener("keydown", (event) => {
  if (event.key !== "Enter" || !(event.ctrlKey || event.metaKey)) return;
  if (!results.contains(event.target.form ?? null)) return run(event);
  event.preventDefault();
  event.target.form.requestSubmit();
});
document.querySelector("main").inert = false;
refresh();
if (lastRun) resume();
