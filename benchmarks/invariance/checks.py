"""The checks of one case. Each raises `WrongAnswer`, or gives False if it does not apply to the case.

The case is fitted once. Each other form of it gets the same draws, so it must have the same log density and the same
predictions: those of the simulator.
"""

from functools import cached_property

import numpy as np

from bayesd.analysis.by_part import predict_by_part
from bayesd.analysis.effects import EffectsRequest, effects
from bayesd.analysis.loo import loo
from bayesd.analysis.prediction import PredictRequest, predict
from bayesd.analysis.predictive_checks import predictive_checks
from bayesd.analysis.score import ScoreRequest, score
from bayesd.datasets.rows import with_new_rows
from bayesd.entry_points.problem import with_text
from bayesd.fitted.fits import Fits
from bayesd.inference.sampling.schema import McmcRequest
from bayesd.plots.canvas import rendered
from bayesd.plots.effect import effect
from bayesd.plots.report import report
from benchmarks.invariance import terms
from benchmarks.invariance.comparisons import (
    COPIES,
    LEVEL,
    REPEATS,
    close,
    require,
    same_distribution,
    same_mean,
    same_shares,
    same_weighted_mean,
)
from benchmarks.invariance.families import Categorical
from benchmarks.invariance.fits import NoColumns, Submission
from benchmarks.invariance.simulator import Simulator
from jobs.each import Each, plan_each

CHECKS = {}
_ROWS_COMPARED = 6


def check(share=1.0):
    """Register a check, to be run on this share of the cases."""

    def register(function):
        CHECKS[function.__name__.replace("_", " ")] = (share, function)
        return function

    return register


