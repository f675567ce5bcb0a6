// The card "Model", and the other fields of the draft.
import { byId, element, failure, note, onChoice, prose, replaceIfChanged } from "./dom.js";
import { bringBack, edit, examples, putAside, showExample } from "./draft.js";
import { editor } from "./editor.js";
import { usesFormula } from "./models.js";
import "./roles.js";
import { state, update, watch } from "./store.js";

const [menu, undo, family] = ["example", "undo", "family"].map(byId);
const NOT_CHECKED = {};

function bind(id, property = "value", changed = (value) => edit({ [id]: value })) {
  const field = byId(id);
  watch(({ draft }) => [draft[id]], (value) => field[property] !== value && (field[property] = value));
  field.oninput = () => changed(field[property]);
}

for (const id of ["family", "levels", "level", "seconds", "draws", "options"]) bind(id);
bind("compare", "checked");
bind("formula", "value", (formula) => {
  if (formula.trim() && state.draft.isEdited && state.draft["model-a"].trim()) putAside();
  edit({ formula, ...(formula.trim() && { isEdited: false, "model-a": "" }) });
  update({ hasReplacedFormula: false });
});
for (const id of ["drop", "impute"]) {
  watch(({ draft }) => [draft.missing === id], (isChosen) => (byId(id).checked = isChosen));
  byId(id).onchange = ({ target }) => edit({ missing: target.checked ? id : "" });
}

editor(
  byId("editor-a"),
  ({ draft, checkA }) =>
    usesFormula(draft)
      ? [(checkA.value ?? checkA.last)?.found?.model ?? "", checkA.error ? NOT_CHECKED : checkA]
      : [draft["model-a"], checkA],
  (text) => edit({ "model-a": text, isEdited: true }),
);
editor(byId("editor-b"), ({ draft, checkB }) => [draft["model-b"], checkB], (text) => edit({ "model-b": text }));

watch(
  ({ draft, checkA, hasReplacedFormula }) => [draft, checkA, hasReplacedFormula],
  (draft, { value, error, isLoading }, hasReplacedFormula) => {
    const notes = [];
    if (hasReplacedFormula) notes.push(note("warn", "The roles wrote a new formula. For yours, press “Bring back my text”."));
    if (!usesFormula(draft)) {
      if (draft.formula.trim()) notes.push(note("", "Model A was edited, so it is used in place of the formula."));
    } else if (isLoading) return;
    else if (error && !error.isOfTable) notes.push(failure(error.errors?.[0] ?? error));
    else if (value && !draft.family) {
      const kind = [...family.options].find((option) => option.value === value.found.family)?.text;
      if (kind) notes.push(note("", prose(`From its values, the outcome is taken as: ${kind}. Change that if it is wrong.`)));
    }
    replaceIfChanged(byId("formula-status"), ...notes);
  },
);
watch(
  ({ draft }) => [draft.compare, draft.family === "ordinal" || Boolean(draft.levels), Boolean(draft.options || draft.seconds || draft.draws)],
  (isComparing, hasRatings, hasOptions) => {
    byId("editor-b").hidden = !isComparing;
    byId("levels").closest("label").hidden = !hasRatings;
    byId("options").closest("details").open ||= hasOptions;
  },
);

menu.append(...examples.map(({ title }, at) => element("option", { value: at }, title)));
watch(({ example }) => [example], (example) => (menu.value = example));
onChoice(menu, (at) => at && showExample(at));
watch(({ hasOtherDrafts }) => [hasOtherDrafts], (hasOthers) => {
  if (!hasOthers && document.activeElement === undo) menu.focus();
  undo.hidden = !hasOthers;
});
undo.onclick = () => bringBack().then(() => update({ hasReplacedFormula: false }));
