// The transposed loads of one task, turned round in squares and kept on the stack until their rows come.
#pragma once

#include "compiler/codegen/body.h"

namespace cutline::codegen {

class TurnedTiles {
 public:
  // A tile has a group's rows, and `vectors` vectors of each.
  TurnedTiles(const Body& body, int64_t vectors);

  void fill(const Scope& group, Val first_vector);
  // Gives the scope its vector of each tile.
  void fetch(Scope& scope) const;

 private:
  Val place(InstrId load, Val row, Val vector) const;
  mlir::Type stored_type(InstrId load) const;
  void turn_square(const Scope& corner) const;
  void gather_square(const Scope& corner) const;

  const Body& body_;
  Code& code_;
  int64_t vectors_;
  std::map<InstrId, Val> tiles_;
  Val first_row_, first_vector_;
};

}  // namespace cutline::codegen
