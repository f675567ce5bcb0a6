// Starts the views, each of which draws itself from the state in store.js.
import { byId } from "./dom.js";
import "./table-view.js";
import "./model-view.js";
import { run } from "./run.js";
import "./results.js";
import "./fits.js";
import { capturePointer } from "./presses.js";

document.addEventListener("pointerdown", capturePointer);
document.addEventListener("keydown", (event) => {
  if (event.key !== "Enter" || !(event.ctrlKey || event.metaKey)) return;
  event.preventDefault();
  if (byId("output").contains(event.target.form ?? null)) event.target.form.requestSubmit();
  else run();
});
document.querySelector("main").inert = false;
