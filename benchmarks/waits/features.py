"""Each feature as a call of the client, on a logistic regression with groups. A peer's work is in its own process."""

import io
import tempfile
from collections.abc import Callable, Iterator
from functools import cache, partial
from pathlib import Path

import arviz
import matplotlib.pyplot as plt
import numpy as np
import pandas
import statsmodels.formula.api as smf
from bayesd_client import Client
from scipy.special import expit

Work = Callable[[], object]
Feature = tuple[str, Work, Work | None]
FORMULA = "cured ~ x + dose + arm + (1 | site)"
TERMS = {
    "y ~ s(x)": "normal",
    "cured ~ s(x)": "bernoulli",
    "y ~ s(x, dose)": "normal",
    "y ~ gp(x)": "normal",
    "y ~ mo(grade) + x": "normal",
    "y ~ x + (1 + x | site)": "student_t",
    "count ~ x + arm": "zero_inflated_poisson",
    "grade ~ x + arm": "ordinal",
    "Surv(time, cured) ~ x + arm": "cox",
    "y ~ x + ar(day)": "normal",
}
_MOST_IN_MEMORY = 10_000  # rows for which a peer can hold a value at each draw


def patients(rows: int) -> pandas.DataFrame:
    rng = np.random.default_rng(rows)
    site, x, is_new = rng.integers(0, 30, rows), rng.normal(size=rows), rng.random(rows) < 0.5
    dose, eta = rng.uniform(0, 4, rows), 0.6 * np.sin(1.5 * x) + 0.5 * is_new + rng.normal(0, 0.5, 30)[site]
    columns = {"x": x, "dose": dose, "arm": np.where(is_new, "new", "old"), "site": site, "day": np.arange(rows)}
    return pandas.DataFrame(columns).assign(
        cured=rng.binomial(1, expit(eta + 0.2 * dose)),
        y=rng.normal(eta),
        count=rng.poisson(np.exp(eta)) * (rng.random(rows) < 0.8),
        grade=np.digitize(rng.logistic(eta), [-1, 0, 1.5]),
        time=rng.exponential(np.exp(-eta)),
    )


def saved(plot: Callable[[], object]) -> None:
    plot()
    plt.gcf().savefig(io.BytesIO(), format="svg")
    plt.close("all")


def features(client: Client, rows: int) -> Iterator[Feature]:
    table, folder = patients(rows), Path(tempfile.mkdtemp())
    text = table.to_csv(index=False)
    (folder / "table.csv").write_text(text)
    dataset = cache(partial(client.upload, table))
    fit = partial(client.regress, family="bernoulli", seed=1)
    job = cache(lambda: fit(FORMULA, dataset()))
    posterior = cache(lambda: job().to_arviz())
    slopes = ["b_x", "b_dose", "b_arm_old"]

    def expected() -> np.ndarray:
        draws = posterior().posterior.dataset.stack(sample=["chain", "draw"])
        design = np.column_stack([np.ones(rows), table.x, table.dose, table.arm == "old"])
        fixed = design @ np.array([draws[name] for name in ("b_Intercept", *slopes)])
        return expit(fixed + draws["r_site_Intercept"].to_numpy()[table.site])

    def predicted() -> object:
        means = expected()
        return [
            np.quantile(it, [0.025, 0.5, 0.975], axis=1) for it in (means, np.random.default_rng().binomial(1, means))
        ]

    def loo() -> object:
        logs = np.log(np.abs(1 - table.cured.to_numpy()[:, None] - expected())).T.reshape(4, -1, rows)
        return arviz.loo(arviz.from_dict({"posterior": {"a": logs[..., 0]}, "log_likelihood": {"cured": logs}}))

    def fitted_by_statsmodels() -> object:
        return smf.logit("cured ~ x + dose + arm", table).fit(disp=False).conf_int()

    def asked(question: str, *arguments: object, **options: object) -> Work:
        return lambda: getattr(job(), question)(*arguments, **options)

    is_small = rows <= _MOST_IN_MEMORY
    yield (
        "upload a CSV file (pandas reads it)",
        partial(client.upload, folder / "table.csv"),
        lambda: pandas.read_csv(io.StringIO(text)),
    )
    yield (
        "upload a frame (pandas writes Parquet)",
        partial(client.upload, table),
        partial(table.to_parquet, folder / "table.parquet"),
    )
    yield (
        "check a formula",
        lambda: client.call("POST", "/v1/check", {"formula": FORMULA, "family": "auto", "dataset": dataset().id}),
        None,
    )
    yield (
        "best fit (statsmodels)",
        lambda: client.call(
            "POST", "/v1/fit", {"formula": "cured ~ x + dose + arm", "family": "bernoulli", "dataset": dataset().id}
        ),
        fitted_by_statsmodels,
    )
    yield f"`{FORMULA}`".replace("|", r"\|"), lambda: fit(FORMULA, dataset()), None
    job()
    yield "outline", asked("outline"), None
    yield "query", asked("query", {"gain": "exp(b_dose)"}), None
    yield "region", asked("region", "b_x", "b_dose"), None
    yield "predict 10 rows", asked("predict", table[:10].drop(columns="cured")), None
    yield (
        "predict all rows (NumPy)",
        lambda: job().predict_table(dataset()).save_table(folder / "rows.csv"),
        predicted if is_small else None,
    )
    yield "score 1,000 rows", asked("score", table[:1000]), None
    yield "effects of a label", asked("effects", "arm"), None
    yield "effects of a number", asked("effects", "dose"), None
    yield (
        "optimize",
        asked(
            "optimize",
            {"dose": [0, 4]},
            table[:10].drop(columns=["cured", "dose"]),
            maximize="sum(cured - 0.02 * dose^2)",
        ),
        None,
    )
    yield "checks", asked("checks"), None
    yield "loo (ArviZ)", asked("loo"), loo if is_small else None
    yield "sensitivity", asked("sensitivity"), None
    for kind, plot in {"trace": arviz.plot_trace_dist, "corner": arviz.plot_pair, "forest": arviz.plot_forest}.items():
        ours = asked("plot", kind, folder / "plot.svg", variables=slopes)
        yield f"{kind} plot (ArviZ)", ours, partial(saved, lambda plot=plot: plot(posterior(), var_names=slopes))
    yield "predictive plot", asked("plot", "predictive", folder / "plot.svg"), None
    yield "effect plot", asked("plot", "effect", folder / "plot.svg", column="dose"), None
    yield "check plot", asked("plot", "check", folder / "plot.svg"), None
    yield "report", asked("report", folder / "report.html"), None
    frame = cache(lambda: job().draws_frame())
    yield (
        "draws as CSV (pandas)",
        asked("save_draws", folder / "draws", "csv"),
        lambda: frame().to_csv(folder / "peer.csv"),
    )
    yield (
        "draws as NetCDF (ArviZ)",
        asked("save_draws", folder / "draws", "netcdf"),
        lambda: posterior().to_netcdf(folder / "peer.nc"),
    )
    yield "publish", lambda: client.publish("benchmark", job()), None
    yield "reweight", asked("reweight", "b_x ~ normal(0.3, 0.5)"), None
    yield "evidence of the job", lambda: client.evidence(job(), seed=1), None
    yield "cross-validation, 5 folds", asked("cross_validate", folds=5, seed=1), None
    yield "`each` of 30 sites", lambda: fit("cured ~ x + arm", dataset(), each="site"), None
    for formula, family in TERMS.items():
        name = f"`{formula}`, {family}".replace("|", r"\|")
        yield name, lambda formula=formula, family=family: fit(formula, dataset(), family=family, max_seconds=60), None
