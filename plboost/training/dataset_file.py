"""The file of a saved dataset. docs/large-data.md gives its layout.

Loading maps the file, so the pages are read where they lie. Kernels check no bounds, so every bin and pointer in
it is checked first.
"""

import math
import os
from collections.abc import Callable
from dataclasses import asdict, replace
from typing import Any

import numpy as np
import pyarrow as pa

from plboost.data.column import LOADED_KINDS, SAVED_KINDS, TIME_KINDS, Column, Place, as_arrow
from plboost.data.limits import MOST_BINS, MOST_ROWS
from plboost.data.raw import REMEMBERED, SPLITS, RawData
from plboost.data.schema import Cuts
from plboost.encodings import may_be_encoded
from plboost.errors import ModelFileError
from plboost.index.decoding import column_for, decode
from plboost.index.gradient_index import GradientIndex
from plboost.index.pages import DENSE, Page, stored
from plboost.model import file, versions
from plboost.model.ensemble import Ensemble
from plboost.model.forest import NODE, Forest
from plboost.numerics.hashing import blocks
from plboost.objectives.targets import TargetSchema
from plboost.runtime.cached import cached_property
from plboost.runtime.files import write_atomically
from plboost.storage.arrays import Storage
from plboost.storage.container import FAULTS, map_file, pieces, require, unpack

MAGIC = b"plboostD"
VERSION = versions.NEWEST

_ALIGNMENT = 64
_VALUE_TYPES = {
    np.dtype(code).str for code in ("?", "<i1", "<i2", "<i4", "<i8", "<u1", "<u2", "<u4", "<u8", "<f4", "<f8")
}

Sections = dict[str, memoryview]  # each is taken out when read, so a small file cannot stand for a vast one
Add = Callable[[np.ndarray], str]  # makes an array a section, and gives its name


def save(
    path: str | os.PathLike[str],
    raw: RawData,
    indexes: list[GradientIndex],
    has_classes: bool,
    options: dict[str, Any],
) -> None:
    """`options` are any JSON, and come back as they are."""
    index, sections = indexes[0], {"cuts": _as_model(raw, indexes[0].cuts)}

    def add(array: np.ndarray) -> str:
        sections[name := str(len(sections))] = array.reshape(-1).view(np.uint8).data
        return name

    whole = {
        cuts.feature.place: cuts.feature.kind == "category"
        for cuts in index.cuts
        if may_be_encoded(cuts) or len(cuts.feature.categories) > len(cuts.points)  # which would pass for missing
    }
    whole |= {
        each.place: False
        for each in raw.features
        if each.name == options.get("trend") and not raw.is_categorical(each)
    }
    pairs = zip(raw.parts, indexes, strict=True)
    parts = [_write_raw(rows, whole, add, index.storage) | _write_index(own, add) for rows, own in pairs]
    described = {"target": asdict(raw.schema), "has_classes": has_classes, "options": options}
    header = described | {"categorical": sorted(raw.categorical), "parts": parts}
    if ids := [cuts.feature.name for cuts in index.cuts if cuts.feature.is_id]:
        header["ids"] = ids
    version = versions.of_dataset(header, sections["cuts"])
    write_atomically(path, pieces(MAGIC, version, header, sections, _ALIGNMENT))


def load(path: str | os.PathLike[str]) -> tuple[RawData, list[GradientIndex], Any]:
    """The rows, which are prepared already, their indexes and the options."""
    header, sections = unpack(map_file(path), MAGIC, VERSION, "dataset", _ALIGNMENT)
    try:
        return *_read(header, sections), header["options"]
    except (*FAULTS, ModelFileError, pa.ArrowException) as error:
        raise invalid(error) from error


def has_only_bins(raw: RawData, feature: str | None) -> bool:
    """Whether a feature of a loaded dataset has lost its values."""
    return any(each.name == feature and isinstance(each, _Decoded) for each in raw.features)


def invalid(error: object) -> ModelFileError:
    fault = str(error).partition("\n")[0]
    return ModelFileError(f"the dataset's contents are not valid: {fault}\n\nSave the dataset again.")


def _as_model(raw: RawData, cuts: list[Cuts]) -> Any:
    """The cuts as a model of one leaf, so that the model file's code writes them and checks them."""
    leaf, no_sets = np.zeros(1, NODE), (np.zeros(1, np.int64), np.zeros(0, np.int32))
    leaf["feature"] = leaf["left"] = -1
    forest = Forest(cuts, leaf, np.arange(2), *no_sets)
    names, options = [each.name for each in raw.features], {"objective": "squared_error", "n_estimators": 1}
    return file.to_bytes(Ensemble(forest, np.zeros(1), names, TargetSchema(None), options, []))


