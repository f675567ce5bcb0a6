"""Arrow's dictionary columns, which may be categorical, or only compressed."""

from enum import Enum, auto
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from bayesd.compiler.language.values import alphabetical
from bayesd.core.schema import WarningCode
from bayesd.datasets.arrow import CATEGORICAL
from bayesd.datasets.pandas_metadata import PandasMetadata
from bayesd.datasets.schema import Reading

MAX_CATEGORIES = 1_000_000  # as many as a request's `levels` may have


class Coded(NamedTuple):
    """A column's rows are `values` taken at `codes`, or `values` themselves if there are no codes."""

    values: pa.Array
    codes: pa.Array | None

    def decoded(self) -> pa.Array:
        return self.values if self.codes is None else self.values.take(self.codes)

    def encoded(self) -> pa.DictionaryArray:
        """With each value once in the dictionary, in the order of `values`, and nulls only among the indices."""
        distinct = self.values.dictionary_encode()
        return distinct if self.codes is None else distinct.take(self.codes)


def joined_chunks(column: pa.ChunkedArray) -> Coded:
    """Each chunk may have a dictionary of its own. The longest comes first, as it most likely has the whole order."""
    if not pa.types.is_dictionary(column.type):
        return Coded(column.combine_chunks(), None)
    dictionaries = [max((chunk.dictionary for chunk in column.chunks), key=len)]
    codes, size = [], len(dictionaries[0])
    for chunk in column.chunks:
        if chunk.dictionary.equals(dictionaries[0]):
            codes.append(chunk.indices.cast(pa.int32()))
            continue
        if not chunk.dictionary.equals(dictionaries[-1]):
            dictionaries.append(chunk.dictionary)
            size += len(chunk.dictionary)
        codes.append(pc.add(chunk.indices.cast(pa.int32()), pa.scalar(size - len(chunk.dictionary), pa.int32())))
    return Coded(pa.concat_arrays(dictionaries), pa.concat_arrays(codes))


class Marking(Enum):
    """What a file says about a column."""

    PLAIN = auto()
    DICTIONARY = auto()  # and no more than that
    CATEGORICAL = auto()
    ORDERED = auto()


def marking_of(field: pa.Field, pandas: PandasMetadata) -> Marking:
    keys, is_dictionary = list(field.metadata or {}), pa.types.is_dictionary(field.type)
    # The notes of pandas outlive a cast to plain values, so they count alone only where no Arrow schema is written.
    noted = pandas.categoricals.get(field.name) if is_dictionary or pandas.is_by_fastparquet else None
    if any(key.startswith(b"_PL_CATEGORICAL") for key in keys):  # Polars gives an order only to an Enum
        return Marking.PLAIN
    if (noted and noted.is_ordered) or (is_dictionary and field.type.ordered):
        return Marking.ORDERED
    if b"_PL_ENUM_VALUES" in keys:  # Polars 1.20 does not call an Enum ordered
        return Marking.ORDERED
    # R does not mark a tibble's factors, but it narrows their indices, which Arrow's `dictionary_encode` never does.
    if noted or CATEGORICAL in keys or (is_dictionary and field.type.index_type.bit_width < 32):
        return Marking.CATEGORICAL
    return Marking.DICTIONARY if is_dictionary else Marking.PLAIN


def as_categorical(column: Coded, marking: Marking, name: str, reading: Reading) -> pa.DictionaryArray | None:
    """The column with its categories as the dictionary, or None if it is not categorical."""
    if marking is Marking.PLAIN or (marking is Marking.DICTIONARY and column.codes is None):
        return None
    encoded = column.encoded()
    labels, codes = encoded.dictionary, encoded.indices
    by_appearance = codes.drop_null().unique().to_numpy()
    if len(labels) > MAX_CATEGORIES or not len(by_appearance):
        return None
    if marking is Marking.DICTIONARY and np.array_equal(by_appearance, np.arange(len(labels))):
        if labels.type == pa.large_string() and (cells := labels.to_pylist()) != sorted(cells, key=alphabetical):
            reading.warn(
                WarningCode.GUESSED_READING,
                f"The dictionary of `{name}` only lists its labels as they first appear, so they are taken in "
                "alphabetical order. If its order is meant, mark it as ordered, or send `levels`.",
            )
        return None
    if column.codes is None:
        is_number = pa.types.is_integer(labels.type) or pa.types.is_floating(labels.type)
        if not pa.types.is_boolean(labels.type):
            reading.warn(
                WarningCode.GUESSED_READING,
                f"`{name}` is categorical, but the file does not list its categories, so they are sorted. For another "
                "order, send `levels`, or upload an Arrow or Feather file, which always lists them.",
            )
        if not is_number:  # sorted text must not pass for the order of a rating
            return None
        kept = pc.sort_indices(labels).to_numpy()
    else:
        kept = np.arange(len(labels)) if marking is Marking.ORDERED else np.sort(by_appearance)
    new_codes = np.zeros(len(labels), np.int32)
    new_codes[kept] = np.arange(len(kept))
    return pa.DictionaryArray.from_arrays(
        pa.array(new_codes).take(codes), labels.take(kept), ordered=marking is Marking.ORDERED
    )
