"""A Gaussian as results give it."""

from bayesd.schema import Real, Result


class GaussianResult(Result):
    """Can be sent as it is to `/v1/gaussian`."""

    names: list[str]
    mean: list[Real]
    covariance: list[list[Real]]