def _write_index(index: GradientIndex, add: Add) -> dict[str, Any]:
    pages = [[page.n_rows, *map(add, page[1:])] for page in index.pages]
    return {"bin_type": index.dtype.str, "defaults": add(index.defaults), "pages": pages}


def _write_raw(raw: RawData, whole: dict[Place, bool], add: Add, storage: Storage) -> dict[str, Any]:
    """`whole` are the features to store, and whether each is read as categories."""

    def write(column: Column, as_categories: bool = False) -> dict[str, Any]:
        column = column.as_codes() if as_categories or column.kind == "category" else column
        values, present = column.read(raw.rows)
        values[~present], categories = 0, None
        if column.dictionary is not None:
            categories = column.categories(raw.rows)
            positions = column.lookup({category: at for at, category in enumerate(categories)})
            values = positions.astype(np.min_scalar_type(len(categories)))[values] * present
        fields = {"place": column.place, "kind": SAVED_KINDS[column.kind], "tick": column.tick, "zone": column.zone}
        arrays = {"values": add(stored(values, storage)), "present": add(np.packbits(present, bitorder="little"))}
        digits = {} if column.digits is None else {"digits": write(column, as_categories=True)}
        return fields | {"labels": categories, "type": values.dtype.str} | arrays | digits

    return {
        "targets": list(map(write, raw.targets)),
        "roles": {role: write(column) for role, column in raw.roles.items()},
        "features": [write(column, whole[column.place]) for column in raw.features if column.place in whole],
    }


def _read(header: dict[str, Any], sections: Sections) -> tuple[RawData, list[GradientIndex]]:
    target, schema, storage = TargetSchema(**header["target"]), file.from_bytes(bytes(sections["cuts"])), Storage()
    require(len(header["parts"]) in (1, 2), "the parts are misdescribed")
    ids = set(header.get("ids", ()))
    for at, cuts in enumerate(schema.forest.cuts):
        if cuts.feature.name in ids and cuts.feature.kind == "category":
            schema.forest.cuts[at] = replace(cuts, feature=replace(cuts.feature, is_id=True))
    parts = [_read_part(part, sections, schema, storage) for part in header["parts"]]
    for raw, _ in parts:
        _check_target(target, raw)
    valid, categorical = parts[1][0] if parts[1:] else None, frozenset(header["categorical"])
    raw = replace(parts[0][0], schema=target, valid=valid, categorical=categorical, has_values=False)
    return raw, [index for _, index in parts]


def _read_part(
    part: dict[str, Any], sections: Sections, schema: Ensemble, storage: Storage
) -> tuple[RawData, GradientIndex]:
    index = _read_index(part, sections, schema.forest.cuts, storage)

    def read(fields: dict[str, Any]) -> Column:
        return _read_column(fields, sections, index.n_rows)

    tags = {each.name for each in schema.features if each.terms == "tags"}
    whole = {column.name: column for column in map(read, part["features"])}
    for name in (each.name for each in schema.features if each.terms):
        whole[name] = replace(whole[name], is_tags=name in tags)
    numbers = {feature.name: at for at, feature in enumerate(schema.features)}
    require(len(numbers) == len(index.cuts), "a feature has several cuts")
    features = [
        schema.features[numbers[name]].match(whole[name]) if name in whole else _Decoded(index, numbers[name])
        for name in schema.feature_names
    ]
    roles = {role: read(fields) for role, fields in part["roles"].items()}
    raw = RawData(features, list(map(read, part["targets"])), roles)
    require(raw.weighted().rows is None, "a row has no weight")
    return raw, index


