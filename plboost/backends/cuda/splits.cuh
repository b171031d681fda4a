// Finding each node's best split. Whoever includes this sets N_BUCKETS, and defines `search_feature`.
//
// One warp searches one feature of one node, after the histogram subtraction if the node is derived: each lane
// sums a run of bins, a prefix sum gives it all that is to its left, and it scores its own cuts. Then one warp
// for each node picks among the features.
//
// `ids` and `nodes` have two entries for each job: the built node, and the derived one or -1. A slot is the
// histograms of its buckets, one after the other.

constexpr f64 NOISE = 1e-12;  // a gain below this share of the node's own score is rounding error
constexpr f64 TINY = 1e-300;
constexpr i64 BIN_BITS = 0xffff;

struct Sums {
  i64 grad, hess, count;
};
INLINE Sums operator+(Sums a, Sums b) { return {a.grad + b.grad, a.hess + b.hess, a.count + b.count}; }

// One feature's part of a slot.
struct Histogram {
  const i64* words;
  i32 planes;
  INLINE Sums operator[](i32 bin) const {
    const i64* own = words + bin * planes;
    return {own[0], own[1], planes == 3 ? own[2] : 0};
  }
};

INLINE bool is_valid(Sums left, const SplitParams& params, const Node& node) {
  return lesser(left.hess, node.hess - left.hess) >= params.min_hess &&
         (!params.min_count || lesser(left.count, node.count - left.count) >= params.min_count);
}

// The twins of these are `mix` and `draw` in numerics/hashing.py, and `lucky_cut` in backends/protocol.py.
INLINE i32 lucky_cut(const Node& node, i64 feature, i32 n_valid) {
  u64 x = (node.key ^ u64(feature + 16)) + 0x9e3779b97f4a7c15ull + (node.key << 7);
  x = (x ^ (x >> 30)) * 0xbf58476d1ce4e5b9ull;
  x = (x ^ (x >> 27)) * 0x94d049bb133111ebull;
  return i32(i64((x ^ (x >> 31)) >> 11) * (1.0 / 9007199254740992.0) * n_valid);
}

// An integer that orders categories by gradient over Hessian, with the bin in its low bits to settle near ties.
INLINE i64 category_key(Sums sums, i32 bin, const SplitParams& params) {
  const i64 bits = bits_of(f64(sums.grad) / (f64(sums.hess) + params.l2) + 0.0);
  return ((bits < 0 ? bits ^ GREATEST : bits) & ~BIN_BITS) | bin;
}

// Write the keys of the categories that have rows, in order, and return their number. A bitonic sort.
INLINE i32 sort_categories(Histogram histogram, i32 n_bins, const SplitParams& params, i64* keys) {
  __syncwarp();  // the last feature's keys have been read
  i32 n_seen = 0, n_padded = 1;
  for (i32 bin = lane(); bin - lane() < n_bins; bin += 32) {
    const bool is_seen = bin < n_bins && histogram[bin].hess > 0;
    const u32 seen = __ballot_sync(WHOLE_WARP, is_seen);
    if (is_seen) keys[n_seen + __popc(seen & ((1u << lane()) - 1))] = category_key(histogram[bin], bin, params);
    n_seen += __popc(seen);
  }
  while (n_padded < n_seen) n_padded *= 2;
  for (i32 i = n_seen + lane(); i < n_padded; i += 32) keys[i] = GREATEST;
  for (i32 run = 2; run <= n_padded; run *= 2)
    for (i32 gap = run / 2; gap; gap /= 2) {
      __syncwarp();  // the last pass is complete
      for (i32 k = lane(); k < n_padded / 2; k += 32) {
        const i32 i = 2 * k - (k & (gap - 1));
        const i64 a = keys[i], b = keys[i + gap];
        if ((a > b) == !(i & run)) {
          keys[i] = b;
          keys[i + gap] = a;
        }
      }
    }
  __syncwarp();  // the keys are in order
  return n_seen;
}

// Run by a warp. `keys` is scratch space for a feature of categories, and otherwise null.
INLINE void search_feature(Histogram first, i64 bucket_words, i64* keys, const Feature& feature, i64 number,
                           const SplitParams& params, const Node& node, Candidate* out);

// Each node has a bit for each group of features that holds all the features on its path.
KERNEL(256) narrow_groups(const i32* ids, const Node* nodes, const i32* parent_features, i32 n_nodes,
                          const Feature* features, const i32* groups, i32 live_words, u64* live) {
  for (i64 k = thread_number(); k < n_nodes; k += thread_count()) {
    if (ids[k] < 0) continue;
    const i64 parent = nodes[k].parent;
    u64* own = live + i64(ids[k]) * live_words;
    for (i32 word = 0; word < live_words; word++) own[word] = parent < 0 ? ~0ull : 0;
    if (parent < 0) continue;
    const Feature feature = features[parent_features[k]];
    for (i32 at = feature.groups_start; at < feature.groups_stop; at++)
      own[groups[at] >> 6] |= live[parent * live_words + (groups[at] >> 6)] & 1ull << (groups[at] & 63);
  }
}

INLINE bool is_in_live_group(const Feature& feature, const i32* groups, const u64* live) {
  for (i32 at = feature.groups_start; at < feature.groups_stop; at++)
    if (live[groups[at] >> 6] >> (groups[at] & 63) & 1) return true;
  return false;
}

// Run by a warp. The derived node's words are its parent's until its built sibling's come off them.
INLINE void subtract(const i64* built, i64* derived, i32 n_words) {
  for (i32 i = lane(); i < n_words; i += 32) derived[i] -= built[i];
  __syncwarp();  // the difference is complete
}

