// The plans of a page, as JSON. drawing/model.js is the reader, and names each field.
//
// Plans share most of their nodes, tensors and kernels, so these are rows in common tables, in the user's
// terms. Each plan's schedule is a document of its own, which the page parses only when it is picked.
#pragma once

#include <string>
#include <unordered_map>
#include <vector>

#include "passes/plan.h"

namespace cutline {
struct Trace;
}

namespace cutline::viewer {

enum class PlanRole : uint8_t { Chosen, Everything, Pytorch, Frontier, DistanceBase };

// Distinct JSON texts, numbered in order of arrival.
class Rows {
 public:
  int add(std::string row);
  int size() const { return static_cast<int>(rows_.size()); }
  const std::string& operator[](int number) const { return *rows_[number]; }
  // A JSON array of them all.
  std::string json() const;

 private:
  std::unordered_map<std::string, int> numbers_;
  std::vector<const std::string*> rows_;
};

struct Tables {
  Rows nodes, tensors, kernels, notes, texts, schedules;
  // For each kernel, the texts of its code.
  std::vector<std::string> code;
};

class PageData {
 public:
  PageData(const Plan& chosen, bool with_code);

  void add(PlanRole role, const Plan& plan);

  std::string tables_json() const;
  // The chosen plan's is the first.
  const Rows& schedules() const { return tables_.schedules; }

 private:
  std::string name_, device_;
  bool with_code_;
  Tables tables_;
  std::vector<std::string> plans_;
};

}  // namespace cutline::viewer