class Trial:
    """A case with its one fit. The draws need not have converged, since both sides are given the same ones."""

    def __init__(self, case):
        self.case, self.rng = case, np.random.default_rng([case.seed, 1])
        self.new_rows = case.new_rows(self.rng)
        self.submission = Submission(case, self.reordered(case.sent_rows) if case.seed % 2 else case.sent_rows)
        self.short_job, self.posterior = self.submission.sampled(draws=50, warmup=60)
        self.job = self.job_of(self.submission)

    def job_of(self, submission):
        return submission.job_from(self.posterior, self.short_job.result, COPIES)

    def reordered(self, rows):
        """Shuffle rows. Without a time, only the series can be interleaved anew."""
        shuffled = [rows[at] for at in self.rng.permutation(len(rows))]
        if self.case.calendar or not self.case.is_series:
            return shuffled
        return self.interleaved(rows, shuffled)

    def interleaved(self, rows, shuffled):
        queues = {}
        for row in rows:
            queues.setdefault(self.series_of(row), []).append(row)
        return [queues[self.series_of(row)].pop(0) for row in shuffled]

    def series_of(self, row):
        return self.case.by and row[self.case.by]

    def simulator(self, **options):
        return Simulator(self.case, self.posterior, REPEATS, self.rng, **options)

    def simulated(self, rows, without=(), *, restart=False, **options):
        """Continue the fitted rows with these, of which the columns `without` are not known."""
        simulator = self.simulator(**options)
        if self.case.has_ordered_rows and not restart:
            simulator.run(self.case.fitted_rows)
        return simulator, simulator.run([row | dict.fromkeys(without) for row in rows])

    @cached_property
    def unsent(self):
        """The outcomes that the usual prediction leaves out. The others are inputs."""
        inputs = [name for name in self.case.observed if name in ("w", "m")]
        if self.case.is_series or self.case.seed % 3 == 0:
            inputs = inputs[: self.case.seed % 2]
        return [name for name in self.case.observed if name not in inputs]

    @cached_property
    def forecast(self):
        return self.simulated(self.new_rows, self.unsent)

    @cached_property
    def at_fitted_rows(self):
        simulator = self.simulator()
        return simulator, simulator.run(self.case.fitted_rows)

    def predict(self, job=None, **request):
        return predict((job or self.job).fitted, self.request(**request))

    def request(self, **request):
        if isinstance(steps := request.get("data"), NoColumns):
            request["steps"] = steps.count
        return PredictRequest(level=LEVEL, seed=int(self.rng.integers(2**31)), **request)

    def is_observed(self, name, row):
        return name != "y" or not self.case.is_masked or row["seen"] == 1

    def compare(self, answer, simulator, rows, *, has_quantities=True):
        """`rows` are the simulator's, in the order of the answer."""
        case = self.case
        compared = set(self.rng.permutation(len(rows))[:_ROWS_COMPARED].tolist())
        elements = {
            f"{case.family.observed if name == 'y' else name}[{at}]": (at, name)
            for name in case.observed
            for at, row in enumerate(rows)
            if self.is_observed(name, row)
        }
        answered = answer.observations.keys() | answer.categories.keys()
        require(answered == elements.keys(), f"The answer has {sorted(answered)}, not {sorted(elements)}")
        for element, (at, name) in elements.items():
            distribution = rows[at].distributions[name]
            if at in compared and distribution.labels:
                same_shares(element, answer.categories[element], distribution)
            elif at in compared:
                same_distribution(f"expected {element}", answer.expected[element], distribution.mean())
                same_distribution(element, answer.observations[element], simulator.replicate(rows[at], name))
        if has_quantities and not case.is_formula:
            for at, row in enumerate(rows):
                same_distribution(f"eta[{at}]", answer.quantities[f"eta[{at}]"], row.eta)
            if case.has_share and "share" in answer.quantities:
                weights = [row["people"] for row in rows]
                share = np.average([row.eta for row in rows], axis=0, weights=weights)
                same_distribution("share", answer.quantities["share"], share)

    def compare_forecast(self, submission, job, order=None, without=(), **request):
        """Send the usual new rows, or those at the positions `order`."""
        order = range(len(self.new_rows)) if order is None else order
        sent = [self.new_rows[at] for at in order]
        answer = self.predict(job, data=submission.table(sent, [*self.unsent, "alive", *without]), **request)
        self.compare(answer, self.forecast[0], [self.forecast[1][at] for at in order])
        if self.case.calendar and not without:
            require(answer.time == [row["when"] for row in sent], f"The times are {answer.time}")
        return answer

    def compare_fitted_rows(self, submission, job):
        simulator, rows = self.at_fitted_rows
        by_id = {row["id"]: row for row in rows}
        self.compare(self.predict(job), simulator, [by_id[row["id"]] for row in submission.numbered_rows])

    def compare_submission(self, submission, *, with_fitted_rows=False):
        wanted = self.submission.log_densities(self.posterior)
        close("The log density", submission.log_densities(self.posterior), wanted)
        self.compare_forecast(submission, job := self.job_of(submission))
        if with_fitted_rows:
            self.compare_fitted_rows(submission, job)


@check()
def predict_new_rows(trial):
    case, (simulator, rows) = trial.case, trial.forecast
    positions = {id(row): at for at, row in enumerate(trial.new_rows)}
    order = [positions[id(row)] for row in trial.reordered(trial.new_rows)]
    total = f"sum({case.family.signal_text.format(y=case.family.observed)})"
    answer = trial.compare_forecast(trial.submission, trial.job, order, quantities={"total": total})
    signals = [case.family.signal(simulator.replicate(row, "y")) for row in rows if trial.is_observed("y", row)]
    same_distribution("the total", answer.quantities["total"], np.sum(signals, axis=0, dtype=float))
    require(not case.has_share or "share" in answer.quantities, "`share` is not predicted")


@check()
def predict_fitted_rows(trial):
    trial.compare_fitted_rows(trial.submission, trial.job)


@check()
def predict_without_times(trial):
    if not trial.case.calendar:
        return False
    trial.compare_forecast(trial.submission, trial.job, without=["when"])


