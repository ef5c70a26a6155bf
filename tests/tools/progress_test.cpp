#include "tools/cli/progress.h"

#include <cstdlib>
#include <string>

#include <fcntl.h>
#include <unistd.h>

#include "runtime/files.h"

namespace cutline {
namespace {

// Makes standard error a terminal while it lives.
class Terminal {
 public:
  Terminal() {
    REQUIRE(::unlockpt(screen_.get()) == 0);
    const FileDescriptor device(::open(::ptsname(screen_.get()), O_WRONLY | O_NOCTTY));
    REQUIRE(::dup2(device.get(), STDERR_FILENO) >= 0);
  }
  ~Terminal() { ::dup2(earlier_.get(), STDERR_FILENO); }

  std::string read_through(std::string_view end) const {
    std::string text;
    for (char next = 0; !text.ends_with(end) && ::read(screen_.get(), &next, 1) == 1;) text += next;
    return text;
  }

 private:
  FileDescriptor screen_{::posix_openpt(O_RDWR | O_NOCTTY)}, earlier_{::dup(STDERR_FILENO)};
};

TEST_CASE("long work shows on a terminal, and is then wiped") {
  const Terminal terminal;
  const std::string shown = with_progress("waiting", [&] { return terminal.read_through(" s"); });
  CHECK(shown == "\rcutline: waiting, 1 s");
  CHECK(terminal.read_through(" \r").ends_with("\r" + std::string(shown.size() - 1, ' ') + "\r"));
}

}  // namespace
}  // namespace cutline
