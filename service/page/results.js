// A finished job: its verdict, table, plots and files.
import { blobAddress, get } from "./api.js";
import { card, element, hint, note, table, verdict, warnings, whileBusy } from "./dom.js";
import { effectsSection } from "./effects.js";
import { figure } from "./figure.js";
import { predictionForm } from "./prediction.js";
import { comparisonVerdict, estimate, fitVerdict, levelText, percent, range, rounded } from "./words.js";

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

export function clearResults(root) {
  for (const image of root.querySelectorAll("img")) URL.revokeObjectURL(image.src);
  root.replaceChildren();
}

function downloads(job, name) {
  const prefix = name ? `${name.toLowerCase().replaceAll(" ", "-")}-` : "";
  const status = element("div", { role: "status" });
  const buttons = FILES.map(([label, path, download]) => {
    const button = element("button", {}, label);
    button.onclick = whileBusy(button, status, async () => {
      const href = await blobAddress(`jobs/${job.id}/${path}`);
      element("a", { href, download: prefix + download }).click();
      setTimeout(() => URL.revokeObjectURL(href), 60_000);
    });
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

/** A formula names the same columns as its model does. */
export const textOf = ({ model, formula }) => ({ model: model ?? [formula], formula });

/** `shown` has the `model`, the `columns`, the `level`, and perhaps `remedies` and the model's `name`. */
export function fitCard(job, shown) {
  const title = shown.name ? `Fit of ${shown.name}` : "Result";
  if (!Object.keys(job.result.parameters).length) {
    return card(title, note("", "This model has no unknowns, so there is nothing to estimate. Its evidence is exact."));
  }
  const fromChains = job.kind === "mcmc";
  const plots = Object.entries(PLOTS)
    .filter(([name]) => fromChains || name !== "trace")
    .map(([name, [title, reading]]) => figure(job, name, { title, reading, isOptional: name === "check" }));
  return card(
    title,
    verdict(...fitVerdict(job.result)),
    warnings(job.result.warnings),
    shown.remedies,
    effectsSection(job, shown),
    estimates(job.result, fromChains, shown.level),
    element("h3", {}, "Plots"),
    element("div", { className: "plots" }, plots),
    predictionForm(job, shown),
    downloads(job, shown.name),
  );
}

export function comparisonCards({ result }, entries, { remedies, ...shown }) {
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
        const part = await get(`jobs/${job}`);
        for (const each of buttons) each.ariaPressed = String(each === button);
        clearResults(detail);
        detail.append(fitCard(part, { ...shown, name, ...textOf(entries[name]) }));
        detail.querySelector("h2").focus();
      });
      return button;
    });
  const comparison = card(
    "Comparison",
    verdict(...comparisonVerdict(result)),
    warnings(result.warnings),
    remedies,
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
