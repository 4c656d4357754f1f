#include "plait/runtime/checkpoint.h"

#include <set>

#include "json_fields.h"
#include "plait/io/checksum.h"
#include "plait/io/file.h"
#include "plait/io/safetensors.h"
#include "program/program_impl.h"

namespace plait {
namespace {

namespace fs = std::filesystem;

constexpr int64_t format_version = 1;
constexpr char const *manifest_name = "manifest.json";
constexpr char const *lock_name = "lock";
constexpr std::string_view tensors_prefix = "checkpoint-";
constexpr std::string_view tensors_suffix = ".safetensors";

struct Manifest {
  std::string tensors; ///< A file in the same folder.
  std::string checksum;
  TrainState state;
};

bool is_tensors_name(std::string_view name) {
  return name.starts_with(tensors_prefix) && name.ends_with(tensors_suffix) &&
         name.substr(tensors_prefix.size(),
                     name.size() - tensors_prefix.size() - tensors_suffix.size())
                 .find_first_not_of("0123456789abcdef-") == std::string_view::npos;
}

/// Covers the state, and each tensor's name, shape and bytes.
std::string checksum_of(TrainState const &state, NamedArrays const &variables) {
  uint32_t sum = 0;
  auto const add_text = [&](std::string const &text) {
    sum = crc32(std::as_bytes(std::span{text}), sum);
  };
  add_text(attributes_to_json(attributes_of(state)).dump());
  for (auto const &[name, array] : variables) {
    add_text(name + to_string(array.shape));
    sum = crc32(array.bytes, sum);
  }
  return fmt::format("{:08x}", sum);
}

std::optional<Manifest> read_manifest(fs::path const &folder) {
  fs::path const path = folder / manifest_name;
  if (std::error_code error; !fs::exists(path, error) && !error) {
    return std::nullopt;
  }
  std::string const text = read_text_file(path);
  return in_context(path.string(), [&] {
    Json const json = parse_json(text);
    check_version(json, format_version);
    check_keys(json, {"version", "tensors", "crc32", "state"});
    Manifest manifest{member<std::string>(json, "tensors"), member<std::string>(json, "crc32")};
    require(is_tensors_name(manifest.tensors), "'{}' is not the name of a checkpoint's file",
            manifest.tensors);
    in_context("state",
               [&] { set_attributes(manifest.state, attributes_from_json(json["state"])); });
    return manifest;
  });
}

void check_belongs(Checkpoint const &checkpoint, Trainer const &trainer) {
  for (VariableOperand const &needed : trainer.program().variables()) {
    auto const found = checkpoint.variables.find(needed.name);
    require(found != checkpoint.variables.end(),
            "it lacks '{}', so it is of another model or optimizer", needed.name);
    require(found->second.shape == needed.shape, "its '{}' is {}, but this model's is {}",
            needed.name, found->second.shape, needed.shape);
  }
  // It may also hold weights that no loss depends on, and variables of the caller's own.
  std::set<std::string_view> known;
  for (Value const &value : trainer.program().impl().list.values) {
    known.insert(value.name);
  }
  for (auto const &entry : checkpoint.variables) {
    require(known.contains(entry.first) || trainer.variables().contains(entry.first),
            "this run has no '{}', so it is of another model or optimizer", entry.first);
  }
}

} // namespace

std::optional<Checkpoint> read_checkpoint(fs::path const &folder) {
  for (std::optional<Manifest> manifest = read_manifest(folder); manifest;) {
    fs::path const path = folder / manifest->tensors;
    try {
      Checkpoint checkpoint{manifest->state, read_safetensors(path).tensors};
      require<FileError>(checksum_of(checkpoint.state, checkpoint.variables) == manifest->checksum,
                         "{}: the checkpoint is damaged: its checksum is not the manifest's",
                         path.string());
      return checkpoint;
    } catch (FileError const &) {
      // A run may have replaced the checkpoint since the manifest was read.
      manifest = read_manifest(folder);
      if (!manifest || folder / manifest->tensors == path) {
        throw;
      }
    }
  }
  return std::nullopt;
}

bool is_checkpoint_file(std::string_view name) {
  return name == manifest_name || name == lock_name || is_tensors_name(name);
}

CheckpointFolder::CheckpointFolder(fs::path folder) : folder_(std::move(folder)) {
  std::error_code error;
  fs::create_directories(folder_, error);
  require<FileError>(!error, "{}: cannot make the checkpoint folder: {}", folder_.string(),
                     error.message());
  lock_ = try_lock_file(folder_ / lock_name);
  require<FileError>(lock_ != nullptr, "{}: another run is using this checkpoint folder",
                     folder_.string());
  check_writable(folder_ / manifest_name);
}

bool CheckpointFolder::has_checkpoint() const {
  return read_manifest(folder_).has_value();
}

std::optional<TrainState> CheckpointFolder::resume(Trainer &trainer) const {
  std::optional<Checkpoint> const checkpoint = read_checkpoint(folder_);
  if (!checkpoint) {
    return std::nullopt;
  }
  Variables &variables = trainer.variables();
  in_context(fmt::format("{}: cannot resume the checkpoint", folder_.string()), [&] {
    check_belongs(*checkpoint, trainer);
    trainer.restore(checkpoint->state);
    for (auto const &[name, array] : checkpoint->variables) {
      variables.assign(name, array.shape, array);
    }
  });
  return checkpoint->state;
}

void CheckpointFolder::save(Trainer const &trainer) const {
  in_context("the checkpoint stays as it was", [&] { trainer.check_finite(); });
  TrainState const &state = trainer.state();
  TensorFile file{.metadata = {{"format", "pt"}}};
  for (std::string const &name : trainer.variables().names()) {
    file.tensors[name] = trainer.variables().to_array(name);
  }
  // The tensors get a new name, so the old checkpoint is whole until the manifest is replaced.
  std::string const checksum = checksum_of(state, file.tensors);
  std::string const name =
      fmt::format("{}{}-{}{}", tensors_prefix, state.step, checksum, tensors_suffix);
  Json const manifest{{"version", format_version},
                      {"tensors", name},
                      {"crc32", checksum},
                      {"state", attributes_to_json(attributes_of(state))}};
  remove_leftovers();
  write_safetensors(folder_ / name, file);
  write_file(folder_ / manifest_name, manifest.dump(2) + "\n");
  remove_leftovers();
}

/// Older checkpoints, and what a run that was killed was writing.
void CheckpointFolder::remove_leftovers() const {
  std::string const current = read_manifest(folder_).value_or(Manifest{}).tensors;
  std::error_code ignored;
  for (fs::directory_entry const &entry : fs::directory_iterator{folder_, ignored}) {
    std::string const name = entry.path().filename().string();
    if ((is_tensors_name(name) && name != current) || is_unfinished_file(entry.path())) {
      fs::remove(entry.path(), ignored);
    }
  }
}

} // namespace plait
