#define CATCH_CONFIG_RUNNER
#include "tests/support/catch.h"

// NOLINTNEXTLINE(bugprone-exception-escape): a failure of Catch2 itself may end the program.
int main(int argc, char** argv) { return Catch::Session().run(argc, argv); }
