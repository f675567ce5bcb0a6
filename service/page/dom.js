// Everything shown is built here. A string always becomes a text node, never markup.
import { withControls } from "./messages.js";

export const byId = (id) => document.getElementById(id);

export function element(tag, properties = {}, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children.flat().filter(Boolean));
  return made;
}

/** Replacing what is the same would lose a click or the focus on it, and a screen reader would repeat it. */
export function replaceIfChanged(place, ...children) {
  const old = place.childNodes;
  const isSame = old.length === children.length && children.every((child, at) => child.isEqualNode(old[at]));
  if (!isSame) place.replaceChildren(...children);
}

/** The service's messages put names in backticks. */
export function prose(message) {
  return message.split(/`([^`]+)`/).map((part, at) => (at % 2 ? element("code", {}, part) : part));
}

export const note = (tone, ...children) => element("div", { className: `note ${tone}` }, ...children);
export const hint = (...children) => element("p", { className: "hint" }, ...children);
export const failure = (error) => note("bad", prose(withControls(error.message)));
export const warnings = (list) => list.map(({ message }) => note("warn", prose(withControls(message))));

export const verdict = (tone, headline, explanation) =>
  note(`verdict ${tone}`, element("strong", {}, headline), " ", explanation);

export function table(label, headings, rows) {
  const head = element("tr", {}, headings.map((heading) => element("th", { scope: "col" }, heading)));
  const body = rows.map(([name, ...cells]) =>
    element("tr", {}, element("th", { scope: "row" }, name), cells.map((cell) => element("td", {}, cell))),
  );
  const whole = element("table", {}, element("thead", {}, head), element("tbody", {}, body));
  return scrollable(label, whole, `all ${rows.length.toLocaleString("en")} rows`);
}

/** Says what is hidden, since a phone shows no scroll bar. */
export function scrollable(label, content, below = "the rest") {
  const region = element("div", { className: "scroll", tabIndex: 0, role: "region", ariaLabel: label }, content);
  const sign = hint();
  const observer = new ResizeObserver(() => {
    const ways = [
      region.scrollHeight > region.clientHeight + 1 && `down for ${below}`,
      region.scrollWidth > region.clientWidth + 1 && "sideways for more",
    ].filter(Boolean);
    sign.textContent = ways.length ? `Scroll ${ways.join(", and ")}.` : "";
  });
  for (const each of [region, content]) observer.observe(each);
  return element("div", {}, region, sign);
}

export function card(title, ...children) {
  return element("section", { className: "card", ariaLabel: title }, element("h2", { tabIndex: -1 }, title), ...children);
}

/** A handler that ignores repeats while it works. `disabled` would take the keyboard's focus away. */
export function whileBusy(button, status, work) {
  return async (event) => {
    event?.preventDefault();
    if (button.ariaDisabled === "true") return;
    button.ariaDisabled = "true";
    status.replaceChildren();
    try {
      await work();
    } catch (error) {
      status.replaceChildren(failure(error));
    } finally {
      button.ariaDisabled = "false";
    }
  };
}

/** The arrow keys change a closed menu at each step. That counts as a choice only on Enter, or on leaving the menu. */
export function onChoice(menu, chosen) {
  let [isStepping, isPending] = [false, false];
  const settle = () => {
    const hasChanged = isPending;
    isStepping = isPending = false;
    if (hasChanged) chosen(menu.value);
  };
  menu.onkeydown = ({ key }) => (key === "Enter" ? settle() : (isStepping = true));
  menu.onpointerdown = () => (isStepping = false);
  menu.onblur = settle;
  menu.onchange = () => {
    isPending = true;
    if (!isStepping) settle();
  };
}
