// Follows a job to its end.
import { get, post } from "./api.js";
import { byId, failure, note } from "./dom.js";

const PHASES = {
  queued: "Waiting for a worker…",
  compile: "Preparing the model…",
  warmup: "Finding where the answer lies…",
  sampling: "Drawing samples…",
  summary: "Summarising…",
  store: "Saving…",
  done: "Saving…",
};

const [status, bar, cancel] = ["run-status", "progress", "cancel"].map(byId);

/** A screen reader repeats whatever is put here, so only a change is. */
function say(text) {
  if (status.textContent !== text) status.replaceChildren(note("", text));
}

export async function finished(id) {
  cancel.onclick = () => post(`jobs/${id}/cancel`).catch((error) => status.replaceChildren(failure(error)));
  bar.removeAttribute("value");
  bar.hidden = cancel.hidden = false;
  try {
    for (;;) {
      try {
        const job = await get(`jobs/${id}?wait=0.5`);
        if (job.status !== "queued" && job.status !== "running") return job;
        say(PHASES[job.progress.phase]);
        if (job.progress.fraction) bar.value = job.progress.fraction;
      } catch (error) {
        if (error.status < 500 && error.status !== 429) throw error;
        // A job outlives a restart of the service.
        say(`${error.message} Trying again…`);
        await new Promise((resume) => setTimeout(resume, 2000));
      }
    }
  } finally {
    if (document.activeElement === cancel) byId("run").focus();
    bar.hidden = cancel.hidden = true;
  }
}
