// The fit on show, which the address names. It is followed to its end.
import { get, post } from "./api.js";
import { thisTab } from "./memory.js";
import { resource, sleep, update } from "./store.js";

const idInAddress = () => location.hash.match(/^#fit=([\w-]+)$/)?.[1] ?? null;
export const addressOf = (id) => `#fit=${id}`;

/** With `takesFocus`, the result gets the focus once it is there. */
export function openFit(id, takesFocus = true) {
  if (id !== idInAddress()) history.pushState(null, "", id ? addressOf(id) : location.pathname);
  update({ fitId: id, focusFrom: takesFocus && document.activeElement });
}

/** The wish is kept, and sent with each look at the job until the service has heard it. */
export function cancel(id) {
  thisTab.set("cancel", id);
  update({ cancelledId: id });
}

/** Gives a finished job with its `outline`, if it has draws and a model. */
export async function withOutline(job) {
  const hasDraws = Object.keys(job.result?.parameters ?? {}).length > 0 && job.kind !== "fit";
  const ifRefused = (error) => (error.isOutage ? Promise.reject(error) : null);
  return { job, outline: hasDraws ? await get(`jobs/${job.id}/outline`).catch(ifRefused) : null };
}

/** Promises the job once it has ended. A job outlives a restart of the service. */
export async function ended(id, isWanted = () => true, report = () => {}) {
  while (isWanted()) {
    try {
      const job = await (thisTab.get("cancel") === id ? post(`jobs/${id}/cancel`) : get(`jobs/${id}?wait=0.5`));
      if (job.status !== "queued" && job.status !== "running") return job;
      if (isWanted()) report(job.progress);
    } catch (error) {
      if (!error.isOutage) throw error;
      if (isWanted()) report({ outage: error });
      await sleep(2000);
    }
  }
}

async function load(isWanted, id) {
  update({ progress: null });
  const job = id && (await ended(id, isWanted, (progress) => update({ progress })));
  return job && withOutline(job);
}

update({ fitId: idInAddress(), cancelledId: thisTab.get("cancel") });
addEventListener("hashchange", () => update({ fitId: idInAddress(), focusFrom: document.activeElement }));
resource("fit", ({ fitId }) => [fitId], load);
