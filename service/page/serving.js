// Putting a fit to use: a prediction for each row of a table, and a name that other services can call.
import { get, post, save, send } from "./api.js";
import { element, hint, note, prose, warnings, whileBusy } from "./dom.js";
import { ended } from "./fit.js";
import { inPageWords } from "./messages.js";
import { discard, upload } from "./table.js";
import { counted } from "./words.js";

const MOST_COPIED = 1000;

async function scored({ job, outline }, file, say) {
  const dataset = await upload(file).catch((error) => {
    throw new Error(`${error.message.split(/(?<=\.) /)[0]} Save it as one plain table under a row of headings.`);
  });
  try {
    const names = dataset.columns.map(({ name }) => name);
    const absent = Object.keys(outline.columns).filter((name) => !names.includes(name));
    if (absent.length && !outline.is_series) throw new Error(`${file.name} has no column \`${absent.join("`, `")}\`. Add it.`);
    const request = { kind: "prediction", job: job.id, dataset: dataset.id, level: outline.level, copy: names.slice(0, MOST_COPIED) };
    const { id } = await post("jobs", { ...request, keep_seconds: 86_400 });
    const done = await ended(id, undefined, ({ fraction }) => say(`Predicting… ${Math.round(100 * (fraction ?? 0))}%`));
    if (!done.result) throw new Error(done.error?.message ?? "The prediction was cancelled.");
    return [done, [...dataset.warnings, ...done.result.warnings]];
  } catch (error) {
    throw new Error(inPageWords(error.message, dataset));
  } finally {
    discard(dataset.id);
  }
}

function meaning({ outcomes: [name], events }) {
  const hasEvent = Object.hasOwn(events, name);
  const centre = hasEvent ? `the probability that ${name} is ${events[name]}` : `the expected ${name}`;
  const range = hasEvent ? "" : ` \`${name}_lower\` to \`${name}_upper\` is the range of one new value.`;
  return prose(`\`${name}_expected\` is ${centre}, and the two columns after it are its interval.${range}`);
}

export function scoringSection(fit) {
  const names = Object.keys(fit.outline.columns);
  if (!names.length) return [];
  const [picker, status] = [element("input", { type: "file", ariaLabel: "Table to score" }), element("div", { role: "status" })];
  picker.onchange = whileBusy(picker, status, async () => {
    const [file] = picker.files;
    if (!file) return;
    const [done, doubts] = await scored(fit, file, (text) => status.replaceChildren(note("", text))).finally(() => (picker.value = ""));
    const [button, fault] = [element("button", {}, "Download the scored table"), element("div")];
    const name = `${file.name.replace(/\.\w+$/, "")}-scored.csv`;
    button.onclick = whileBusy(button, fault, () => save(`jobs/${done.id}/table?format=csv&bom=true`, name));
    const said = note("good", `${file.name}: ${counted(done.result.rows, "row")} scored. `, meaning(fit.outline));
    status.replaceChildren(said, ...warnings(doubts), button, fault);
  });
  return [element("h3", {}, "Score a table"), hint(prose(`Upload a table with \`${names.join("`, `")}\`, and get it back with a prediction in each row.`)), picker, status];
}

export function publishingSection({ job }) {
  if (!job.result.converged) return [];
  const field = element("input", { required: true, maxLength: 100, pattern: "[\\w.\\-]+", title: "Letters, digits, -, _ and ." });
  const [button, status] = [element("button", {}, "Publish"), element("div", { role: "status" })];
  let confirmed = null;
  const onsubmit = whileBusy(button, status, async () => {
    const name = field.value;
    const path = `models/${encodeURIComponent(name)}`;
    const earlier = await get(path).catch((error) => (error.status === 404 ? null : Promise.reject(error)));
    if (earlier && earlier.job !== job.id && confirmed !== name) {
      confirmed = name;
      return status.append(note("warn", prose(`\`${name}\` is in use. Press “Publish” again, and its callers get this fit in its place.`)));
    }
    confirmed = null;
    const { version } = await (await send(path, { method: "PUT", body: JSON.stringify({ job: job.id }) })).json();
    status.append(note("good", prose(`Published as version ${version} of \`${name}\`, at \`${new URL(`v1/${path}`, document.baseURI).pathname}\`.`)));
  });
  return [
    element("h3", {}, "Publish"),
    hint("Under a name, other programs can ask this fit for predictions, even after it is deleted here. A name has letters, digits, -, _ and ., but no space."),
    element("form", { className: "fields", ariaLabel: "Publishing", onsubmit }, element("label", {}, "Name to publish under", field), button),
    status,
  ];
}
