"""The one place where the kernel tests build plboost's internal objects."""

from contextlib import contextmanager
from dataclasses import dataclass
from unittest import mock

import numpy as np
import polars as pl

from plboost.backends import open_backend
from plboost.backends.cpu import sparse_root
from plboost.backends.cpu.shards import make_shards
from plboost.backends.workload import Rows, Workload
from plboost.data.column import in_name_order
from plboost.data.schema import Cuts, Feature, match_columns
from plboost.index import gradient_index
from plboost.index.binning import Binner
from plboost.index.cuts import find_cuts
from plboost.index.gradient_index import build_index, index_by
from plboost.ingest.series import feature_columns
from plboost.model.editing import compacted
from plboost.model.forest import NODE, Forest
from plboost.model.predict.scorer import Scorer
from plboost.objectives.registry import make_objective
from plboost.objectives.targets import Targets, TargetSchema
from plboost.options import check_options
from plboost.options.params import Params
from plboost.runtime.thread_pool import ThreadPool
from plboost.training.assembly import make_forest
from plboost.training.context import RunContext
from plboost.tree.grower import Grower, counts_rows
from plboost.tree.scale import Scale, quantize


def columns_of(frame):
    return in_name_order(feature_columns(pl.DataFrame(frame)))


def cuts_of(series, max_bin, weights=None, rows=None):
    (column,) = columns_of(series)
    return find_cuts(column.as_codes() if column.kind == "category" else column, rows, weights, max_bin)


def number_cuts(name, points, kind="number", tick=1):
    return Cuts(Feature((name,), kind, True, tick), np.asarray(points))


def category_cuts(name, categories):
    return Cuts(Feature((name,), "category", True, categories=sorted(categories)), np.arange(len(categories)))


@contextmanager
def small_pages(page_rows):
    """Indexes that are built in the block have pages of so many rows, and even a lone sparse feature."""
    with mock.patch.multiple(gradient_index, rows_per_page=lambda *_: page_rows, FEWEST_SPARSE=1):
        yield


def index_of(frame, max_bin=256, rows=None, weights=None, n_threads=2, **how):
    columns = columns_of(frame)
    return build_index(columns, rows, weights, categorical=set(), max_bin=max_bin, n_threads=n_threads, **how)


def bins_of(index):
    """The (features, rows) bins, however they are stored."""
    return np.stack([index.bins(feature) for feature in range(len(index.cuts))])


def matched(cuts, frame):
    return match_columns([each.feature for each in cuts], columns_of(frame))


def binned_by(cuts, frame, rows=None, **how):
    return index_by(cuts, matched(cuts, frame), rows, 2, **how)


def params_of(**given):
    return Params(check_options(given))


def objective_of(name, n_classes=None):
    return make_objective(
        TargetSchema("y", classes=list(range(n_classes)) if n_classes else None), {"objective": name}
    )


@dataclass
class Task:
    """Binned rows to grow trees on, and others to score. The scores are those before the first tree."""

    objective: object
    index: object
    target: np.ndarray
    weights: np.ndarray | None
    scores: np.ndarray
    valid_index: object
    valid_scores: np.ndarray

    @property
    def targets(self):
        return Targets(self.target[None], self.weights)


class Recorder:
    """A backend that is given one batch at a time, and notes their jobs."""

    def __init__(self, backend):
        self.backend, self.jobs = backend, []

    def __getattr__(self, name):
        return getattr(self.backend, name)

    def programs(self, *_):
        return None

    def build_histograms(self, tree, constraints, jobs):
        self.jobs += jobs[["built", "derived"]].tolist()
        self.backend.build_histograms(tree, constraints, jobs)


def merged_parts(backend, n_jobs):
    """How many more tasks than one per node the CPU backend's last batch had, with one group of features."""
    return backend._builder.first_task[n_jobs] - n_jobs


def has_packed_histograms(backend):
    """Whether the CPU backend's last tree had."""
    return backend._histograms.width[0] == 1


