// The page's one state. Views are drawn from it, and events only change it.

export const state = {};
const watchers = [];
let isDrawing = false;

const areSame = (before, now) => before?.length === now.length && now.every((each, at) => Object.is(each, before[at]));

export function update(changes) {
  Object.assign(state, changes);
  if (isDrawing) return; // the loop below comes round again
  isDrawing = true;
  try {
    for (let hasChanged = true; hasChanged; ) {
      hasChanged = false;
      for (const watcher of watchers) {
        const now = watcher.pick(state);
        if (areSame(watcher.seen, now)) continue;
        [watcher.seen, hasChanged] = [now, true];
        watcher.react(...now);
      }
    }
  } finally {
    isDrawing = false;
  }
}

/** Calls `react` with the list that `pick` takes from the state: now, and whenever one of its items changes. */
export function watch(pick, react) {
  watchers.push({ pick, react });
  update({});
}

export const sleep = (milliseconds) => new Promise((resume) => setTimeout(resume, milliseconds));

/**
 * Keeps `state[name]` at what `load` gives for the picked inputs: `{value}`, `{error}`, or `{isLoading}` with the
 * `last` value. An answer for inputs that have since changed is dropped, and an outage is waited out.
 * `load` gets a function that says whether it is still wanted, and then the inputs.
 */
export function resource(name, pick, load, pause = 0) {
  let current;
  function begin(...inputs) {
    clearTimeout(current?.timer);
    const mine = (current = { inputs });
    const attempt = async () => {
      const outcome = await load(() => current === mine, ...inputs).then((value) => ({ value }), (error) => ({ error }));
      if (current !== mine) return;
      if (outcome.error?.isOutage) mine.timer = setTimeout(attempt, 2000);
      update({ [name]: outcome });
    };
    mine.start = () => {
      if (!mine.done) clearTimeout(mine.timer);
      return (mine.done ??= attempt());
    };
    mine.timer = setTimeout(mine.start, state[name] ? pause : 0);
    update({ [name]: { isLoading: true, last: state[name]?.value ?? state[name]?.last } });
  }
  watch(pick, begin);
  return {
    /** Promises the value for the inputs as they now are, without waiting for a pause in typing. */
    async ready() {
      for (let mine; mine !== current; ) await (mine = current).start();
      if (state[name].error) throw state[name].error;
      return state[name].value;
    },
    reload() {
      begin(...current.inputs);
      current.start();
    },
  };
}
