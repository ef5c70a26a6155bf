#include "passes/rewrite/chunk/variants.h"

#include <algorithm>
#include <ranges>

namespace cutline::chunk {
namespace {

// Every plan holds the gradients. What is smaller than they are by these factors hardly moves the peak.
constexpr int64_t kNegligibleValue = 32, kNegligibleChunk = 8;
// A sublayer's widest chunk is this many times smaller than its stream. Its loop holds a few at once.
constexpr int64_t kSharesOfStream[] = {2, 16};
// Matmul libraries work in tiles of about this many rows.
constexpr int64_t kRowTile = 16;
// Each variant costs a search of the whole graph, so larger graphs get fewer.
constexpr size_t kSmallGraph = 600, kMediumGraph = 6000;

int64_t result_bytes(const Graph& graph) {
  int64_t bytes = 0;
  for (const auto* results : {&graph.outputs, &graph.gradients}) {
    for (const NamedValue& result : *results)
      bytes = std::min(bytes + graph.type(result.value).bytes(), int64_t{1} << 60);
  }
  return bytes;
}

int64_t chunk_bytes(const Graph& graph, const Region& region, int64_t height) {
  return graph.type(region.seed).bytes() / region.rows * height;
}

int64_t summed_bytes(const Graph& graph, const RowLoop& loop) {
  int64_t bytes = 0;
  for (const ValueId value : loop.exports) {
    const TensorType& type = graph.type(value);
    if (loop.nodes.at(graph.values[value].producer).flow == Flow::Summed)
      bytes += type.elements() * size_of(arithmetic_type(type.dtype));
  }
  return bytes;
}

// The heights that make 2, 4, 8, ... nearly equal chunks, or with `fine` 2, 3, 4, 6, 8, ...
std::vector<int64_t> heights_of(const Graph& graph, const Region& region, int64_t least_bytes, bool fine) {
  const int64_t tile = region.batched || region.rows < 4 * kRowTile ? 1 : kRowTile;
  std::vector<int64_t> heights;
  for (int64_t chunks = 2; heights.empty() || heights.back() > tile;) {
    const int64_t height = round_up(ceil_div(region.rows, chunks), tile);
    if (heights.empty() || height < heights.back()) heights.push_back(height);
    if (chunk_bytes(graph, region, height) <= least_bytes) break;
    chunks = !fine ? chunks * 2 : chunks % 3 == 0 ? chunks / 3 * 4 : chunks / 2 * 3;
  }
  return heights;
}

// At most `count`, evenly spread, the last among them.
Variants thinned(Variants family, size_t count) {
  if (family.size() <= count) return family;
  Variants few;
  for (size_t i = 1; i <= count; ++i) few.push_back(std::move(family[i * family.size() / count - 1]));
  return few;
}

// The first region sets the size of a chunk, and each of the others takes the tallest that is no larger.
Variants family_of(const Graph& graph, std::span<const Region> regions, bool joint) {
  const bool fine = graph.nodes.size() <= kSmallGraph;
  const int64_t least_bytes = result_bytes(graph) / kNegligibleChunk;
  Variants family;
  for (const int64_t first : heights_of(graph, regions[0], least_bytes, fine)) {
    Variant& variant = family.emplace_back();
    for (const Region& region : regions) {
      const int64_t height = heights_of(graph, region, chunk_bytes(graph, regions[0], first), fine).back();
      variant.push_back({&region, height, joint && region.joint});
    }
  }
  return family;
}

// The regions that are about as large as the largest, such as a model's heads.
std::span<const Region> largest(const Graph& graph, const std::vector<Region>& regions) {
  const auto bytes = [&](const Region& region) { return graph.type(region.seed).bytes(); };
  return {regions.begin(), std::ranges::find_if(regions, [&](const Region& each) {
            return bytes(each) <= bytes(regions[0]) / 2;
          })};
}

bool has_joint(std::span<const Region> regions) {
  return std::ranges::any_of(regions, [](const Region& region) { return region.joint.has_value(); });
}

// A budget must not lose a choice that there is without one.
std::vector<Variants> with_speed(const Graph& graph, const std::vector<Region>& regions,
                                 std::vector<Variants> families) {
  for (Variants& family : variants_for_speed(graph, regions)) {
    if (families.empty() || families[0][0] != family[0]) families.push_back(std::move(family));
  }
  return families;
}

}  // namespace

int64_t least_chunked_bytes(const Graph& graph) { return result_bytes(graph) / kNegligibleValue; }

std::vector<Variants> variants_for_memory(const Graph& graph, const std::vector<Region>& regions) {
  if (regions.empty()) return {};
  const size_t nodes = graph.nodes.size(), count = nodes <= kSmallGraph ? 16 : nodes <= kMediumGraph ? 6 : 3;
  const std::span<const Region> heads = largest(graph, regions);
  std::vector<Variants> families{thinned(family_of(graph, heads, true), count)};
  if (heads.size() < regions.size()) families.push_back(thinned(family_of(graph, regions, true), count / 3));
  // Two loops hold the same sums as one, but not from forward on. That counts only if forward goes on.
  if (std::ranges::any_of(heads, [](const Region& head) { return head.joint && !head.ends_forward; }))
    families.push_back(thinned(family_of(graph, heads, false), count / 3));
  return with_speed(graph, regions, std::move(families));
}

Variants variants_of_sublayers(const Graph& graph, const Sublayers& sublayers,
                               const std::vector<Region>& regions) {
  std::vector<const Region*> chosen;
  std::set<NodeId> taken;
  for (const Region& sublayer : sublayers.found) {
    chosen.push_back(&sublayer);
    for (const RowLoop* loop : {&sublayer.forward, &sublayer.backward}) {
      for (const auto& [id, split] : loop->nodes) {
        if (graph.nodes[id].kind() != OpKind::View) taken.insert(id);
      }
    }
  }
  const auto is_free = [&](const RowLoop& loop) {
    return std::ranges::none_of(loop.nodes, [&](const auto& each) { return taken.contains(each.first); });
  };
  for (const Region& region : regions) {
    if (region.joint || (is_free(region.forward) && is_free(region.backward))) chosen.push_back(&region);
  }
  Variants family;
  for (const int64_t share : kSharesOfStream | std::views::drop(graph.nodes.size() > kMediumGraph ? 1 : 0)) {
    const int64_t most_bytes = std::max(sublayers.stream_bytes / share, least_chunked_bytes(graph));
    Variant variant;
    for (const Region* region : chosen)
      variant.push_back(
          {region, heights_of(graph, *region, most_bytes, false).back(), region->joint.has_value()});
    if (family.empty() || family.back() != variant) family.push_back(std::move(variant));
  }
  return family;
}

std::vector<Variants> variants_for_saving(const Graph& graph, const std::vector<Region>& regions) {
  std::vector<Variants> families;
  if (!regions.empty() && has_joint(largest(graph, regions)))
    families.push_back({family_of(graph, largest(graph, regions), true).front()});
  return with_speed(graph, regions, std::move(families));
}

std::vector<Variants> variants_for_speed(const Graph& graph, const std::vector<Region>& regions) {
  Variant variant;
  for (const Region& region : regions) {
    // Two trips and the scaling move each sum four times more than one matmul does.
    if (region.joint && graph.type(region.seed).bytes() / 4 > summed_bytes(graph, region.joint->loop))
      variant.push_back({&region, heights_of(graph, region, 0, false).front(), true});
  }
  if (variant.empty()) return {};
  return {{variant}};
}

int64_t least_peak(const Graph& graph, const Variant& variant) {
  int64_t peak = 0;
  for (const auto& [region, height, joint] : variant) {
    const RowLoop& last = joint && region->joint ? region->joint->loop : region->backward;
    const bool has_seed = last.nodes.contains(graph.values[region->seed].producer);
    peak = std::max(peak, chunk_bytes(graph, *region, height) + (has_seed ? summed_bytes(graph, last) : 0));
  }
  return peak;
}

Chunked describe(const Graph& graph, const Chunking& chunking) {
  const Region& region = *chunking.region;
  using enum Chunked::Backward;
  return {.value = graph.label(region.seed),
          .type = graph.type(region.seed),
          .rows = region.rows,
          .chunk_rows = chunking.height,
          .backward = chunking.joint                    ? Scales
                      : region.backward.exports.empty() ? Absent
                                                        : Recomputes};
}

}  // namespace cutline::chunk
