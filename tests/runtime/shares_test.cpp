#include "runtime/shares.h"

#include <algorithm>
#include <thread>

#include "tests/support/catch.h"

namespace cutline::testing {
namespace {

TEST_CASE("a worker begins with its own share, and alone it does them all") {
  Shares shares(11, 2, 3);
  std::vector<int64_t> ends;
  shares.work(1, [&](int64_t begin, int64_t end) { ends.insert(ends.end(), {begin, end}); });
  CHECK(ends == std::vector<int64_t>{4, 6, 6, 8, 8, 10, 10, 11, 0, 2, 2, 4});
}

TEST_CASE("workers together visit each item once") {
  const int64_t count = GENERATE(0, 1, 5, 1000), length = GENERATE(1, 7);
  Shares shares(count, length, 4);
  std::vector<int> visits(count);
  {
    std::vector<std::jthread> threads;
    threads.reserve(shares.workers());
    for (int64_t worker = 0; worker < shares.workers(); ++worker) {
      threads.emplace_back([&, worker] {
        shares.work(worker, [&](int64_t begin, int64_t end) {
          for (; begin < end; ++begin) ++visits[begin];
        });
      });
    }
  }
  CHECK(std::ranges::count(visits, 1) == count);
}

}  // namespace
}  // namespace cutline::testing
