// A finished job: its verdict, table, plots and files.
import { get, save } from "./api.js";
import { byId, card, element, hint, note, table, verdict, warnings, whileBusy } from "./dom.js";
import { effectsSection, ratiosSection } from "./effects.js";
import { figure } from "./figure.js";
import { withOutline } from "./fit.js";
import { predictionForm } from "./prediction.js";
import { remedies } from "./remedies.js";
import { signature } from "./run.js";
import { publishingSection, scoringSection } from "./serving.js";
import { state, update, watch } from "./store.js";
import { comparisonVerdict, counted, estimate, fitVerdict, levelText, percent, range, rounded } from "./words.js";

const MOST_ROWS = 1000;
const PLOTS = {
  predictive: ["Data and predictions", "If the model suits the data, most points lie in its range, with no pattern left."],
  check: ["Check of the model", "Real data beside data that the model simulates."],
  trace: ["The chains", "Each colour is a separate search. They should overlap like noise, without drifting."],
  corner: ["The unknowns, in pairs", "Contours hold 68% and 95%. A slant means that two unknowns trade off."],
};
const FILES = [
  ["Report (HTML)", "report", "report.html"],
  ["Draws (CSV)", "draws?format=csv&bom=true", "draws.csv"],
  ["Draws (NetCDF)", "draws?format=netcdf", "draws.nc"],
];

function clearResults(root) {
  for (const image of root.querySelectorAll("img")) URL.revokeObjectURL(image.src);
  root.replaceChildren();
}

function downloads(job, name) {
  const prefix = name ? `${name.toLowerCase().replaceAll(" ", "-")}-` : "";
  const status = element("div", { role: "status" });
  const buttons = FILES.map(([label, path, download]) => {
    const button = element("button", {}, label);
    button.onclick = whileBusy(button, status, () => save(`jobs/${job.id}/${path}`, prefix + download));
    return button;
  });
  return [
    element("h3", {}, "Download"),
    element("div", { className: "row" }, buttons),
    status,
    hint("To open the NetCDF file in Python: ", element("code", {}, `import arviz; arviz.from_netcdf("${prefix}draws.nc")`)),
    hint("In the API this is the job ", element("code", {}, job.id), "."),
  ];
}

function estimates({ parameters, warnings }, fromChains, level) {
  const all = Object.entries(parameters);
  const hasPeaks = warnings.some(({ code }) => code === "multimodal");
  const rows = all.slice(0, MOST_ROWS).map(([name, each]) => {
    const checks = fromChains ? [each.r_hat?.toFixed(3) ?? "–", each.ess_bulk?.toFixed(0) ?? "–"] : [];
    const densest = hasPeaks ? [each.hdi.map((interval) => range(each, interval)).join("; ")] : [];
    return [name, estimate(each, "median"), range(each), ...densest, estimate(each, "mean"), estimate(each, "sd"), ...checks];
  });
  const headings = ["Name", "Median", `${levelText(level)} interval`, ...(hasPeaks ? ["Densest region (hdi)"] : [])];
  headings.push("Mean", "SD", ...(fromChains ? ["R-hat", "Effective draws"] : []));
  return [
    element("h3", {}, "Estimates"),
    hint(
      `Given the model and the data, each lies in its interval with a probability of ${levelText(level)}.`,
      fromChains && " R-hat up to 1.01 means that the chains agree.",
      all.length > MOST_ROWS && ` These are the first ${MOST_ROWS} of ${all.length}; the draws hold them all.`,
    ),
    table("Estimates", headings, rows),
  ];
}

/** Says which model this is, since the draft may be another by now. */
function source({ job, outline: { formula, family, model } }) {
  const dropped = job.result.dropped_rows > 0 && `${counted(job.result.dropped_rows, "row")} with missing values left out`;
  const facts = [job.metadata.name, formula.join("; "), family, job.metadata.event, job.metadata.table, dropped].filter((each) => each && typeof each === "string");
  return [hint(facts.join(" · ")), element("details", {}, element("summary", {}, "The model that was fitted"), element("pre", { className: "code", tabIndex: 0 }, model))];
}

/** `name` is that of a model in a comparison. */
function fitCard(fit, name) {
  const [{ job, outline }, title] = [fit, name ? `Fit of ${name}` : "Result"];
  if (!job.result.parameters) return card(title, note("", "The page cannot show a job of this kind."));
  if (!Object.keys(job.result.parameters).length) {
    return card(title, note("", "This model has no unknowns, so there is nothing to estimate. Its evidence is exact."));
  }
  const head = [verdict(...fitVerdict(job.result)), ...warnings(job.result.warnings), remedies(job)];
  if (!outline) return card(title, head);
  const fromChains = job.kind === "mcmc";
  const plots = Object.entries(PLOTS)
    .filter(([plot]) => fromChains || plot !== "trace")
    .map(([plot, [title, reading]]) => figure(job, plot, { title, reading, isOptional: plot === "check" }));
  return card(
    title,
    source(fit),
    head,
    effectsSection(fit),
    ratiosSection(fit),
    estimates(job.result, fromChains, outline.level),
    element("h3", {}, "Plots"),
    element("div", { className: "plots" }, plots),
    predictionForm(fit),
    scoringSection(fit),
    publishingSection(fit),
    downloads(job, name),
  );
}

function comparisonCards(whole) {
  const { result } = whole;
  const models = Object.entries(result.models);
  const rows = models.map(([name, { probability, log_evidence, error }]) => [
    name,
    percent(probability),
    `${rounded(log_evidence, error || 0.1)} ± ${rounded(error, error || 0.1)}`,
  ]);
  const detail = element("div");
  const status = element("div", { role: "status" });
  const buttons = models
    .filter(([, { job }]) => job)
    .map(([name, { job }]) => {
      const button = element("button", { ariaPressed: "false" }, `Show the fit of ${name}`);
      button.onclick = whileBusy(button, status, async () => {
        const part = await withOutline(await get(`jobs/${job}`));
        for (const each of buttons) each.ariaPressed = String(each === button);
        clearResults(detail);
        detail.append(fitCard(part, name));
        detail.querySelector("h2").focus();
      });
      return button;
    });
  const comparison = card(
    "Comparison",
    verdict(...comparisonVerdict(result)),
    warnings(result.warnings),
    remedies(whole),
    table("Models", ["Model", "Probability", "Log evidence"], rows),
    hint(
      "The probabilities take the two models as equally likely at the start. A wider prior counts against its model, ",
      "and the better of two models may still fit badly: look at its plots.",
    ),
    element("div", { className: "row" }, buttons),
    status,
  );
  return [comparison, detail];
}

const results = byId("result");
watch(
  ({ fit }) => [fit.value],
  (fit) => {
    clearResults(results);
    if (!fit?.job.result) return;
    results.append(...(fit.job.kind === "comparison" ? comparisonCards(fit.job) : [fitCard(fit)]));
    // Someone who has moved on to another field is left there.
    if (state.focusFrom && [state.focusFrom, document.body].includes(document.activeElement)) {
      results.querySelector("h2").focus();
      results.scrollIntoView();
    }
    update({ focusFrom: null });
  },
);
watch(
  ({ fit, draft }) => [fit.value, draft],
  (fit, draft) => (byId("stale").hidden = !fit?.job.result || fit.job.metadata.signature === signature(draft)),
);
