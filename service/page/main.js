// Joins the table, the editors and the results.
import { post } from "./api.js";
import { curlCommand } from "./curl.js";
import { currentData, dataReplaced, keepDataset, watchData } from "./data.js";
import { byId, element, note, whileBusy } from "./dom.js";
import { Editor } from "./editor.js";
import { recall, remember } from "./memory.js";
import { finished } from "./progress.js";
import { clearResults, comparisonCards, fitCard } from "./results.js";

const TEXTS = ["data", "model-a", "model-b"];
const CHOICES = ["compare", "drop"];
const [runButton, status, results] = ["run", "run-status", "result"].map(byId);

async function dataFields() {
  return { ...(await currentData()).fields, ...(byId("drop").checked && { missing: "drop" }) };
}

const problemOf = async (model) => ({ model, ...(await dataFields()) });
const [first, second] = ["editor-a", "editor-b"].map((id) => new Editor(byId(id), problemOf));

// The job on show: {id, request, columns}.
let lastRun = recall("run");

function draft() {
  return Object.fromEntries([
    ...TEXTS.map((id) => [id, byId(id).value]),
    ...CHOICES.map((id) => [id, byId(id).checked]),
    ["reading", Object.fromEntries(new FormData(byId("reading")))],
  ]);
}

function fill(values) {
  for (const id of TEXTS) byId(id).value = [values[id] ?? ""].flat().join("\n");
  for (const id of CHOICES) byId(id).checked = Boolean(values[id]);
  for (const field of byId("reading").elements) field.value = values.reading?.[field.name] ?? "";
}

async function jobRequest() {
  if (!byId("compare").checked) return { model: first.lines, ...(await dataFields()) };
  const models = { "Model A": { model: first.lines }, "Model B": { model: second.lines } };
  return { kind: "comparison", models, ...(await dataFields()) };
}

async function markIfStale() {
  const request = await jobRequest().catch(() => null);
  byId("stale").hidden = !results.hasChildNodes() || JSON.stringify(request) === JSON.stringify(lastRun?.request);
}

function refresh() {
  const comparing = byId("compare").checked;
  byId("editor-b").hidden = !comparing;
  runButton.textContent = comparing ? "Compare the models" : "Fit the model";
  remember("draft", draft());
  first.check();
  if (comparing) second.check();
  markIfStale();
}

async function show({ id, request, columns }) {
  clearResults(results);
  byId("stale").hidden = true;
  const job = await finished(id);
  if (job.status === "cancelled") return status.replaceChildren(note("", "Cancelled."));
  if (job.status === "failed") throw new Error(`The run failed. ${job.error.message}`);
  status.replaceChildren(note("", "Finished."));
  if (request.models) results.append(...comparisonCards(job, request.models, columns));
  else results.append(fitCard("Result", job, request.model, columns));
  markIfStale();
}

const run = whileBusy(runButton, status, async () => {
  status.replaceChildren(note("", "Checking…"));
  const [request, { columns }] = await Promise.all([jobRequest(), currentData()]);
  keepDataset();
  lastRun = { id: (await post("jobs", request)).id, request, columns };
  remember("run", lastRun);
  const focused = document.activeElement;
  await show(lastRun);
  // Someone who has moved on to another field is left there.
  if (document.activeElement === focused) results.querySelector("h2")?.focus();
  if (document.activeElement.tagName === "H2") results.scrollIntoView();
});

const resume = whileBusy(runButton, status, () =>
  show(lastRun).catch((error) => {
    remember("run", null);
    if (error.status !== 404) throw error;
  }),
);

const copy = whileBusy(byId("copy"), status, async () => {
  const command = curlCommand(await jobRequest());
  keepDataset();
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

function offerExamples(examples) {
  const [menu, undo] = ["example", "undo"].map(byId);
  const isExample = () => examples.some((each) => TEXTS.every((id) => byId(id).value === each[id].join("\n")));
  const replaceAll = (values) => {
    fill(values);
    dataReplaced();
    undo.hidden = !recall("own");
    byId("curl").hidden = true;
    refresh();
  };
  menu.append(...examples.map(({ title }, at) => element("option", { value: at }, title)));
  menu.onchange = () => {
    if (!menu.value) return;
    if (!isExample()) remember("own", draft());
    replaceAll(examples[menu.value]);
  };
  undo.hidden = !recall("own");
  undo.onclick = () => {
    const own = recall("own");
    remember("own", null);
    menu.value = "";
    menu.focus();
    replaceAll(own);
  };
}

const examples = await (await fetch("page/examples.json")).json();
offerExamples(examples);
if (!recall("draft")) byId("example").value = "0";
fill(recall("draft") ?? examples[0]);
watchData(refresh);
for (const id of CHOICES) byId(id).addEventListener("change", refresh);
for (const id of TEXTS) {
  byId(id).addEventListener("input", () => {
    remember("draft", draft());
    byId("example").value = "";
    byId("curl").hidden = true;
    if (id !== "data") markIfStale();
  });
}
runButton.onclick = run;
byId("copy").onclick = copy;
document.addEventListener("keydown", (event) => {
  if (event.key === "Enter" && (event.ctrlKey || event.metaKey)) run(event);
});
refresh();
if (lastRun) resume();
