"""Chains in text files: those of GetDist, CosmoMC and Cobaya; of CmdStan; and plain tables."""

import csv
import io
import re
from collections.abc import Mapping

import numpy as np

from bayesd.chains.chain import Chain, check_size, variables_of
from bayesd.core.errors import InputError, listed

Files = Mapping[str, bytes]  # by their paths
_GETDIST_CHAIN = re.compile(r"(.*?)(?:[_.](\d+))?\.txt", re.I)
_CHAIN_COLUMNS = ("chain", ".chain", "chain__", "walker")
_WEIGHT_COLUMNS = ("weight", "weights")
_LOG_WEIGHT_COLUMNS = ("log_weight", ".log_weight", "logwt")
_COUNTERS = ("", "draw", ".draw", ".iteration", "iteration", "iter", "step", "sample")
_LOG_DENSITIES = ("lp__", "lp", "log_prob")


def _text(content: bytes) -> str:
    return content.decode("utf-8-sig", errors="replace")


def _numbers(name: str, lines: list[str], separator: str | None) -> np.ndarray:
    """A sampler that is still running may have written only a part of its last line."""
    widths = [len(line.split(separator)) for line in lines[:1] + lines[-1:]]
    lines = lines[:-1] if widths and widths[-1] < widths[0] else lines
    if not lines:
        raise InputError(f"`{name}` holds no draws.")
    check_size(len(lines) * widths[0])
    try:
        return np.loadtxt(lines, delimiter=separator, ndmin=2, quotechar='"')
    except ValueError as error:
        raise InputError(f"`{name}` must hold a table of numbers, but {str(error)[:200]}. Check `format`.") from None


def _data_lines(text: str) -> list[str]:
    return [line for line in text.splitlines() if line.strip(" \t,;") and not line.lstrip().startswith("#")]


def _commented_header(text: str) -> list[str]:
    first = text.lstrip().partition("\n")[0]
    return first.lstrip("#").replace(",", " ").split() if first.startswith("#") else []


def _in_order(names: list[str]) -> list[str]:
    return sorted(names, key=lambda name: [int(part) if part.isdigit() else part for part in re.split(r"(\d+)", name)])


def _getdist_files(files: Files, root: str | None) -> tuple[str, list[str]]:
    by_root: dict[str, list[str]] = {}
    for name in _in_order(list(files)):
        if found := _GETDIST_CHAIN.fullmatch(name):
            by_root.setdefault(found[1], []).append(name)
    described = {
        it: names
        for it, names in by_root.items()
        if f"{it}.paramnames" in files or _commented_header(_text(files[names[0]][:9999]))
    }
    by_root = {it: names for it, names in (described or by_root).items() if root in (None, it, it.rpartition("/")[2])}
    if len(files) == 1 and not by_root:
        return "", list(files)
    if len(by_root) != 1:
        fault = (
            f"several runs: {listed(list(by_root))}. Choose one with `root`"
            if by_root
            else "no such run of `.txt` files"
        )
        raise InputError(f"The zip holds {fault}.", pointer="/query/root")
    return next(iter(by_root.items()))


def _temperature(names: list[str], table: np.ndarray) -> float:
    """Cobaya may sample a power of the posterior. Its columns for the prior and the likelihood are not tempered."""
    if not {"minuslogprior", "chi2"} <= set(names) or not table[:, 1].std() > 0:
        return 1
    prior, chi_squared = (table[:, 2 + names.index(name)] for name in ("minuslogprior", "chi2"))
    slope, fit = (
        np.polyfit(table[:, 1], prior + chi_squared / 2, 1)[0],
        np.corrcoef(table[:, 1], prior + chi_squared / 2),
    )
    return float(slope) if abs(slope - 1) > 1e-2 and fit[0, 1] > 0.9999 else 1


def read_getdist(files: Files, root: str | None, given_names: list[str]) -> list[Chain]:
    """Each row has a weight, minus the log posterior density, and then the parameters."""
    (root, chosen), chains, heat = _getdist_files(files, root), [], []
    listed_names = [line.split()[0].rstrip("*") for line in _data_lines(_text(files.get(f"{root}.paramnames", b"")))]
    for name in chosen:
        table = _numbers(name, _data_lines(text := _text(files[name])), None)
        names = (
            given_names
            or listed_names
            or _commented_header(text)[2:]
            or [f"param{at + 1}" for at in range(table.shape[1] - 2)]
        )
        if len(names) != table.shape[1] - 2 or not names:
            raise InputError(
                f"`{name}` has {max(table.shape[1] - 2, 0)} columns after the weight and the density, but "
                f"{len(names)} names."
            )
        lp = -table[:, 1] * _temperature(names, table)
        chains.append(Chain(variables_of(names, table[:, 2:]), table[:, 0], {"lp": lp}))
        heat.append(lp + table[:, 1])
    for chain, logs in zip(chains, heat, strict=True):
        chain.weights = chain.weights * np.exp(logs - max(map(np.max, heat))) if logs.any() else chain.weights
    return chains


