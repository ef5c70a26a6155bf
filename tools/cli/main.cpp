// The cutline command. Results go to standard output and messages to standard error.
#include <csignal>
#include <cstdio>
#include <iostream>
#include <new>

#include <CLI/CLI.hpp>

#include "runtime/error.h"
#include "tools/cli/compile_command.h"
#include "tools/cli/opt_command.h"
#include "tools/cli/partition_command.h"
#include "tools/cli/run_command.h"
#include "tools/cli/view_command.h"

namespace cutline {
namespace {

enum ExitStatus : int { Done = 0, Failed = 1, WrongInput = 2, OverBudget = 3 };

int report(ExitStatus status, const char* message) {
  std::fflush(stdout);
  std::fprintf(stderr, "cutline: %s\n", message);
  return status;
}

// CLI11 would answer a misspelt command with "A subcommand is required".
void check_command_name(CLI::App& app, std::string_view name) {
  std::string names;
  for (const CLI::App* command : app.get_subcommands({})) {
    if (name == command->get_name()) return;
    names += (names.empty() ? "" : ", ") + command->get_name();
  }
  throw UserError("there is no command '{}'; the commands are {}", name, names);
}

int run_command(int argc, char** argv) {
  CLI::App app("Chooses what a training step saves and recomputes, and compiles it to fused kernels.",
               "cutline");
  app.set_version_flag("--version", "cutline " CUTLINE_VERSION);
  app.require_subcommand(1);
  add_partition_command(app);
  add_compile_command(app);
  add_run_command(app);
  add_view_command(app);
  add_opt_command(app);

  // Set after the commands are added, since they would inherit it.
  app.footer(
      "'cutline COMMAND --help' gives a command's options and an example.\n"
      "Exit status: 0 done, 2 wrong input or options, 3 the budget cannot be met, 1 anything else.");

  if (argc < 2) {
    std::cerr << app.help();
    return WrongInput;
  }
  if (argv[1][0] != '-') check_command_name(app, argv[1]);
  try {
    app.parse(argc, argv);
  } catch (const CLI::Success& request) {
    app.exit(request);
  } catch (const CLI::ParseError& error) {
    const auto commands = app.get_subcommands();
    throw UserError("{}\nSee 'cutline {}--help'.", error.what(),
                    commands.empty() ? "" : commands[0]->get_name() + " ");
  }
  if (!std::cout.flush() || std::fflush(stdout) != 0 || std::ferror(stdout)) {
    throw SystemError("cannot write to standard output");
  }
  return Done;
}

}  // namespace
}  // namespace cutline

int main(int argc, char** argv) {
  using namespace cutline;
  // A limit on file size then fails the write, which cleans up after itself, instead of ending the process.
  std::signal(SIGXFSZ, SIG_IGN);
  try {
    return run_command(argc, argv);
  } catch (const UserError& error) {
    return report(WrongInput, error.what());
  } catch (const BudgetError& error) {
    return report(OverBudget, error.what());
  } catch (const std::bad_alloc&) {
    return report(Failed, "out of memory");
  } catch (const std::exception& error) {
    return report(Failed, error.what());
  }
}
