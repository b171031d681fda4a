// Which rows a tree is grown on, and which of them are in which node. The protocol's `Sample` says how rows
// are drawn; the twins of the arithmetic are backends/cpu/sampling.py and numerics/hashing.py.
#include "spans.cuh"

INLINE f64 magnitude_of(Pair pair, f64 balance) {
  const f64 grad = pair.grad, hess = balance * pair.hess;
  return lesser(floor(sqrt(grad * grad + hess * hess)) + 1.0, 2147483647.0);
}

INLINE f64 quick_draw(u64 a, u64 b) {
  u64 x = a ^ b;
  x = (x >> 32) * 0x9e3779b1ull + (x & 0xffffffffull) * 0x85ebca77ull;
  x = ((x ^ (x >> 32)) & 0xffffffffull) * 0xc2b2ae3dull;
  return i32((x >> 1) & 0x7fffffffull) * (1.0 / 2147483648.0);
}

// Add to `stats` the sum of the magnitudes below a threshold, and the number of the others.
KERNEL(256) measure(const Pair* pairs, i64 n_rows, f64 balance, f64 threshold, i64* stats) {
  i64 below = 0, n_above = 0;
  for (i64 row = thread_number(); row < n_rows; row += thread_count()) {
    const f64 magnitude = magnitude_of(pairs[row], balance);
    if (magnitude < threshold) below += i64(magnitude);
    else n_above++;
  }
  warp_add_to(stats, below);
  warp_add_to(stats + 1, n_above);
}

KERNEL(256) take_all_rows(i64 n_rows, u32* order, Span* spans) {
  if (thread_number() == 0) spans[0] = {0, u32(n_rows)};
  for (i64 row = thread_number(); row < n_rows; row += thread_count()) order[row] = row;
}

// Put the drawn rows in the root, and add to `stats` their gradients, their Hessians and their number.
// The root's span starts empty at the front, and the next span, which takes the other rows, at the back.
KERNEL(256) draw_rows(const u64* keys, i64 n_rows, u64 key, f64 rate, f64 balance, f64 threshold, Pair* pairs,
                      u32* order, Span* spans, i64* stats) {
  i64 grad = 0, hess = 0, count = 0;
  auto is_drawn = [&](u32 row) {
    Pair pair = pairs[row];
    const f64 chance = threshold != 0.0 ? lesser(magnitude_of(pair, balance) / threshold, 1.0) : rate;
    if (!(chance > quick_draw(keys[row], key))) return false;
    if (threshold != 0.0) {
      const f64 factor = 1.0 / chance;
      pairs[row] = pair = pack(rint(pair.grad * factor), rint(pair.hess * factor));
    }
    grad += pair.grad;
    hess += pair.hess;
    count++;
    return true;
  };
  const i64 start = n_rows * blockIdx.x / gridDim.x, stop = n_rows * (blockIdx.x + 1) / gridDim.x;
  scatter<8>(start, stop, [](i64 at) { return u32(at); }, is_drawn, order, &spans[0].stop, &spans[1].start);
  warp_add_to(stats, grad);
  warp_add_to(stats + 1, hess);
  warp_add_to(stats + 2, count);
}

// The bins of a slice of rows, as index/pages.py lays them out. `starts` is null if no feature is sparse.
struct Bins {
  const Bin* columns;
  i64 n_rows;
  const i64* starts;
  const u32* entries;
  const Place* places;

  INLINE i32 line_of(i32 feature) const { return places[feature].line; }

  // A row's entries ascend, so a bisection meets the feature's if there is one.
  INLINE i32 sparse_bin(const Place place, i64 row) const {
    const u32* own = entries + starts[row];
    for (u32 low = 0, high = starts[row + 1] - starts[row]; low < high;) {
      const u32 middle = (low + high) >> 1, entry = own[middle];
      if (entry < place.offset) low = middle + 1;
      else if (entry - place.offset >= u32(place.n_bins)) high = middle;
      else return entry - place.offset;
    }
    return place.default_bin;
  }

  INLINE i32 bin(i32 feature, i64 row) const {
    const i32 line = line_of(feature);
    return line < 0 ? sparse_bin(places[feature], row) : columns[line * n_rows + row];
  }
};

INLINE bool goes_left(const Branch& branch, const u64* set, i32 bin) {
  if (branch.is_set) return set[bin >> 6] >> (bin & 63) & 1;
  return bin ? bin <= branch.bin : branch.missing_left;
}