@check()
def predict_skipping_steps(trial):
    """Only the last step of a fitted series is sent, with one value for each column."""
    case = trial.case
    if not case.calendar or case.has(terms.Doses) or trial.unsent != case.observed:
        return False  # a dose or an observed value is that of one row, and not of all steps
    steps = case.new_rows(trial.rng, groups=case.labels[:1])
    simulator, rows = trial.simulated([steps[-1] for _ in steps], trial.unsent)
    data = {name: cells[0] for name, cells in trial.submission.table(steps[-1:], [*trial.unsent, "alive"]).items()}
    trial.compare(trial.predict(data=data), simulator, rows[-1:])


@check()
def predict_skipping_steps_with_other_values(trial):
    """The answer must not depend on the steps that are left out, or else be refused."""
    case = trial.case
    if not case.calendar or trial.unsent != case.observed:
        return False
    kept = [at for at, row in enumerate(trial.new_rows) if trial.series_of(row) == trial.series_of(trial.new_rows[-1])]
    trial.compare_forecast(trial.submission, trial.job, [kept[-1], kept[0]])


@check()
def predict_given_earlier_outcomes(trial):
    case = trial.case
    if not case.is_series:
        return False
    rows = [*trial.new_rows[:-1], trial.new_rows[-1] | {"y": None}]
    trial.compare(trial.predict(data=trial.submission.table(rows, ["alive"])), *trial.simulated(rows))


@check()
def predict_with_restart(trial):
    if not trial.case.has_ordered_rows:
        return False
    answer = trial.predict(data=trial.submission.table(trial.new_rows, [*trial.unsent, "alive"]), restart=True)
    trial.compare(answer, *trial.simulated(trial.new_rows, trial.unsent, restart=True))


@check()
def predict_for_groups_in_general(trial):
    case, is_typical = trial.case, trial.case.seed % 4 < 2
    if not (case.has(terms.GroupIntercept) or case.has(terms.CorrelatedSlopes)) or case.has(terms.GroupClass):
        return False
    has_effects = {"g": any("g" in term.columns for term in case.terms), "h": case.has(terms.SecondGroup)}
    left_out = {name: label for name, label in (("g", case.labels[-1]), ("h", "east")) if has_effects[name]}
    rows = [row | left_out for row in case.new_rows(trial.rng, groups=[left_out.get("g", case.labels[0])])]
    data = trial.submission.table(rows, [*trial.unsent, "alive", *left_out])
    answer = trial.predict(data=data, groups="typical" if is_typical else "average")
    simulator, simulated = trial.simulated(rows, trial.unsent, is_typical=is_typical)
    if is_typical:
        trial.compare(answer, simulator, simulated)
    elif not case.is_formula:
        for at, row in enumerate(simulated):
            same_mean(f"eta[{at}]", answer.quantities[f"eta[{at}]"].mean, row.eta)


@check()
def score_new_rows(trial):
    case = trial.case
    order = trial.reordered(trial.new_rows)
    answer = score(trial.job.fitted, ScoreRequest(data=trial.submission.table(order), seed=case.seed))
    simulator, rows = trial.simulated(trial.new_rows)
    log_weights = {}
    # Earlier rows tell of a latent series through the outcomes that depend on it.
    informative = ["y", *("v" for term in case.terms if getattr(term, "is_shared", False))] * case.has_latent_series
    for sent, row in zip(trial.new_rows, rows, strict=True):
        at, names = order.index(sent), [name for name in case.observed if trial.is_observed(name, row)]
        if not names:
            require(np.isnan(answer.pointwise[at]), f"Row {at} has a score, but no outcome")
            continue
        by_name = {name: row.distributions[name].log_density(row.values[name]) for name in names}
        logs = sum(by_name.values())
        earlier = log_weights.get(trial.series_of(row), np.zeros(simulator.size))
        same_weighted_mean(f"The density of row {at}", np.exp(answer.pointwise[at]), np.exp(logs), earlier)
        if len(names) == 1:
            shares = row.distributions[names[0]].mid_cdf(row.values[names[0]])
            same_weighted_mean(f"The cdf of row {at}", answer.cdf[at], shares, earlier)
        log_weights[trial.series_of(row)] = earlier + sum(by_name.get(name, 0) for name in informative)


