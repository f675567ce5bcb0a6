// A job's plot, as SVG, whose text the browser draws with its own fonts.
import { blobAddress } from "./api.js";
import { element, hint, prose, scrollable } from "./dom.js";
import { withControls } from "./messages.js";

/** It is drawn at the width of its place, so that text keeps its size. An optional one goes if the job has none. */
export function figure(job, name, { title, reading, query = {}, isOptional = false }) {
  const place = element("div", {}, hint("Drawing…"));
  const whole = element("figure", { hidden: isOptional }, element("figcaption", {}, element("strong", {}, `${title}. `), reading), place);
  const draw = async () => {
    place.replaceChildren(hint("Drawing…"));
    try {
      const room = isOptional ? whole.previousElementSibling.clientWidth : place.clientWidth;
      const options = new URLSearchParams({ ...query, width: Math.min(Math.max(room, 300), 1000) });
      const src = await blobAddress(`jobs/${job.id}/plots/${name}.svg?${options}`);
      place.replaceChildren(scrollable(title, element("img", { src, alt: title })));
      whole.hidden = false;
    } catch (error) {
      const retry = error.status !== 422 && element("button", { onclick: draw }, "Draw it again");
      place.replaceChildren(element("div", {}, hint(prose(withControls(error.message))), retry));
    }
  };
  setTimeout(draw); // once it has a width
  return whole;
}