// The children start empty, at the two ends of their parent's span, and grow toward each other.
KERNEL(32) plan_partition(const i32* parents, const Node* nodes, i32 n_parents, i32 fewest_rows, i32 n_blocks,
                          Span* spans, i32* firsts) {
  for (i32 k = lane(); k < n_parents; k += 32) {
    const Span span = spans[parents[k]];
    spans[nodes[k].left] = {span.start, span.start};
    spans[nodes[k].left + 1] = {span.stop, span.stop};
  }
  share_out(parents, 1, n_parents, spans, fewest_rows, n_blocks, firsts);
}

KERNEL(256) partition(const i32* parents, const Node* nodes, const Split* splits, const u64* sets, i32 set_words,
                      i32 n_parents, const i32* firsts, const Bin* columns, i64 n_rows, const i64* starts,
                      const u32* entries, const Place* places, u32* order, Span* spans) {
  if (i32(blockIdx.x) >= firsts[n_parents]) return;
  const Share share = find_share(parents, 1, n_parents, spans, firsts);
  const Split& split = splits[share.k];
  const Branch branch{split.feature, nodes[share.k].left, split.bin, split.is_set, split.missing_left};
  const u64* set = sets + i64(share.k) * set_words;
  const u32* rows = order + half_of(nodes[share.k].depth, n_rows);
  u32 *into = order + half_of(nodes[share.k].depth + 1, n_rows), *front = &spans[branch.left].stop;
  u32* back = &spans[branch.left + 1].start;
  auto row_at = [=](i64 at) { return rows[at]; };
  // A thread's loads of dense bins are all under way at once. Bisections cannot be, so their runs are short.
  const Bins bins{columns, n_rows, starts, entries, places};
  if (const i32 line = bins.line_of(branch.feature); line >= 0) {
    auto passes = [=, own = columns + line * n_rows](u32 row) { return goes_left(branch, set, own[row]); };
    scatter<8>(share.start, share.stop, row_at, passes, into, front, back);
  } else {
    const Place place = places[branch.feature];
    auto passes = [=](u32 row) { return goes_left(branch, set, bins.sparse_bin(place, row)); };
    scatter<2>(share.start, share.stop, row_at, passes, into, front, back);
  }
}

// Neighbouring threads read neighbouring bins and scores, which the rows of a leaf's span are not. Walking
// also serves the rows that were not drawn, and the held-out ones.
INLINE i32 leaf_of(const Branch* tree, const u64* sets, i32 set_words, const Bins& bins, i64 row) {
  for (i32 node = 0;;) {
    const Branch branch = tree[node];
    if (branch.feature < 0) return node;
    node = branch.left + !goes_left(branch, sets + i64(node) * set_words, bins.bin(branch.feature, row));
  }
}

KERNEL(256) find_leaves(const Branch* tree, const u64* sets, i32 set_words, const Bin* columns, i64 n_rows,
                        const i64* starts, const u32* entries, const Place* places, i32* leaves) {
  const Bins bins{columns, n_rows, starts, entries, places};
  for (i64 row = thread_number(); row < n_rows; row += thread_count())
    leaves[row] = leaf_of(tree, sets, set_words, bins, row);
}

KERNEL(256) add_tree(const Branch* tree, const u64* sets, i32 set_words, const Bin* columns, i64 n_rows,
                     const i64* starts, const u32* entries, const Place* places, const f64* values, f64* scores) {
  const Bins bins{columns, n_rows, starts, entries, places};
  for (i64 row = thread_number(); row < n_rows; row += thread_count())
    scores[row] += values[leaf_of(tree, sets, set_words, bins, row)];
}

// `values` is (outputs, nodes). The scores of two outputs are `stride` apart.
KERNEL(256) add_vectors(const Branch* tree, const u64* sets, i32 set_words, const Bin* columns, i64 n_rows,
                        const i64* starts, const u32* entries, const Place* places, const f64* values, i32 n_outputs,
                        i64 n_nodes, f64* scores, i64 stride) {
  const Bins bins{columns, n_rows, starts, entries, places};
  for (i64 row = thread_number(); row < n_rows; row += thread_count()) {
    const i32 leaf = leaf_of(tree, sets, set_words, bins, row);
    for (i32 output = 0; output < n_outputs; output++) scores[output * stride + row] += values[output * n_nodes + leaf];
  }
}