@check()
def rows_together_or_alone(trial):
    """Later rows of a series need those before them."""
    last = 0 if trial.case.has_ordered_rows else len(trial.new_rows) - 1
    if not trial.is_observed("y", trial.new_rows[last]):
        return False
    trial.compare_forecast(trial.submission, trial.job, [last])


@check()
def fitted_rows_as_new_rows(trial):
    """A series is asked at its fitted times. Without those, and with an unknown for each row, they are other rows."""
    case, (simulator, rows) = trial.case, trial.at_fitted_rows
    by_row = [term for term in case.terms if term.by_row and not isinstance(term, terms.GaussianProcess)]
    if not case.calendar and (case.is_series or by_row):
        return False
    inputs = [name for name in case.columns if name not in ("y", "v", "alive")]
    complete = [row for row in rows if None not in (row[name] for name in inputs)]
    if case.has(terms.Doses) and len(complete) < len(rows):
        return False
    complete = [complete[at] for at in trial.rng.permutation(len(complete))]
    trial.compare(trial.predict(data=trial.submission.table(complete, ["y", "v", "alive"])), simulator, complete)


@check()
def stored_or_rebuilt_model(trial):
    request = trial.request(data=trial.submission.table(trial.new_rows, [*trial.unsent, "alive"]))
    stored, rebuilt = (predict(model, request) for model in (trial.job.fitted, trial.job.fitted_with_rows))
    require(stored.warnings == rebuilt.warnings, f"The warnings are {stored.warnings} and {rebuilt.warnings}")
    for part in ("quantities", "expected", "observations"):
        one, other = (
            {name: summary.mean for name, summary in getattr(answer, part).items()} for answer in (stored, rebuilt)
        )
        require(list(one) == list(other), f"The {part} are {list(one)} and {list(other)}")
        close(f"The means of {part}", list(one.values()), list(other.values()))


@check()
def permuted_rows(trial):
    trial.compare_submission(trial.submission.but(rows=trial.reordered(trial.case.sent_rows)), with_fitted_rows=True)


@check()
def renamed_labels(trial):
    case = trial.case
    if not {"g", "h"}.intersection(case.columns):
        return False
    names = dict(zip(case.labels, ["z", "y", "M", "10", "9", "k"], strict=True))
    trial.compare_submission(trial.submission.but(recoded={"g": names.get, "h": lambda label: label[::-1]}))


@check()
def shifted_and_rescaled_predictor(trial):
    """A formula then has other coefficients, so it is fitted again."""
    case, moved = trial.case, trial.submission.but(recoded={"x": lambda x: 2000 + 30 * x})
    if "x" not in case.columns:
        return False
    if not case.is_formula:
        return trial.compare_submission(moved)
    rows = [row | {"h": "north"} | ({} if case.is_series else {"g": case.labels[0]}) for row in trial.new_rows]
    answers = []
    for submission in (trial.submission, moved):
        job = submission.sampled(draws=500)[0]
        if not _has_mixed(job):
            return False
        answers.append(trial.predict(job, data=submission.table(rows, ["y", "alive"])).expected)
    for one, other in zip(*(answer.values() for answer in answers), strict=True):
        close("An expected value", one.mean, other.mean, np.hypot(one.mcse, other.mcse))


def _has_mixed(job):
    return job.result["diagnostics"]["max_r_hat"] < 1.02 and job.result["diagnostics"]["min_ess_bulk"] > 200


@check()
def unused_columns(trial):
    trial.compare_submission(trial.submission.but(unused_columns=("arm", "X", "flag", "people", "h")))


