#pragma once

#include <string>
#include <vector>

namespace plait {

struct MeshAxis {
  std::string name;
  int size = 1;

  bool operator==(MeshAxis const &) const = default;
};

/// Ranks arranged in a grid. They count along the last axis first, so that is the one whose ranks
/// are neighbours.
class Mesh {
public:
  /// One rank.
  Mesh() = default;
  explicit Mesh(std::vector<MeshAxis> axes);

  std::vector<MeshAxis> const &axes() const { return axes_; }
  int ranks() const { return ranks_; }

  /// Throws for an unknown name.
  size_t find_axis(std::string_view name) const;

  int coordinate(int rank, size_t axis) const;

  /// The ranks that differ from `rank` only along `axis`, in the order of their coordinates.
  std::vector<int> group(int rank, size_t axis) const;

  bool operator==(Mesh const &) const = default;

private:
  int stride(int rank, size_t axis) const;

  std::vector<MeshAxis> axes_;
  int ranks_ = 1;
};

std::string to_string(Mesh const &mesh); ///< "data=2, tensor=4"

} // namespace plait