// `candidates` is (nodes, chosen features). `scratch` has `n_keys` words for each warp of the grid.
KERNEL(128) search_features(const i32* ids, const Node* nodes, i32 n_nodes, const SplitParams* all_params, const bool* allowed,
                            const Feature* features, i32 n_features, const i64* chosen, i32 n_chosen,
                            const i32* groups, i32 live_words, const u64* live, i64* histograms, i32 planes,
                            i64 slot_words, i64* scratch, i32 n_keys, Candidate* candidates) {
  const SplitParams params = *all_params;
  for (i64 task = thread_number() / 32; task < i64(n_nodes) * n_chosen; task += thread_count() / 32) {
    const i64 k = task / n_chosen, number = chosen[task % n_chosen];
    if (ids[k] < 0) continue;
    const Node node = nodes[k];
    const Feature feature = features[number];
    auto words_of = [&](i32 slot) { return histograms + slot * slot_words + feature.offset * planes; };
    // Also for a feature that this node may not use, as its children may.
    for (i64 bucket = 0; bucket < (k & 1) * N_BUCKETS; bucket++) {
      const i64 start = bucket * (slot_words / N_BUCKETS);
      subtract(words_of(nodes[k - 1].slot) + start, words_of(node.slot) + start, feature.n_bins * planes);
    }
    if (node.hess < 2 * params.min_hess || node.count < 2 * params.min_count ||
        (allowed && !allowed[k * n_features + number]) ||
        (live_words && !is_in_live_group(feature, groups, live + i64(ids[k]) * live_words))) {
      if (lane() == 0) candidates[task].merit = 0.0;
      continue;
    }
    i64* keys = feature.is_categorical ? scratch + thread_number() / 32 * n_keys : nullptr;
    search_feature({words_of(node.slot), planes}, slot_words / N_BUCKETS, keys, feature, number, params, node, candidates + task);
  }
}

INLINE void settle_numbers(const Candidate& best, Histogram histogram, i32 n_bins, const Node& node, Split& split) {
  // Where this node has no rows in the next bins, cut in the middle of the gap.
  i32 next = best.cut + 1 + lane();
  while (next < n_bins - 1 && !histogram[next].hess) next += 32;
  next = warp_min(lesser(next, n_bins - 1));
  const bool has_values = best.cut && best.hess > (best.missing_left ? histogram[0].hess : 0);
  split.bin = has_values ? (best.cut + next - 1) / 2 : 0;
  // With no missing values to learn from, they follow the heavier child.
  split.missing_left = histogram[0].hess ? best.missing_left : 2 * best.hess >= node.hess;
}

INLINE void write_category_split(const Candidate& best, Histogram histogram, i32 n_bins, const SplitParams& params, const Node& node,
                          Split& split, u64* set, i32 set_words) {
  // The right child takes missing values and the categories that this node has not seen. If there are no
  // missing values to learn from, it is the heavier one.
  auto is_before_cut = [&](i32 bin) { return category_key(histogram[bin], bin, params) <= best.cut; };
  const bool is_flipped = histogram[0].hess ? is_before_cut(0) : 2 * best.hess > node.hess;
  if (is_flipped) {
    split.left_grad = node.grad - best.grad;
    split.left_hess = node.hess - best.hess;
    split.left_count = params.min_count ? node.count - best.count : 0;
  }
  auto members = [&](i32 bin) -> u64 {
    return __ballot_sync(WHOLE_WARP, bin < n_bins && histogram[bin].hess && is_before_cut(bin) != is_flipped);
  };
  for (i32 word = 0; word < set_words; word++) {
    const u64 low = members(64 * word + lane()), high = members(64 * word + 32 + lane());
    if (lane() == 0) set[word] = low | high << 32;
  }
}

// A block of one warp for each node.
KERNEL(32) pick_splits(const i32* ids, const Node* nodes, const SplitParams* all_params, const Feature* features,
                       const i64* chosen, i32 n_chosen, const Candidate* candidates, const i64* histograms,
                       i32 planes, i64 slot_words, Split* splits, u64* sets, i32 set_words) {
  const i64 k = blockIdx.x;
  if (ids[k] < 0) return;
  const SplitParams params = *all_params;
  const Node node = nodes[k];
  candidates += k * n_chosen;
  f64 merit = 0.0;
  i32 at = n_chosen;
  for (i32 other = lane(); other < n_chosen; other += 32)
    if (candidates[other].merit > merit) {
      merit = candidates[other].merit;
      at = other;
    }
  const f64 top = warp_max(merit);
  at = warp_min(merit == top ? at : n_chosen);

  Split split{};
  split.feature = -1;
  if (top > 0.0) {
    const Candidate best = candidates[at];
    const Feature feature = features[chosen[at]];
    const i64* slot = histograms + node.slot * slot_words + best.bucket * (slot_words / N_BUCKETS);
    const Histogram histogram{slot + feature.offset * planes, planes};
    split.gain = best.gain;
    split.merit = top;
    split.left_grad = best.grad;
    split.left_hess = best.hess;
    split.left_count = best.count;
    split.feature = chosen[at];
    split.is_set = feature.is_categorical;
    if (split.is_set) write_category_split(best, histogram, feature.n_bins, params, node, split, sets + k * set_words, set_words);
    else settle_numbers(best, histogram, feature.n_bins, node, split);
  }
  if (lane() == 0) splits[k] = split;
}