@check()
def rows_dropped_by_hand(trial):
    if trial.case.missing != "drop":
        return False
    complete = trial.submission.but(rows=trial.submission.numbered_rows, changes={"missing": "error"})
    trial.compare_submission(complete, with_fitted_rows=True)


@check()
def formula_or_its_text(trial):
    """The text's statements that impute a predictor are outcomes like any other, so those are not compared."""
    if not trial.case.is_formula or trial.case.has(terms.MeasuredWithError):  # whose text also predicts its column
        return False
    text = trial.submission.but(
        changes={"model": with_text(trial.submission.request).model, "formula": None, "family": None}
    )
    if not trial.case.imputes_w:
        return trial.compare_submission(text)
    close("The log density", text.log_densities(trial.posterior), trial.submission.log_densities(trial.posterior))


class _EachRequest(Each, McmcRequest):
    pass


@check(0.5)
def each_or_separate_jobs(trial):
    """Two stores have the case's rows, in different orders."""
    case, first = trial.case, trial.submission
    second = first.but(rows=trial.reordered(case.sent_rows))
    both = [row for pair in zip(first.rows, second.rows, strict=True) for row in pair]
    data = first.table(both) | case.constants | {"store": ["first", "second"] * len(first.rows)}
    plan = plan_each(_EachRequest(**case.statements, data=data, each="store", seed=1), lambda child: None)
    shared, jobs = plan.inputs.tables if plan.inputs else {}, {}
    for label, separate in (("first", first), ("second", second)):
        child = plan.parts[label].spec
        part = separate.but(changes={"data": child.data | shared, "model": child.model, "levels": child.levels})
        close("The log density", part.log_densities(trial.posterior), first.log_densities(trial.posterior))
        jobs[label] = lambda part=part: trial.job_of(part)
    rows = [row for row in trial.new_rows for _ in jobs]
    data = first.table(rows, [*trial.unsent, "alive"]) | {"store": list(jobs) * len(trial.new_rows)}
    fits = Fits("store", {label: lambda job=job: job().fits.first() for label, job in jobs.items()})
    answer, (simulator, simulated) = predict_by_part(fits, trial.request(data=data)), trial.forecast
    trial.compare(answer, simulator, [row for row in simulated for _ in jobs], has_quantities=False)


@check()
def append_or_one_table(trial):
    whole = trial.submission
    half = len(whole.rows) // 2
    data = with_new_rows(whole.but(rows=whole.rows[:half]).request, whole.table(whole.rows[half:]), append=True)
    appended = whole.but(changes={"data": data})
    close("The log density", appended.log_densities(trial.posterior), whole.log_densities(trial.posterior))


def _column_to_set(case):
    choices = {"w": [-1.0, 0.5], "arm": ["new", "old"], "spend": [0.0, 0.5], "exposure": [1.0, 2.0], "item": [0, 3]}
    return next(((name, values) for name, values in choices.items() if name in case.columns), (None, None))


def _compare_averages(trial, answer, by, weights, rows_at):
    """`rows_at` gives the simulator's rows for a value of the column."""
    for value in dict.fromkeys(entry.value for entry in answer.values):
        observed = [row for row in rows_at(value) if trial.is_observed("y", row)]
        entries = {entry.by: entry for entry in answer.values if entry.value == value}
        require(entries.keys() == {by and row[by] for row in observed}, f"The labels are {list(entries)}")
        for label, entry in entries.items():
            rows = [row for row in observed if not by or row[by] == label]
            distributions = [row.distributions["y"] for row in rows]
            if isinstance(trial.case.family, Categorical):
                summary, means = entry.categories["fair"].expected, [choice.shares[:, 1] for choice in distributions]
            else:
                summary, means = entry.expected, [distribution.mean() for distribution in distributions]
            average = np.average(means, axis=0, weights=weights and [row[weights] for row in rows])
            same_mean(f"The average at {value} in {label}", summary.mean, average)


