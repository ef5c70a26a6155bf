#include "runtime/files.h"

#include <atomic>
#include <csignal>
#include <thread>

#include <sys/resource.h>

#include "runtime/error.h"
#include "runtime/kernel_cache.h"
#include "tests/support/catch.h"
#include "tests/support/scratch_directory.h"

namespace cutline::testing {
namespace {

namespace fs = std::filesystem;

// While this lives, writing more than 16 bytes to a file fails, as it would on a full disk.
class FullDisk {
 public:
  FullDisk() : handler_(std::signal(SIGXFSZ, SIG_IGN)) {
    ::getrlimit(RLIMIT_FSIZE, &earlier_);
    const rlimit small{16, earlier_.rlim_max};
    ::setrlimit(RLIMIT_FSIZE, &small);
  }
  ~FullDisk() {
    ::setrlimit(RLIMIT_FSIZE, &earlier_);
    std::signal(SIGXFSZ, handler_);
  }

 private:
  void (*handler_)(int);
  rlimit earlier_{};
};

}  // namespace

TEST_CASE("a failed write leaves the earlier file whole") {
  const ScratchDirectory scratch;
  write_file(scratch / "out", "earlier");
  const std::string message = message_of<SystemError>([&] {
    const FullDisk full;
    write_file(scratch / "out", std::string(100, 'x'));
  });
  CHECK_THAT(message, mentions("cannot write"));
  CHECK(read_file(scratch / "out") == "earlier");
  CHECK(scratch.entry_count() == 1);
}

TEST_CASE("writing keeps links and permissions") {
  const ScratchDirectory scratch;
  write_file(scratch / "real", "old");
  fs::permissions(scratch / "real", fs::perms::owner_read | fs::perms::owner_write);
  fs::create_symlink("real", scratch / "link");
  write_file(scratch / "link", "new");
  CHECK(read_file(scratch / "real") == "new");
  CHECK(fs::status(scratch / "real").permissions() == (fs::perms::owner_read | fs::perms::owner_write));
}

TEST_CASE("wrong paths and oversized files are the user's errors") {
  const ScratchDirectory scratch;
  write_file(scratch / "file", "12345");
  CHECK_THAT(message_of<UserError>([&] { read_file(scratch / "absent"); }),
             mentions("absent': No such file"));
  CHECK_THAT(message_of<UserError>([&] { read_file(scratch.path()); }), mentions("Is a directory"));
  CHECK_THAT(message_of<UserError>([&] { read_file(scratch / "file", 4); }), mentions("limit of 4 bytes"));
  CHECK_THAT(message_of<UserError>([&] { write_file(scratch / "absent/out", ""); }),
             mentions("No such file"));
  CHECK_THAT(message_of<UserError>([&] { write_file(scratch.path(), ""); }), mentions("Is a directory"));
}

TEST_CASE("the cache gives back what was put") {
  const ScratchDirectory scratch;
  const std::string bytes("a\n\0b", 4);
  KernelCache(scratch / "new").put("ab12", bytes);
  CHECK(KernelCache(scratch / "new").get("ab12") == bytes);
  CHECK_FALSE(KernelCache(scratch / "new").get("ab13"));
  CHECK_THROWS_AS(KernelCache(scratch / "new").get("../x"), InternalError);
}

TEST_CASE("a damaged cache entry is a miss until it is put again") {
  const ScratchDirectory scratch;
  const KernelCache cache(scratch.path());
  cache.put("ab", "kernel");
  const fs::path file = scratch / "kernels/ab";
  const std::string whole = read_file(file);
  for (const std::string& damaged : {std::string(), whole.substr(0, 5), whole.substr(0, whole.size() - 1),
                                     whole + "x", whole.substr(0, whole.size() - 1) + "L"}) {
    write_file(file, damaged);
    CHECK_FALSE(cache.get("ab"));
  }
  cache.put("ab", "kernel");
  CHECK(cache.get("ab") == "kernel");
}

TEST_CASE("a full cache drops the entries unused for longest, and no other file") {
  const ScratchDirectory scratch;
  const KernelCache cache(scratch.path(), 2500);
  const std::string bytes(1000, 'k');
  cache.put("aa", bytes);
  cache.put("bb", bytes);
  write_file(scratch / "kernels/cafe", bytes);
  const auto now = fs::file_time_type::clock::now();
  fs::last_write_time(scratch / "kernels/cafe", now - std::chrono::hours(3));
  fs::last_write_time(scratch / "kernels/aa", now - std::chrono::hours(2));
  fs::last_write_time(scratch / "kernels/bb", now - std::chrono::hours(1));
  CHECK(cache.get("aa"));
  cache.put("cc", bytes);
  CHECK(cache.get("aa"));
  CHECK_FALSE(cache.get("bb"));
  CHECK(cache.get("cc"));
  CHECK(fs::exists(scratch / "kernels/cafe"));
}

TEST_CASE("a cache that cannot be written is no error") {
  const ScratchDirectory scratch;
  write_file(scratch / "file", "");
  for (const fs::path& directory : {scratch / "file", fs::path()}) {
    KernelCache(directory).put("ab", "kernel");
    CHECK_FALSE(KernelCache(directory).get("ab"));
  }
  {
    const FullDisk full;
    KernelCache(scratch.path()).put("ab", "kernel");
  }
  CHECK(fs::is_empty(scratch / "kernels"));
}

TEST_CASE("readers of a shared cache see whole entries") {
  const ScratchDirectory scratch;
  const KernelCache cache(scratch.path());
  const std::string bytes(20'000, 'k');
  std::atomic<int> hits = 0;
  const auto work = [&] {
    for (int i = 0; i < 30; ++i) {
      cache.put("ab", bytes);
      hits += cache.get("ab") == bytes;
    }
  };
  for (std::thread& thread : std::array{std::thread(work), std::thread(work), std::thread(work)})
    thread.join();
  CHECK(hits == 90);
}

}  // namespace cutline::testing