def histograms_of_width(backend, width):
    """While the block lasts, the CPU backend takes no sums to be small unless the width is 1."""
    programs = backend.programs

    def with_width(*args):
        backend._has_small_sums &= width == 1
        return programs(*args)

    return mock.patch.object(backend, "programs", with_width)


def row_lengths(backend):
    """Of the CPU backend's row-major copies."""
    return {backend._train.states[0].by_row.shape[2], backend._builder.bundles.by_row.shape[2]} - {0}


def reads_sparse_columns(index):
    """Whether the CPU backend would, for a root."""
    return sparse_root.suits(index, make_shards(index, 2, True)[0])


# So that a test's table takes a road that it would otherwise not.
tracking_larger_nodes = mock.patch("plboost.backends.cpu.filled._BINS_PER_ENTRY", 3)
reading_sparse_columns = mock.patch("plboost.backends.cpu.sparse.suits", lambda *_: True)
without_bundles = mock.patch("plboost.backends.cpu.bundles._FEWEST_TREES", float("inf"))
with_large_sums = mock.patch("plboost.tree.scale._MEAN_BITS", 16)


def tracked_slots(backend):
    """Whether the CPU backend knows which bins of each slot are filled."""
    return backend._filled.is_tracked


class Trainer:
    """The real grower on a real backend, a round at a time."""

    def __init__(self, task, grower, backend):
        self.task, self.grower, self.backend = task, grower, backend
        self.scales, self.trees = [Scale()] * len(task.scores), []

    def grow_round(self):
        """Per output: its tree, and the factors that made integers of its gradients and Hessians."""
        self.backend.start_round()
        for output, scale in enumerate(self.scales):
            scale, magnitudes = quantize(self.backend, output, scale, self.task.targets.global_copies())
            self.scales[output], totals = scale, self.backend.start_tree()
            self.trees.append(
                self.grower.grow(self.backend, output, scale, totals, chance_gain=magnitudes.chance_gain)
            )
            yield self.trees[-1], (2.0**scale.grad, 2.0**scale.hess)

    def forest(self):
        return compacted(make_forest(self.trees, self.task.index))


@contextmanager
def open_trainer(task, in_batches=False, **given):
    params, context = params_of(**given), RunContext.of(check_options(given))
    grower = Grower(task.index, params, most_histograms=context.max_cached_hist_node)
    train = Rows(task.index, task.targets, task.scores.copy())
    valid = Rows(task.valid_index, Targets(np.zeros((1, task.valid_index.n_rows))), task.valid_scores.copy())
    workload = Workload(task.objective, train, valid, grower.n_slots, counts_rows(params))
    with ThreadPool(context.n_threads) as pool, open_backend(workload, pool, context.device) as backend:
        yield Trainer(task, grower, Recorder(backend) if in_batches else backend)


def forest_of(cuts, trees):
    """Each tree is a list of nodes: dicts of the file's fields, with `set` for `cut` in a categorical split."""
    flat, sets = [node for tree in trees for node in tree], []
    nodes = np.zeros(len(flat), NODE)
    nodes["feature"] = nodes["left"] = -1
    for at, node in enumerate(flat):
        for name in node.keys() - {"set"}:
            nodes[name][at] = node[name]
        if "set" in node:
            nodes["cut"][at] = len(sets)
            sets.append(node["set"])
    tree_starts, set_starts = (np.cumsum([0, *map(len, parts)]) for parts in (trees, sets))
    return Forest(cuts, nodes, tree_starts, set_starts, np.array([b for bins in sets for b in bins], np.int32))


@contextmanager
def open_method(kind, forest, frame):
    """A `Sweep` or a `Walk`, and readers of the frame for it."""
    used = np.setdiff1d(forest.nodes["feature"], [-1])
    columns = matched(forest.cuts, frame)
    readers, _owners = Binner([forest.cuts[at] for at in used]).bind([columns[at] for at in used])
    yield kind(forest, used), readers


def scores_of(forest, base_scores, frame):
    return Scorer(forest, base_scores).scores(matched(forest.cuts, frame))


def leaves_of(forest, frame):
    return Scorer(forest, np.zeros(1)).leaves(matched(forest.cuts, frame))