def _of_columns(names: list[str], table: np.ndarray) -> list[Chain]:
    """Columns that describe the sampling are told by their names, in any letter case."""
    places = {name.casefold(): at for at, name in enumerate(names)}

    def column(*spellings: str) -> np.ndarray | None:
        return next((table[:, places[spelling]] for spelling in spellings if spelling in places), None)

    weights, log_weights, labels = column(*_WEIGHT_COLUMNS), column(*_LOG_WEIGHT_COLUMNS), column(*_CHAIN_COLUMNS)
    weights = weights if log_weights is None else np.exp(log_weights - np.nanmax(log_weights))
    statistics = {"lp": column(*_LOG_DENSITIES), "diverging": column("divergent__", "diverging")}
    special = {*_CHAIN_COLUMNS, *_WEIGHT_COLUMNS, *_LOG_WEIGHT_COLUMNS, *_COUNTERS, *_LOG_DENSITIES, "diverging"}
    kept = [at for at, name in enumerate(names) if name.casefold() not in special and not name.endswith("__")]
    if not kept:
        raise InputError("The table has no column of a parameter.")
    codes = np.zeros(len(table), int) if labels is None else np.unique(labels, return_inverse=True)[1]
    if codes.max() >= 10_000:
        raise InputError("The column of chains has over 10,000 labels. It must say which chain each row belongs to.")
    return [
        Chain(
            variables_of([names[at] for at in kept], table[rows][:, kept]),
            None if weights is None else weights[rows],
            {name: values[rows] for name, values in statistics.items() if values is not None},
        )
        for rows in np.split(np.argsort(codes, kind="stable"), np.cumsum(np.bincount(codes))[:-1])
    ]


def _is_number(cell: str) -> bool:
    return bool(re.fullmatch(r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?", cell.strip()))


def _read_table(name: str, text: str, given_names: list[str]) -> list[Chain]:
    lines = _data_lines(text)
    separator = next((mark for mark in ("\t", ";", ",") if lines and mark in lines[-1]), None)
    first = (
        (next(csv.reader(io.StringIO(lines[0]), delimiter=separator)) if separator else lines[0].split())
        if lines
        else []
    )
    has_header = not all(map(_is_number, first))
    rows = [line.replace(",", ".") for line in lines[has_header:]] if separator == ";" else lines[has_header:]
    table = _numbers(name, rows, separator)
    names = given_names or ([cell.strip() for cell in first] if has_header else _commented_header(text))
    if len(names) != table.shape[1]:
        message = f"`{name}` has {table.shape[1]} columns, but {len(names)} names. Give one for each as `names`."
        raise InputError(message, pointer="/query/names")
    return _of_columns(names, table)


def _tables_among(files: Files) -> list[str]:
    names = _in_order([name for name in files if name.lower().endswith((".csv", ".tsv"))]) or _in_order(list(files))
    return [name for name in names if not re.search(r"[-_](diagnostic|profile)\b", name)] or names


def read_tables(files: Files, given_names: list[str]) -> list[Chain]:
    """Each file is a chain, unless it has a column that tells chains apart."""
    return [chain for name in _tables_among(files) for chain in _read_table(name, _text(files[name]), given_names)]


def read_cmdstan(files: Files) -> list[Chain]:
    chains = []
    for name in _tables_among(files):
        text = _text(files[name])
        method = re.search(r"^#\s*method = (\w+)", text, re.M)
        if (method and method[1] != "sample") or not re.search(r"^lp__,", text, re.M):
            raise InputError(f"`{name}` does not hold the draws of CmdStan's method `sample`. Check `format`.")
        before, has_adapted, after = text.partition("# Adaptation terminated")
        chains += _read_table(
            name, f"{_data_lines(before)[0]}\n{after}" if has_adapted else text, []
        )  # without warm-up
    return chains
