#include "compiler/codegen/cpu/turned_tiles.h"

#include "compiler/codegen/cpu/shuffles.h"

namespace cutline::codegen {

using kernel::kTransposedRun;

TurnedTiles::TurnedTiles(const Body& body, int64_t vectors)
    : body_(body), code_(body.code()), vectors_(vectors) {
  if (body.geometry().lanes != kTransposedRun) return;
  for (const InstrId load : transposed_loads(body.kernel())) {
    if (!body.kernel().instrs[load].as<kernel::Load>()->in_runs) continue;
    tiles_[load] = code_.stack_array(stored_type(load), body.geometry().rows_per_group.fixed * vectors);
  }
}

void TurnedTiles::fill(const Scope& group, Val first_vector) {
  if (tiles_.empty()) return;
  const kernel::Geometry& geometry = body_.geometry();
  first_row_ = body_.first_row(group.group);
  first_vector_ = first_vector;
  const Val end = binary<mlir::arith::MinSIOp>(first_vector + vectors_, body_.vectors());
  code_.loop(first_vector, end, [&](Val vector) {
    code_.loop(first_row_, body_.end_row(first_row_), body_.index(kTransposedRun), {},
               [&](Val row, const Vals&) {
                 Scope corner = group;
                 corner.row = row;
                 corner.vector = vector;
                 const bool is_ragged =
                     !divides(kTransposedRun, geometry.rows) || !divides(kTransposedRun, geometry.columns);
                 const Val is_whole =
                     (row + kTransposedRun <= body_.rows()) & (vector < body_.columns() / kTransposedRun);
                 code_.when(is_ragged ? is_whole : Val{}, [&] { turn_square(corner); });
                 if (is_ragged) code_.when(~is_whole, [&] { gather_square(corner); });
                 return Vals{};
               });
  });
}

void TurnedTiles::fetch(Scope& scope) const {
  for (const auto& [load, tile] : tiles_) {
    scope.values[load] =
        body_.scalars().from_memory(code_.load(place(load, scope.row, scope.vector), stored_type(load)),
                                    body_.kernel().instrs[load].type);
  }
}

Val TurnedTiles::place(InstrId load, Val row, Val vector) const {
  return code_.element_pointer(tiles_.at(load), stored_type(load),
                               (row - first_row_) * vectors_ + (vector - first_vector_));
}

mlir::Type TurnedTiles::stored_type(InstrId load) const {
  return mlir::VectorType::get({kTransposedRun},
                               body_.scalars().memory_type(body_.kernel().instrs[load].type));
}

void TurnedTiles::turn_square(const Scope& corner) const {
  for (const auto& [load, tile] : tiles_) {
    const kernel::Instr& instr = body_.kernel().instrs[load];
    Scope scope = corner;
    body_.evaluate(scope, instr.operands);
    const mlir::Type element = body_.scalars().memory_type(instr.type);
    Vals columns;
    for (int lane = 0; lane < kTransposedRun; ++lane) {
      const Val top = scope.values[instr.operands[0]].lane(lane);
      columns.push_back(
          code_.load(code_.element_pointer(body_.base_of(load), element, top), stored_type(load)));
    }
    const Vals rows = transposed(std::move(columns));
    for (int row = 0; row < kTransposedRun; ++row)
      code_.store(place(load, corner.row + row, corner.vector), rows[row]);
  }
}

void TurnedTiles::gather_square(const Scope& corner) const {
  const Val end = binary<mlir::arith::MinSIOp>(corner.row + kTransposedRun, body_.rows());
  code_.loop(corner.row, end, [&](Val row) {
    Scope scope = body_.at_vector(corner, corner.vector, true);
    scope.row = row;
    for (const auto& [load, tile] : tiles_) {
      body_.evaluate(scope, body_.kernel().instrs[load].operands);
      code_.store(place(load, row, corner.vector), body_.load_unconverted(scope, load));
    }
  });
}

}  // namespace cutline::codegen
