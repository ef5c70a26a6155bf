// cutline opt: runs chosen passes on a graph's text form.
#pragma once

namespace CLI {
class App;
}

namespace cutline {

// The command runs from within app.parse(), and fails by throwing an Error.
void add_opt_command(CLI::App& app);

}  // namespace cutline
