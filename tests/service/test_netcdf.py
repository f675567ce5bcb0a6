import io

import arviz
import numpy as np
from hypothesis import example, given, settings
from hypothesis import strategies as st

from bayesd.core.draws import Axis, Draws, Variable
from jobs.netcdf import StoredDraws, to_netcdf

names = st.sampled_from(["chain", "draw", "a", "a_1", "a/b", "a_b", "a_dim_0", ".", "", "μ" * 300]) | st.text()
labels = st.lists(st.text() | st.integers() | st.floats(allow_nan=False), min_size=1, max_size=3, unique=True)
axes = st.builds(Axis, st.integers(1, 3)) | st.builds(lambda n, keys: Axis(len(keys), n, tuple(keys)), names, labels)
GROUP = Axis(2, "group", ("x", "y/z"))


def draws_for(shapes):
    random = np.random.default_rng(0)
    variables = {
        name: Variable(tuple(axes), random.normal(size=(2, 5, *(axis.size for axis in axes))))
        for name, axes in shapes.items()
    }
    return Draws(variables, {"diverging": random.random((2, 5)) < 0.5, "n_steps": random.integers(9, size=(2, 5))})


@settings(deadline=None, max_examples=30)
@given(st.dictionaries(names, st.lists(axes, max_size=2), min_size=1, max_size=4))
@example({"group": [GROUP], "cov": [GROUP, GROUP], "chain": [Axis(2, "draw", (1, 2**70))]})
def test_any_names_and_labels_come_back_exactly_and_open_in_arviz(tmp_path_factory, shapes):
    draws = draws_for(shapes)
    path = tmp_path_factory.mktemp("netcdf") / "draws.nc"
    with to_netcdf(draws) as file:
        path.write_bytes(file.read())

    read = StoredDraws(io.BytesIO(path.read_bytes())).read()
    assert repr([(name, v.axes) for name, v in read.variables.items()]) == repr(
        [(name, v.axes) for name, v in draws.variables.items()]
    )
    for name, values in draws.statistics.items():
        np.testing.assert_array_equal(read.statistics[name], values, strict=True)

    opened = arviz.from_netcdf(path).posterior.data_vars.values()
    for written, ours, theirs in zip(draws.variables.values(), read.variables.values(), opened, strict=True):
        np.testing.assert_array_equal(ours.values, written.values, strict=True)
        np.testing.assert_array_equal(theirs.values, written.values)
        assert theirs.dims[:2] == ("chain", "draw")


def test_variables_with_the_same_labels_share_a_dimension(tmp_path):
    with to_netcdf(draws_for({"a": [GROUP], "b": [GROUP, Axis(3)]})) as file:
        (tmp_path / "draws.nc").write_bytes(file.read())
    posterior = arviz.from_netcdf(tmp_path / "draws.nc").posterior
    assert posterior["a"].dims == ("chain", "draw", "group")
    assert posterior["b"].dims == ("chain", "draw", "group", "b_dim_1")
    assert posterior["group"].values.tolist() == ["x", "y/z"]
