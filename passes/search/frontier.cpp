#include "passes/search/frontier.h"

#include <algorithm>
#include <limits>

#include <boost/container_hash/hash.hpp>

#include "compiler/ir/text.h"
#include "compiler/ir/verify.h"
#include "passes/legalize/legalize.h"
#include "runtime/error.h"

namespace cutline {
namespace {

bool has_default_cut(const CutOptions& options) {
  const CutOptions defaults;
  return options.model == defaults.model && options.base() == defaults.base() &&
         options.objective == defaults.objective && !options.saved_bytes && !options.peak_memory;
}

size_t structure_of(const Graph& graph) {
  size_t hash = graph.values.size();
  for (const Node& node : graph.nodes) {
    boost::hash_combine(hash, node.op.index());
    boost::hash_combine(hash, node.operands);
  }
  return hash;
}

void add_unless_beaten(std::vector<Frontier::Offer>& front, Frontier::Offer offer) {
  const auto covers = [](const Frontier::Offer& a, const Frontier::Offer& b) {
    return a.totals.peak_bytes <= b.totals.peak_bytes && a.totals.saved_bytes <= b.totals.saved_bytes &&
           a.totals.memory.host <= b.totals.memory.host && a.rank <= b.rank;
  };
  if (std::ranges::any_of(front, [&](const auto& old) { return covers(old, offer); })) return;
  std::erase_if(front, [&](const auto& old) { return covers(offer, old); });
  front.push_back(std::move(offer));
}

}  // namespace

Frontier::Frontier(std::vector<Proposal> proposals, CutOptions options, const Device& device,
                   const Trace* trace)
    : proposals_(std::move(proposals)),
      options_(std::move(options)),
      device_(device),
      hardware_(options_.target.value_or(device.target), device),
      trace_(trace) {
  options_.peak_memory.reset();
  for (Proposal& proposal : proposals_) {
    Entry& plain = families_.emplace_back(1).front();
    plain = {{.write = [graph = proposal.graph] { return graph; }}, &proposal, &plain};
    last_plain_ = &plain;
    for (Family& family : proposal.families) {
      std::vector<Entry>& entries = families_.emplace_back();
      for (Form& form : family) entries.push_back({std::move(form), &proposal, &plain});
    }
  }
}

std::variant<Plan, Refusal> Frontier::pick(std::optional<int64_t> peak) && {
  if (std::optional<Found> best = best_within(peak))
    return plan_of(*std::move(best), peak, /*takes_graph=*/true);
  return refuse(peak);
}

std::variant<Plan, Refusal> Frontier::pick(std::optional<int64_t> peak) & {
  if (std::optional<Found> best = best_within(peak)) return plan_of(*std::move(best), peak);
  return refuse(peak);
}

std::variant<std::vector<FrontierPoint>, Refusal> Frontier::points() {
  std::vector<Found> all;
  for (std::vector<Entry>& family : families_) {
    for (Entry& entry : family) {
      if (!open(entry)) continue;
      for (Choice& choice : entry.partitioner->frontier()) all.push_back(ranked(entry, std::move(choice)));
    }
  }
  if (all.empty()) return refuse(std::nullopt);
  std::ranges::stable_sort(
      all, {}, [](const Found& one) { return std::pair(one.choice.totals.peak_bytes, one.rank); });
  std::vector<FrontierPoint> front;
  const Rank* best = nullptr;
  for (auto& [entry, choice, rank] : all) {
    if (best && *best <= rank) continue;
    best = &rank;
    choice.totals.recomputed_flops += entry->form.repeated_flops;
    front.push_back({std::move(choice), entry->legal, {entry->form.chunked, entry->proposal->kept_whole}});
  }
  return front;
}

std::vector<Frontier::Offer> Frontier::offers() {
  std::vector<Offer> front;
  for (size_t family = 0; family < families_.size(); ++family) {
    for (size_t member = 0; member < families_[family].size(); ++member) {
      Entry& entry = families_[family][member];
      if (!open(entry)) continue;
      const size_t structure = structure_of(*entry.legal);
      for (Candidate& one : entry.partitioner->candidates()) {
        add_unless_beaten(front, {one.totals, with_form(one.rank, entry.form), family, member,
                                  std::move(one.recipe), structure});
      }
      close(entry);
    }
  }
  return front;
}

std::optional<std::vector<Frontier::Offer>> Frontier::offers_like(const std::vector<Offer>& earlier) {
  std::vector<Offer> front;
  Entry* last = nullptr;
  size_t structure = 0;
  for (Offer offer : earlier) {
    if (offer.family >= families_.size() || offer.member >= families_[offer.family].size())
      return std::nullopt;
    Entry& entry = families_[offer.family][offer.member];
    if (&entry != last) {
      if (last) close(*last);
      last = &entry;
      if (!open(entry)) return std::nullopt;
      structure = structure_of(*entry.legal);
    }
    if (structure != offer.structure) return std::nullopt;
    const std::optional<Candidate> priced = entry.partitioner->candidate(offer.recipe);
    if (!priced) return std::nullopt;
    offer.totals = priced->totals;
    offer.rank = with_form(priced->rank, entry.form);
    add_unless_beaten(front, std::move(offer));
  }
  return front;
}

// The search's memory may count towards the caller's budget.
void Frontier::close(Entry& entry) { entry = {std::move(entry.form), entry.proposal, entry.plain}; }

Plan Frontier::plan_of(const Offer& offer) {
  Entry& entry = families_.at(offer.family).at(offer.member);
  ensure(open(*entry.plain) && open(entry), "an offer has no plan");
  return plan_of(ranked(entry, entry.partitioner->evaluate(offer.recipe)), offer.totals.peak_bytes);
}

Partitioner* Frontier::open(Entry& entry) const {
  if (entry.is_opened) return entry.partitioner.get();
  if (const std::shared_ptr<const Graph> graph = entry.form.write()) {
    if (&entry != entry.plain) verify(*graph, "chunk");
    entry.legal = std::make_shared<Graph>(legalize(*graph, hardware_));
    verify(*entry.legal, "legalize");
    auto partitioner = std::make_unique<Partitioner>(*entry.legal, hardware_, device_, options_, trace_);
    // Marks that agree on the plain graph may conflict once a loop stands for several nodes.
    const std::optional<std::string> conflict = partitioner->conflict();
    if (conflict && &entry == entry.plain) throw UserError("{}", *conflict);
    if (&entry == entry.plain) check_host_memory(*partitioner, options_);
    if (!conflict && partitioner->required_host_bytes() <= options_.host_memory)
      entry.partitioner = std::move(partitioner);
  }
  entry.is_opened = true;
  return entry.partitioner.get();
}

Rank Frontier::with_form(Rank rank, const Form& form) const {
  rank.broken_marks += form.broken_marks;
  if (options_.objective == Objective::Flops) rank.flops += form.repeated_flops;
  return rank;
}

Frontier::Found Frontier::ranked(Entry& entry, Choice choice) const {
  const Rank rank = with_form(entry.partitioner->rank(choice), entry.form);
  return {&entry, std::move(choice), rank};
}

std::optional<Frontier::Found> Frontier::best_within(std::optional<int64_t> peak) {
  const bool wants_smallest = peak == kSmallestPeak;
  const auto standing = [&](const Found& one) {
    return std::pair(wants_smallest ? one.choice.totals.peak_bytes : 0, one.rank);
  };
  std::optional<Found> best;
  std::optional<Rank> best_of_proposal;
  int64_t most_peak = peak && !wants_smallest ? *peak : std::numeric_limits<int64_t>::max();
  for (std::vector<Entry>& family : families_) {
    if (!family.empty() && &family[0] == family[0].plain) best_of_proposal.reset();
    for (size_t i = 0; i < family.size(); ++i) {
      // The leanest comes first, so that its peak rules the others out.
      Entry& entry = family[wants_smallest ? family.size() - 1 - i : i];
      if (entry.form.least_peak > most_peak || !open(entry)) continue;
      // A budget only slows a form down, and the rest of its family are slower still.
      if (best_of_proposal && peak && !wants_smallest &&
          *best_of_proposal < ranked(entry, entry.partitioner->without_budget()).rank)
        break;
      Found found = ranked(entry, entry.partitioner->pick(peak));
      if (!fits(found.choice.totals, peak, options_.saved_bytes)) continue;
      // A cut that the user's distance base made slow is theirs to see, and no reason to chunk.
      if (&entry == entry.plain && !peak && !options_.saved_bytes && !has_default_cut(options_) &&
          families_.size() > 1)
        found.rank.seconds = std::min(found.rank.seconds, entry.partitioner->default_cut().totals.seconds);
      best_of_proposal = std::min(found.rank, best_of_proposal.value_or(found.rank));
      if (!best || standing(found) < standing(*best)) best = std::move(found);
      if (wants_smallest) most_peak = best->choice.totals.peak_bytes;
    }
  }
  return best;
}

Plan Frontier::plan_of(Found found, std::optional<int64_t> peak, bool takes_graph) const {
  const Entry& entry = *found.entry;
  Plan plan{std::move(found.choice), {}, hardware_.target, device_, options_};
  plan.options.peak_memory = peak;
  plan.options.dump = nullptr;
  plan.totals.recomputed_flops += entry.form.repeated_flops;
  plan.saving_everything = entry.plain->partitioner->saving_everything().totals;
  if (!has_default_cut(plan.options)) plan.default_cut = entry.plain->partitioner->default_cut().totals;
  plan.chunks = {entry.form.chunked, entry.proposal->kept_whole};
  plan.contractions = entry.proposal->contractions;
  if (options_.dump && &entry != entry.plain) options_.dump("chunk", to_text(*entry.form.write()));
  plan.graph = takes_graph ? std::move(*entry.legal) : Graph(*entry.legal);
  return plan;
}

Refusal Frontier::refuse(std::optional<int64_t> peak) {
  std::optional<Found> nearest = peak ? best_within(kSmallestPeak) : std::nullopt;
  if (!nearest) {
    // No form saves little enough. The last proposal is the one that spares memory.
    Entry& plain = *last_plain_;
    nearest = ranked(plain, plain.partitioner->pick(std::nullopt));
  }
  CutOptions asked = options_;
  asked.peak_memory = peak;
  Refusal refusal = refusal_of(nearest->entry->partitioner->problem(), asked, nearest->choice);
  refusal.message += "\n" + kept_whole_lines(nearest->entry->proposal->kept_whole);
  refusal.message.pop_back();
  return refusal;
}

}  // namespace cutline
