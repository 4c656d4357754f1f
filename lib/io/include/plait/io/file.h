#pragma once

#include <cstddef>
#include <filesystem>
#include <memory>
#include <span>
#include <string>
#include <string_view>

// Every failure is a FileError that names the path and the cause.

namespace plait {

std::string read_text_file(std::filesystem::path const &path);

/// Replaces `path` with the concatenation of `parts`, all or nothing: whatever happens, the file
/// holds either its old content or the new.
void write_file(std::filesystem::path const &path,
                std::span<std::span<std::byte const> const> parts);
void write_file(std::filesystem::path const &path, std::string_view text);

/// Fails now if `write_file` could not create `path` later, so that no work is done in vain.
void check_writable(std::filesystem::path const &path);

/// Whether `path` is what a `write_file` left behind when its process was killed.
bool is_unfinished_file(std::filesystem::path const &path);

/// Locks `path`, making it if need be, until the result is destroyed or the process ends in any
/// way. Null if another holds the lock.
std::shared_ptr<void> try_lock_file(std::filesystem::path const &path);

} // namespace plait
