// Follows a job to its end.
import { get, post } from "./api.js";
import { byId, note, replaceIfChanged } from "./dom.js";
import { recall, remember } from "./memory.js";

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

const say = (text) => replaceIfChanged(status, note("", text));

export async function finished(id) {
  // The wish is kept, and sent with each look at the job until the service has heard it.
  const isCancelling = () => recall("cancel") === id;
  cancel.onclick = () => {
    remember("cancel", id);
    say("Cancelling…");
  };
  bar.removeAttribute("value");
  bar.hidden = cancel.hidden = false;
  try {
    for (;;) {
      try {
        const job = await (isCancelling() ? post(`jobs/${id}/cancel`) : get(`jobs/${id}?wait=0.5`));
        if (job.status !== "queued" && job.status !== "running") return job;
        if (!isCancelling()) say(PHASES[job.progress.phase]);
        // Nobody knows how long a warm-up will take.
        if (["queued", "compile", "warmup"].includes(job.progress.phase)) bar.removeAttribute("value");
        else bar.value = job.progress.fraction;
      } catch (error) {
        if (error.status < 500 && error.status !== 429) throw error;
        // A job outlives a restart of the service.
        say(`${error.message} ${isCancelling() ? "The job is cancelled once the service is back." : "Trying again…"}`);
        await new Promise((resume) => setTimeout(resume, 2000));
      }
    }
  } finally {
    if (document.activeElement === cancel) byId("run").focus();
    bar.hidden = cancel.hidden = true;
  }
}