@check(0.5)
def effects_or_averages_by_hand(trial):
    case, (column, values) = trial.case, _column_to_set(trial.case)
    if not column:
        return False
    by = "g" if "g" in case.columns and case.seed % 4 < 2 else None
    moved = ["m"] * (column == "w" and "m" in case.columns) + ["y"] * case.has(terms.Feedback)
    request = EffectsRequest(column=column, values=values, by=by, y=case.family.observed, seed=case.seed)
    answer = effects(trial.short_job, request)

    def rows_at(value):
        return trial.simulator(resimulated=moved).run([row | {column: value} for row in case.fitted_rows])

    _compare_averages(trial, answer, by, None, rows_at)
    if not (by or moved or case.family.levels):
        expected = trial.predict(trial.short_job, set={column: values[1]}).expected
        means = [summary.mean for name, summary in expected.items() if name.startswith(f"{case.family.observed}[")]
        close("The average of `predict`", answer.values[1].expected.mean, np.mean(means))


@check(0.3)
def effects_in_new_rows(trial):
    case, (column, values) = trial.case, _column_to_set(trial.case)
    if not column:
        return False
    unsent = [name for name in case.observed if name != "w"]
    data = trial.submission.but(unused_columns=("people",)).table(trial.new_rows, [*unsent, "alive"])
    request = EffectsRequest(column=column, values=values, data=data, weights="people", y=case.family.observed)

    def rows_at(value):
        return trial.simulated([row | {column: value} for row in trial.new_rows], unsent)[1]

    _compare_averages(trial, effects(trial.short_job, request), None, "people", rows_at)


@check(0.4)
def leave_one_out_or_refitting(trial):
    """The row with the lowest Pareto k is left out and scored, where that leaves the model as it is."""
    case, whole = trial.case, trial.submission
    if case.has_ordered_rows or case.has_weights or any(term.learns_from_rows for term in case.terms):
        return False
    if case.is_formula:  # whose default priors follow the rows
        if case.imputes_w:
            return False
        whole = whole.but(changes={"model": with_text(whole.request).model, "formula": None, "family": None})
    job, posterior = whole.sampled(draws=1000)
    found = loo(job)
    numbers = {name: found.rows.get(name, range(len(values))) for name, values in found.pointwise.items()}
    shapes = {at: shape for name in numbers for at, shape in zip(numbers[name], found.pareto_k[name], strict=True)}
    complete = [at for at in shapes if None not in (whole.rows[at][name] for name in case.columns)]
    complete = [at for at in complete if trial.is_observed("y", whole.rows[at])]
    at = min(complete, key=shapes.get)
    refit = whole.but(rows=whole.rows[:at] + whole.rows[at + 1 :]).sampled(draws=1000)[0]
    if shapes[at] > 0.5 or not (_has_mixed(job) and _has_mixed(refit)):
        return False
    scored = score(refit.fitted, ScoreRequest(data=whole.table(whole.rows[at : at + 1]), seed=case.seed))
    (row,) = Simulator(case, posterior, 1, trial.rng).run(whole.rows[at : at + 1])
    logs = sum(row.distributions[name].log_density(row.values[name]) for name in case.observed)
    sizes = [fit.result["diagnostics"]["min_ess_bulk"] for fit in (job, refit)]
    error = np.exp(-logs).std() / np.exp(-logs).mean() * np.sqrt(np.sum(1 / np.array(sizes)))
    left_out = sum(found.pointwise[name][list(numbers[name]).index(at)] for name in numbers)
    close(f"The log density of row {at} when it is left out", left_out, scored.pointwise[0], error)


@check(0.25)
def posterior_predictive_checks(trial):
    found = predictive_checks(trial.short_job, 0.95, trial.case.seed).checks
    require(trial.case.family.observed in found, "The outcome is not checked")


@check(0.05)
def plots_and_report(trial):
    require("Not drawn" not in report(trial.short_job).split("Check of the model")[0], "The data are not drawn")
    if column := _column_to_set(trial.case)[0]:
        rendered(lambda: effect(trial.short_job, column), "svg")
