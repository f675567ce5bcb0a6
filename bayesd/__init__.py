"""The inference library. It knows nothing of HTTP, Redis or RQ."""

__version__ = "0.1.0"
