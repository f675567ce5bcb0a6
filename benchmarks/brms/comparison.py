"""Sets our answers beside brms's."""

import math
import re
from dataclasses import dataclass, field
from typing import Any

import httpx

Json = dict[str, Any]
MAX_ERRORS = 4.5  # Monte Carlo errors, within which means must agree
MAX_SDS = 1.0  # posterior standard deviations, within which the predictions of two kinds of spline must


@dataclass
class Comparison:
    name: str
    converged: bool = False
    warnings: list[str] = field(default_factory=list)
    errors: dict[str, float] = field(default_factory=dict)  # by quantity: the gap in Monte Carlo errors
    sds: dict[str, float] = field(default_factory=dict)  # the same in standard deviations, where the models differ
    speeds: tuple[float, float] = (math.nan, math.nan)  # ESS a second: ours, and brms's
    seconds: tuple[float, float] = (math.nan, math.nan)  # in all
    has_effects: bool = False
    their_r_hat: float = math.nan

    @property
    def agrees(self) -> bool:
        return all(gap <= MAX_ERRORS for gap in self.errors.values()) and all(
            gap <= MAX_SDS for gap in self.sds.values()
        )

    @property
    def speedup(self) -> float:
        return self.speeds[0] / self.speeds[1]


def _letters(name: str) -> str:
    return re.sub(r"[\W_]", "", name.replace("+", "P"))


def _our_spelling(name: str, family: str) -> str:
    """Give a parameter of brms the letters and digits that it has here."""
    name = re.sub(r"^b_Intercept\[", "cutpoints[", name)
    name = re.sub(r"^simo_(.*)1\[", lambda found: f"simo_{found[1].replace('mo', '', 1)}[", name)
    name = re.sub(r"^(bsp|meanme|sdme)_me(.*)error", r"\1_me\2", name).replace("me_me", "me_").replace("bsp_", "b_")
    name = re.sub(r"^(sdgp|lscale)_gp", r"\1_", name)
    name = re.sub(r"(?<![a-z])(zi|hu)(?![a-z])", "p_zero", name).replace("b_mu", "b_")
    name = name.replace("shape", "phi") if "negative_binomial" in family else name
    name = re.sub(r"(?<=\d)M(?=\d)", "", name)  # its spelling of a hyphen
    name = name.replace("speedE2", "speed2").replace("depthD100", "depth100")
    if not name.startswith("ar["):
        name = re.sub(r"\[(?:1,)?(\d+)\]", lambda found: str(int(found[1]) - 1), name)
    return _letters(name)


def _in_errors(ours: Json, theirs: Json, ess: float) -> float:
    error = ours.get("mcse") or ours["sd"] / math.sqrt(ess)
    return abs(ours["mean"] - theirs["mean"]) / math.hypot(error, theirs["mcse"])


def _asked(client: httpx.Client, job: str, question: str, body: Json) -> Json:
    answer = client.post(f"/v1/jobs/{job}/{question}", json=body)
    if answer.is_error:
        raise RuntimeError(answer.text[:500])
    found: Json = answer.json()
    return found


def compared(client: httpx.Client, name: str, case: Json, job: Json, seconds: float, brms: Json) -> Comparison:
    result, family = job["result"], str(case["request"]["family"])
    ess, ours = result["diagnostics"]["min_ess_bulk"], {_letters(key): it for key, it in result["parameters"].items()}
    comparison = Comparison(name, result["converged"], [warning["code"] for warning in result["warnings"]])
    theirs = {key: summary for key, summary in brms["parameters"].items() if summary["ess"]}
    is_spline = any(key.startswith("sds_") for key in theirs)
    for key, summary in theirs.items():
        if not is_spline and not (case["unlike"] and re.search(case["unlike"], key)):
            comparison.errors[key] = _in_errors(ours[_our_spelling(key, family)], summary, ess)
    if case["grid"]:
        expected = _asked(client, job["id"], "predict", {"data": case["grid"], "seed": 1})["expected"]
        for (key, own), summary in zip(expected.items(), brms["predictions"], strict=True):
            if is_spline:
                comparison.sds[key] = abs(own["mean"] - summary["mean"]) / summary["sd"]
            else:
                comparison.errors[key] = _in_errors(own, summary, ess)
    for column, values in (case["effect"] or {}).items():
        answer = _asked(client, job["id"], "effects", {"column": column, "values": values, "seed": 1})
        comparison.has_effects, found = True, answer["values"][1] | {"slope": answer.get("slope")}
        comparison.errors |= {key: _in_errors(found[key], summary, ess) for key, summary in brms["effects"].items()}
    sampling = result["timings"]["warmup"] + result["timings"]["sampling"]
    comparison.speeds = ess / sampling, min(summary["ess"] for summary in theirs.values()) / brms["seconds"]
    comparison.seconds = seconds, brms["whole_seconds"]
    comparison.their_r_hat = max(summary["r_hat"] for summary in theirs.values())
    return comparison
