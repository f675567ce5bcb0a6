"""The worked examples converge, and find the values that their data were simulated from."""

import json
from pathlib import Path

import pytest

from examples import generate
from tests.modelling import sample

every_example = pytest.mark.parametrize("example", generate.EXAMPLES, ids=lambda example: example.__name__)


def body_of(example):
    return json.loads(Path(generate.__file__).with_name(f"{example.__name__}.json").read_text(encoding="utf-8"))


@every_example
def test_the_file_is_what_the_generator_writes(example):
    assert body_of(example) == json.loads(generate.text_of(example))


@every_example
def test_the_true_values_are_recovered(example):
    body = body_of(example)
    result, _ = sample(body["model"], body["data"])
    assert result.converged
    assert not result.warnings
    for name, truth in body["metadata"]["truth"].items():
        summary = result.parameters[name]
        assert abs(summary.mean - truth) < 3.5 * summary.sd, name
        assert summary.sd < 0.6 * abs(truth), f"the data say little about {name}"
