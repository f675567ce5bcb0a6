// The card "Run": from the draft to a job, and that job's progress.
import { post } from "./api.js";
import { curlCommand } from "./curl.js";
import { byId, failure, note, replaceIfChanged } from "./dom.js";
import { tableSignature } from "./draft.js";
import { cancel, openFit } from "./fit.js";
import { fingerprint, randomNumber } from "./memory.js";
import { modelA, modelB, rowsOf, usesFormula } from "./models.js";
import { state, update, watch } from "./store.js";
import { lastingCopy, withTable } from "./table.js";

const PHASES = {
  queued: "Waiting for a worker…",
  compile: "Preparing the model…",
  warmup: "Finding where the answer lies…",
  sampling: "Drawing samples…",
  summary: "Summarising…",
  store: "Saving…",
  done: "Saving…",
};
const [button, cancelButton, bar, status] = ["run", "cancel", "progress", "run-status"].map(byId);
let nextSeed = randomNumber();

/** Stands for all in the draft that a result depends on. */
export function signature(draft) {
  const model = usesFormula(draft) ? draft.formula : draft["model-a"];
  const options = ["family", "levels", "firstLabels", "missing", "level", "seconds", "draws", "options"].map((name) => draft[name]);
  return fingerprint(JSON.stringify([model, draft.compare && draft["model-b"], options, tableSignature(draft)]));
}

function moreOptions({ options }) {
  try {
    const given = JSON.parse(options.trim() || "{}");
    if (given?.constructor === Object) return given;
  } catch (error) {
    console.warn(error);
  }
  throw new Error("“Further options” must be a JSON object.");
}

/** What the list of fits says of a table. */
export const aboutTable = (table, draft) => ({ table: table.summary?.slice(-200), rows: fingerprint(tableSignature(draft)) });

const nameOf = ({ formula, model }) => formula ?? model.findLast((line) => line.includes("~"))?.trim() ?? "A model";

/** Gives a request without its rows, and the words for the list of fits. */
async function requestOf(draft) {
  const models = await Promise.all((draft.compare ? [modelA, modelB] : [modelA]).map((model) => model.ready()));
  if (!models.every(Boolean)) throw new Error(models[0] ? "Write Model B." : "Choose a column as the outcome, or write a model.");
  const [a, b] = models.map(({ problem }) => problem);
  const request = {
    ...(b ? { kind: "comparison", models: { "Model A": a, "Model B": b } } : a),
    level: Number(draft.level),
    ...(draft.seconds && { max_seconds: Number(draft.seconds) }),
    ...(draft.draws && !b && { draws: Number(draft.draws) }),
    ...moreOptions(draft),
  };
  const { family, observed, event } = models[0].found;
  const model = models.map(({ problem }) => nameOf(problem).slice(0, 300)).join(" against ");
  return [request, { model, family, outcome: observed[0]?.slice(0, 200), event: event === undefined ? null : `the event is ${event}`.slice(0, 200) }];
}

/** `work` may give the words to show when it is done. */
async function whileSending(work) {
  if (state.sending?.isBusy) return;
  update({ sending: { isBusy: true } });
  update({ sending: await work(state.draft).catch((error) => ({ error })) });
}

/** A `remedy` has options for this run alone. */
export const run = (remedy = {}) =>
  whileSending(async (draft) => {
    const [request, words] = await requestOf(draft);
    const limits = { remedy, seconds: remedy.max_seconds ?? request.max_seconds };
    const { id } = await withTable((table) => {
      const metadata = { ...request.metadata, ...words, ...aboutTable(table, draft), ...limits, signature: signature(draft) };
      return post("jobs", { seed: nextSeed, ...request, ...remedy, ...rowsOf(table, draft), metadata });
    }).catch((error) => {
      const isOfOptions = Object.hasOwn(moreOptions(draft), error.errors?.[0]?.pointer.split("/")[1]);
      throw Object.assign(error, isOfOptions && { message: `Under “Further options”: ${error.message}` });
    });
    nextSeed = randomNumber();
    openFit(id);
  });

const copy = () =>
  whileSending(async (draft) => {
    const [[request], { job }] = [await requestOf(draft), state.fit.value ?? {}];
    const again = job?.result && job.metadata.signature === signature(draft) && { seed: job.result.seed, ...job.metadata.remedy };
    const fields = await withTable((table) => lastingCopy(table, draft));
    const command = curlCommand({ seed: nextSeed, ...request, ...again, ...rowsOf({ fields }, draft) });
    // Browsers lend the clipboard only to HTTPS and localhost.
    const isCopied = await navigator.clipboard?.writeText(command).then(() => true, () => false);
    return { command, isCopied };
  });

function statusOf({ sending, fit, fitId, progress, cancelledId }) {
  if (sending?.error) return failure(sending.error);
  if (sending) return note("", sending.isBusy ? "Checking…" : sending.isCopied ? "Copied." : "The command is selected: copy it from here.");
  if (fit.error) return failure(fit.error.status === 404 ? new Error("That fit is no longer kept.") : fit.error);
  if (fit.isLoading && fitId) {
    const isCancelling = cancelledId === fitId;
    if (progress?.outage) return note("", `${progress.outage.message}${isCancelling ? " The job is cancelled once the service is back." : ""}`);
    return note("", isCancelling ? "Cancelling…" : (PHASES[progress?.phase] ?? "Opening…"));
  }
  const job = fit.value?.job;
  if (job?.status === "failed") return failure(new Error(`The run failed. ${job.error.message}`));
  return job && note("", job.status === "cancelled" ? "Cancelled." : "Finished.");
}

watch(({ draft, fitId }) => [draft, fitId], () => !state.sending?.isBusy && update({ sending: null }));
watch(
  ({ sending, fit, progress, cancelledId, draft }) => [sending, fit, progress, cancelledId, draft.compare],
  (sending, fit, progress, _, isComparing) => {
    const isRunning = Boolean(fit.isLoading && state.fitId);
    replaceIfChanged(status, ...[statusOf(state)].filter(Boolean));
    button.textContent = isComparing ? "Compare the models" : "Fit the model";
    button.ariaDisabled = String(Boolean(sending?.isBusy));
    if (!isRunning && document.activeElement === cancelButton) button.focus();
    bar.hidden = cancelButton.hidden = !isRunning;
    // Nobody knows how long a warm-up will take.
    if (["sampling", "summary", "store"].includes(progress?.phase)) bar.value = progress.fraction;
    else bar.removeAttribute("value");
  },
);
watch(({ sending }) => [sending?.command], (command) => {
  Object.assign(byId("curl"), { textContent: command ?? "", hidden: !command });
  if (command && !state.sending.isCopied) getSelection().selectAllChildren(byId("curl"));
});

button.onclick = () => run();
byId("copy").onclick = copy;
cancelButton.onclick = () => cancel(state.fitId);