def _read_column(fields: dict[str, Any], sections: Sections, n_rows: int) -> Column:
    place, kind, tick, zone, categories = (fields[name] for name in ("place", "kind", "tick", "zone", "labels"))
    kind = LOADED_KINDS[kind]
    is_text = isinstance(zone, str | None) and all(type(text) is str for text in [*place, *(categories or ())])
    is_kind = (kind == "category") == (categories is not None)
    require(place and is_text and is_kind and type(tick) is int and 0 < tick < 2**47, "a column is misdescribed")
    require(fields["type"] in _VALUE_TYPES, "a column's type is unknown")
    values, bits = np.frombuffer(sections.pop(fields["values"]), fields["type"]), sections.pop(fields["present"])
    require(len(values) == n_rows and len(bits) == -(-n_rows // 8), "a column has the wrong length")
    require(kind not in TIME_KINDS or values.dtype.kind == "i", "a time is not an integer")
    present = np.unpackbits(np.frombuffer(bits, np.uint8), count=n_rows, bitorder="little").view(bool)
    if categories is not None:
        is_known = (
            values.dtype.kind == "u"
            and values.max() < max(1, len(categories))
            and (categories or not present.any())
        )
        require(is_known and len(set(categories)) == len(categories), "a category is out of range")
    dictionary = None if categories is None else dict(enumerate(categories))
    digits = _read_digits(_read_column(fields["digits"], sections, n_rows), kind) if "digits" in fields else None
    return Column(tuple(place), kind, as_arrow(values, present), tick, zone, dictionary, digits=digits)


def _read_digits(column: Column, kind: str) -> pa.ChunkedArray:
    categories = list((column.dictionary or {}).values())
    require(
        kind == "number" and all(math.isfinite(float(category)) for category in categories),
        "a number is misspelled",
    )
    return pa.chunked_array([pa.array(categories, pa.large_string())]).take(column.array)


def _check_target(target: TargetSchema, raw: RawData) -> None:
    file.check_target(target, REMEMBERED)
    n_targets = len(target.name) if isinstance(target.name, list) else 1
    require(n_targets == len(raw.targets), "the targets are misdescribed")
    require(target.classes is None, "the target is misdescribed")
    require(set(target.roles) == set(raw.roles) - {"weight", *SPLITS}, "a column's role is misdescribed")


def _read_index(part: dict[str, Any], sections: Sections, cuts: list[Cuts], storage: Storage) -> GradientIndex:
    n_bins = np.array([each.n_bins for each in cuts])
    defaults = np.frombuffer(sections.pop(part["defaults"]), "<i8")
    require(part["bin_type"] == ("|u1" if n_bins.max() <= 2**8 else "<u2"), "the bins' type is wrong")
    require(n_bins.max() <= 2**16 and n_bins.sum() <= MOST_BINS, "there are too many bins")
    require(len(defaults) == len(cuts), "a feature has no default bin")
    require(((defaults >= DENSE) & (defaults < n_bins)).all(), "a default bin is out of range")
    pages, base = [], 0
    for n_rows, columns, starts, entries in part["pages"]:
        require(type(n_rows) is int and 0 < n_rows <= MOST_ROWS - base, "a page's rows are out of range")
        matrix = np.frombuffer(sections.pop(columns), part["bin_type"]).reshape(np.sum(defaults == DENSE), n_rows)
        sparse = np.frombuffer(sections.pop(starts), "<i8"), np.frombuffer(sections.pop(entries), "<u4")
        pages.append(Page(base, matrix, *sparse))
        base += n_rows
    require(pages, "there are no rows")
    index = GradientIndex(cuts, pages, np.zeros(n_bins.sum(), np.int64), defaults, storage)
    for page in pages:
        _count_dense(index, page)
        _count_sparse(index, page)
    index.hits[index.default_bins] = base - np.add.reduceat(index.hits, index.offsets[:-1])[index.sparse]
    return index


def _count_dense(index: GradientIndex, page: Page) -> None:
    for feature, bins in zip(index.dense, page.columns, strict=True):
        hits = index.hits[index.offsets[feature] : index.offsets[feature + 1]]
        require(bins.max() < len(hits), "a bin is out of range")
        for part in blocks(len(bins)):
            hits += np.bincount(bins[part], minlength=len(hits))


def _count_sparse(index: GradientIndex, page: Page) -> None:
    starts, entries = page.starts, page.entries
    if not len(index.sparse):
        return require(not len(starts) and not len(entries), "a page has entries of no feature")
    are_rows = len(starts) == page.n_rows + 1 and starts[0] == 0 and starts[-1] == len(entries)
    require(are_rows and (starts[1:] >= starts[:-1]).all(), "the rows do not divide the entries")
    require(entries.max(initial=0) < len(index.hits), "an entry is out of range")
    owners = np.repeat(np.where(index.defaults == DENSE, -1, np.arange(len(index.cuts))), np.diff(index.offsets))
    owners[index.default_bins] = -1
    for part in blocks(len(entries)):
        features = owners[entries[part.start : part.stop + 1]]
        require(features.min() >= 0, "an entry is of a dense feature, or of a default bin")
        falls = part.start + 1 + np.flatnonzero(features[1:] <= features[:-1])  # each must start a row
        require((starts[starts.searchsorted(falls)] == falls).all(), "a row's entries are out of order")
        index.hits += np.bincount(entries[part], minlength=len(index.hits))


class _Decoded(Column):
    """A feature whose values are gone. Stand-ins are made if anything reads it, as resuming a checkpoint does."""

    def __init__(self, index: GradientIndex, feature: int) -> None:
        self._index, self._feature, cuts = index, feature, index.cuts[feature]
        vars(self).update(vars(column_for(cuts, decode(cuts, np.zeros(0, np.uint8), index.storage))))
        del self.array

    def __len__(self) -> int:
        return self._index.n_rows

    def slice(self, start: int, n_rows: int) -> Column:
        return column_for(self._index.cuts[self._feature], self.array).slice(start, n_rows)

    @cached_property
    def array(self) -> pa.ChunkedArray:
        index, feature = self._index, self._feature
        return decode(index.cuts[feature], index.bins(feature), index.storage)
