// The card "Your fits": each can be opened, renamed, compared, refitted or deleted.
import { get, post, send } from "./api.js";
import { byId, element, failure, hint, replaceIfChanged, whileBusy } from "./dom.js";
import { addressOf, openFit } from "./fit.js";
import { ranking } from "./ranking.js";
import { aboutTable } from "./run.js";
import { resource, state, update, watch } from "./store.js";
import { withTable } from "./table.js";

const [PAGE, MOST] = [10, 1000];
const [list, status, output] = ["fit-list", "fits-status", "ranking"].map(byId);

update({ fitCount: PAGE, ticks: {} });
const fits = resource(
  "fits",
  ({ fitCount, fit }) => [fitCount, fit],
  (_, count) => get(`jobs?parts=false&kind=mcmc&kind=evidence&kind=comparison&limit=${count}`),
);
addEventListener("focus", fits.reload); // another tab may have changed them

const titleOf = ({ id, metadata: { name, model } }) => String(name || model || `Job ${id.slice(0, 8)}`);
const isRankable = ({ kind, status }) => status === "succeeded" && kind !== "comparison";

/** Unless the user has said otherwise, those of the same table and outcome as the fit on show are ticked. */
function isTicked(job) {
  const { rows, outcome } = state.fit.value?.job.metadata ?? {};
  return isRankable(job) && (state.ticks[job.id] ?? (Boolean(rows) && job.metadata.rows === rows && job.metadata.outcome === outcome));
}

function facts({ metadata: { name, model, family, event, table }, status, converged, created_at: time }) {
  const verdict = status !== "succeeded" ? status : converged ? "converged" : "did not converge";
  const when = new Date(time).toLocaleString([], { dateStyle: "medium", timeStyle: "medium" });
  return [name && model, family, event, table, verdict, when].filter((each) => each && typeof each === "string").join(" · ");
}

function action(label, job, work) {
  const button = element("button", { ariaLabel: `${label}: ${titleOf(job)}` }, label);
  button.onclick = whileBusy(button, status, work);
  return button;
}

/** Shows a small form in the place of a fit's buttons, or takes it away. */
const ask = (job, what) => async () => update({ asked: what && { id: job.id, what } });

async function refit(job) {
  const { id } = await withTable((table) => {
    const { signature, name, ...kept } = job.metadata;
    const metadata = { ...kept, ...(name && { name: `${name}, refitted` }), ...aboutTable(table, state.draft) };
    return post(`jobs/${job.id}/refit`, { ...table.fields, metadata });
  });
  openFit(id);
}

function renaming(job) {
  const field = element("input", { ariaLabel: "New name", value: job.metadata.name ?? "", maxLength: 100 });
  const save = element("button", {}, "Save the name");
  const onsubmit = whileBusy(save, status, async () => {
    const metadata = { ...job.metadata, name: field.value.trim() };
    await send(`jobs/${job.id}`, { method: "PATCH", body: JSON.stringify({ metadata }) });
    fits.reload();
    await fits.ready().then(ask(job, null));
  });
  return element("form", { className: "row", onsubmit }, field, save, element("button", { type: "button", onclick: ask(job, null) }, "Keep the old one"));
}

function deleting(job) {
  const remove = action("Delete it for good", job, async () => {
    await send(`jobs/${job.id}`, { method: "DELETE" });
    if (state.fitId === job.id) openFit(null, false);
    byId("fits-title").focus();
    fits.reload();
  });
  return element("div", { className: "row" }, element("button", { onclick: ask(job, null) }, "Keep it"), remove);
}

function entry(job) {
  const what = state.asked?.id === job.id && state.asked.what;
  const box = element("input", { type: "checkbox", ariaLabel: `Rank: ${titleOf(job)}`, disabled: !isRankable(job) });
  box.onchange = () => update({ ticks: { ...state.ticks, [job.id]: box.checked } });
  const buttons = [
    action("Rename", job, ask(job, renaming)),
    job.kind !== "comparison" && action("Refit on this table", job, () => refit(job)),
    action("Delete", job, ask(job, deleting)),
  ];
  const link = element("a", { href: addressOf(job.id) }, titleOf(job));
  return element("li", { id: `fit-${job.id}` }, box, element("div", {}, link, hint(facts(job)), what ? what(job) : element("div", { className: "row" }, buttons)));
}

const listed = ({ fits: { value, last } }) => (value ?? last)?.jobs ?? [];

watch(
  (now) => [JSON.stringify(listed(now).map(({ id, status, metadata }) => [id, status, metadata])), now.asked],
  () => {
    const focused = list.contains(document.activeElement) && document.activeElement.closest("li").id;
    list.replaceChildren(...listed(state).map(entry));
    if (focused) byId(focused)?.querySelector(state.asked ? ".row > *" : "a")?.focus();
    update({ drawnFits: [...list.children] });
  },
);
watch(
  ({ drawnFits, fit, fitId, ticks }) => [drawnFits, fit, fitId, ticks],
  (items) =>
    listed(state).forEach((job, at) => {
      items[at].firstChild.checked = isTicked(job);
      items[at].ariaCurrent = String(job.id === state.fitId);
    }),
);
watch(
  (now) => [now.fits],
  ({ value, error, isLoading }) => {
    if (isLoading) return;
    byId("fits").hidden = !error && !value.jobs.length;
    byId("older").hidden = !value?.next_cursor || state.fitCount >= MOST;
    replaceIfChanged(byId("fits-fault"), ...(error ? [failure(error)] : []));
  },
);

byId("older").onclick = () => update({ fitCount: Math.min(3 * state.fitCount, MOST) });
byId("rank").onclick = whileBusy(byId("rank"), output, async () => {
  const picked = (await fits.ready()).jobs.filter(isTicked).reverse();
  if (picked.length < 2) throw new Error("Tick at least two fits of the same outcome and rows.");
  const names = picked.map((job, at) => `${at + 1}. ${titleOf(job).slice(0, 90)}`);
  const ids = Object.fromEntries(picked.map(({ id }, at) => [names[at], id]));
  output.replaceChildren(ranking(await post("loo-comparison", { jobs: ids }), Object.fromEntries(picked.map((job, at) => [names[at], job]))));
});
