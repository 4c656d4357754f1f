#include "support/cuda/libraries/multiply.h"

namespace plait::emulator::libraries {
namespace {

using Lanes = float __attribute__((vector_size(16)));

constexpr int64_t lanes = 4;
constexpr int64_t tile_rows = 4;
constexpr int64_t tile_columns = 2 * lanes;
// Sums leave float for double this often, so that a long one errs no more than a GPU's tiled one.
constexpr int64_t tile_depth = 128;

} // namespace

// Models train on this loop, which touches only the stand-ins' own arrays. It calls nothing, since
// instrumented functions would not be inlined here.
__attribute__((no_sanitize("address", "undefined"))) void add_product(int64_t m, int64_t n,
                                                                      int64_t k, Factor a, Factor b,
                                                                      double *sums,
                                                                      int64_t sums_stride) {
  Lanes panel[tile_depth][2];
  for (int64_t p0 = 0; p0 < k; p0 += tile_depth) {
    int64_t depth = k - p0 < tile_depth ? k - p0 : tile_depth;
    for (int64_t j0 = 0; j0 < n; j0 += tile_columns) {
      for (int64_t p = 0; p < depth; ++p) {
        for (int64_t j = 0; j < tile_columns; ++j) {
          panel[p][j / lanes][j % lanes] =
              j0 + j < n ? b.data[(p0 + p) * b.row_stride + (j0 + j) * b.column_stride] : 0;
        }
      }
      for (int64_t i0 = 0; i0 < m; i0 += tile_rows) {
        float const *rows[tile_rows];
        for (int64_t i = 0; i < tile_rows; ++i) {
          rows[i] = a.data + (i0 + i < m ? i0 + i : i0) * a.row_stride + p0 * a.column_stride;
        }
        Lanes tile[tile_rows][2] = {};
        for (int64_t p = 0; p < depth; ++p) {
#pragma GCC unroll 4
          for (int64_t i = 0; i < tile_rows; ++i) {
            float scale = rows[i][p * a.column_stride];
            tile[i][0] += scale * panel[p][0];
            tile[i][1] += scale * panel[p][1];
          }
        }
        for (int64_t i = 0; i < tile_rows && i0 + i < m; ++i) {
          for (int64_t j = 0; j < tile_columns && j0 + j < n; ++j) {
            sums[(i0 + i) * sums_stride + j0 + j] += tile[i][j / lanes][j % lanes];
          }
        }
      }
    }
  }
}

} // namespace plait::emulator::libraries
