#include "jit/compile/elf.h"

#include <elf.h>

#include <cstdint>
#include <cstring>
#include <optional>

#include "absl/strings/match.h"
#include "base/math.h"

namespace shapevm::jit {
namespace {

#if defined(__aarch64__)
constexpr int kMachine = EM_AARCH64;
#else
constexpr int kMachine = EM_X86_64;
#endif

template <typename T>
std::optional<T> ReadAt(absl::string_view bytes, uint64_t offset) {
  const absl::string_view rest = absl::ClippedSubstr(bytes, offset);
  if (rest.size() < sizeof(T)) return std::nullopt;
  T value;
  std::memcpy(&value, rest.data(), sizeof(T));
  return value;
}

absl::string_view FindBuildId(absl::string_view notes, int64_t alignment) {
  constexpr absl::string_view kOwner(ELF_NOTE_GNU, sizeof ELF_NOTE_GNU);
  while (const std::optional<Elf64_Nhdr> note = ReadAt<Elf64_Nhdr>(notes, 0)) {
    const int64_t start = RoundUp(int64_t{sizeof *note} + note->n_namesz, alignment);
    const int64_t end = start + note->n_descsz;
    if (end > notes.size()) break;
    if (note->n_type == NT_GNU_BUILD_ID && notes.substr(sizeof *note, note->n_namesz) == kOwner) {
      return notes.substr(start, note->n_descsz);
    }
    notes = absl::ClippedSubstr(notes, RoundUp(end, alignment));
  }
  return {};
}

}  // namespace

bool IsNativeElf(absl::string_view file) {
  const std::optional<Elf64_Ehdr> header = ReadAt<Elf64_Ehdr>(file, 0);
  return header.has_value() && absl::StartsWith(file, ELFMAG) &&
         header->e_ident[EI_CLASS] == ELFCLASS64 && header->e_machine == kMachine;
}

absl::string_view ElfBuildId(absl::string_view file) {
  const std::optional<Elf64_Ehdr> header = ReadAt<Elf64_Ehdr>(file, 0);
  if (!header.has_value() || !IsNativeElf(file)) return {};
  // By section, not by segment: NVIDIA's pip packages moved the note and left its segment stale.
  const absl::string_view table = absl::ClippedSubstr(file, header->e_shoff);
  for (uint64_t i = 0; i < header->e_shnum; ++i) {
    const std::optional<Elf64_Shdr> section = ReadAt<Elf64_Shdr>(table, i * sizeof(Elf64_Shdr));
    if (!section.has_value() || section->sh_type != SHT_NOTE) continue;
    const absl::string_view notes = absl::ClippedSubstr(file, section->sh_offset, section->sh_size);
    const absl::string_view id = FindBuildId(notes, section->sh_addralign == 8 ? 8 : 4);
    if (!id.empty()) return id;
  }
  return {};
}

}  // namespace shapevm::jit
