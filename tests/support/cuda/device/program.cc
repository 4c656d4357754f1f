#include "support/cuda/device/program.h"

#include <cxxabi.h>
#include <elf.h>
#include <fcntl.h>
#include <link.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <cstdlib>
#include <cstring>
#include <memory>
#include <span>
#include <stdexcept>
#include <string_view>

namespace plait::emulator {

namespace {

using Code = char const *;

/// How the loader laid out the program, which it lists ahead of its libraries.
dl_phdr_info loaded_program() {
  dl_phdr_info program{};
  dl_iterate_phdr(
      [](dl_phdr_info *info, size_t, void *out) {
        *static_cast<dl_phdr_info *>(out) = *info;
        return 1;
      },
      &program);
  return program;
}

class ProgramFile {
public:
  ProgramFile() {
    int const file = open("/proc/self/exe", O_RDONLY | O_CLOEXEC);
    void const *const mapped =
        mmap(nullptr, lseek(file, 0, SEEK_END), PROT_READ, MAP_PRIVATE, file, 0);
    close(file);
    if (mapped == MAP_FAILED) {
      throw std::runtime_error("the CUDA emulator cannot read /proc/self/exe");
    }
    bytes_ = static_cast<char const *>(mapped);
    auto const &header = *at<Elf64_Ehdr>(0);
    std::span const sections(at<Elf64_Shdr>(header.e_shoff), header.e_shnum);
    for (Elf64_Shdr const &section : sections) {
      std::string_view const name =
          bytes_ + sections[header.e_shstrndx].sh_offset + section.sh_name;
      if (section.sh_type == SHT_SYMTAB) {
        symbols = {at<Elf64_Sym>(section.sh_offset), section.sh_size / sizeof(Elf64_Sym)};
        names_ = bytes_ + sections[section.sh_link].sh_offset;
      } else if (name == "__patchable_function_entries") {
        // The loaded copy, because the file's is not relocated.
        // NOLINTNEXTLINE(performance-no-int-to-ptr)
        auto const *first = reinterpret_cast<Code const *>(loaded.dlpi_addr + section.sh_addr);
        std::copy_n(first, section.sh_size / sizeof(Code), std::back_inserter(paddings));
      }
    }
    if (symbols.empty()) {
      throw std::runtime_error("the CUDA emulator needs the program's symbols: do not strip it");
    }
    std::ranges::sort(paddings);
  }

  char const *name(Elf64_Sym const &symbol) const { return names_ + symbol.st_name; }

  dl_phdr_info loaded = loaded_program();
  std::span<Elf64_Sym const> symbols;
  /// Where each run of no-ops that `__launch_bounds__` asked for begins.
  std::vector<Code> paddings;

private:
  template <typename T>
  T const *at(size_t offset) const {
    return reinterpret_cast<T const *>(bytes_ + offset);
  }

  char const *bytes_ = nullptr;
  char const *names_ = nullptr;
};

ProgramFile const &program() {
  static auto const *const file = new ProgramFile;
  return *file;
}

std::vector<ThreadLocal> find_thread_locals() {
  std::vector<ThreadLocal> found;
  for (Elf64_Sym const &symbol : program().symbols) {
    if (ELF64_ST_TYPE(symbol.st_info) == STT_TLS && symbol.st_size > 0) {
      bool const shared = std::strstr(program().name(symbol), "B6shared") != nullptr;
      found.push_back({symbol.st_value, symbol.st_size, shared});
    }
  }
  std::ranges::sort(found, {}, &ThreadLocal::offset);
  return found;
}

#ifdef __aarch64__
constexpr std::string_view no_op = "\x1F\x20\x03\xD5";
#else
constexpr std::string_view no_op = "\x90";
#endif

} // namespace

std::vector<ThreadLocal> const &thread_locals() {
  static auto const *const found = new std::vector(find_thread_locals());
  return *found;
}

char *thread_local_base() {
  thread_local char *const base = static_cast<char *>(loaded_program().dlpi_tls_data);
  return base;
}

bool is_constant(uintptr_t address) {
  dl_phdr_info const &loaded = program().loaded;
  return std::any_of(
      loaded.dlpi_phdr, loaded.dlpi_phdr + loaded.dlpi_phnum, [&](Elf64_Phdr const &segment) {
        bool const read_only = segment.p_type == PT_GNU_RELRO ||
                               (segment.p_type == PT_LOAD && (segment.p_flags & PF_W) == 0);
        return read_only && address - loaded.dlpi_addr - segment.p_vaddr < segment.p_memsz;
      });
}

std::optional<unsigned> launch_bound(void const *kernel) {
  auto const *const entry = static_cast<char const *>(kernel);
  auto const after = std::ranges::lower_bound(program().paddings, entry);
  if (after == program().paddings.begin()) {
    return std::nullopt;
  }
  std::string_view const padding(after[-1], entry);
  if (padding.find_first_not_of(no_op) != std::string_view::npos) {
    return std::nullopt; // It is an earlier kernel's.
  }
  return padding.size() / no_op.size();
}

std::string function_name(void const *function) {
  uintptr_t const address = file_address(function);
  for (Elf64_Sym const &symbol : program().symbols) {
    if (ELF64_ST_TYPE(symbol.st_info) == STT_FUNC && symbol.st_value == address) {
      char const *const mangled = program().name(symbol);
      std::unique_ptr<char, void (*)(void *)> const readable(
          abi::__cxa_demangle(mangled, nullptr, nullptr, nullptr), std::free);
      return readable ? readable.get() : mangled;
    }
  }
  return "a kernel";
}

uintptr_t file_address(void const *code) {
  return reinterpret_cast<uintptr_t>(code) - program().loaded.dlpi_addr;
}

} // namespace plait::emulator
