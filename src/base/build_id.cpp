#include "base/build_id.h"

#include <link.h>

#include <algorithm>
#include <cstring>
#include <span>
#include <string_view>

#include "base/arithmetic.h"
#include "base/error.h"

namespace tokenmill {
namespace {

struct BuildIds {
  std::string own;
  std::string maths;
};

std::string build_id_of(const dl_phdr_info& object) {
  std::string hex;
  for (const auto& segment : std::span(object.dlpi_phdr, object.dlpi_phnum)) {
    if (segment.p_type != PT_NOTE) continue;
    // NOLINTNEXTLINE(performance-no-int-to-ptr): the loader gives addresses as numbers.
    const auto* notes = reinterpret_cast<const uint8_t*>(object.dlpi_addr + segment.p_vaddr);
    const size_t alignment = std::max<size_t>(segment.p_align, 4);
    for (size_t at = 0; at + sizeof(ElfW(Nhdr)) <= segment.p_memsz;) {
      ElfW(Nhdr) note;
      std::memcpy(&note, notes + at, sizeof(note));
      at = round_up(at + sizeof(note) + note.n_namesz, alignment);
      for (size_t i = 0; note.n_type == NT_GNU_BUILD_ID && i < note.n_descsz; ++i) {
        hex += fmt::format("{:02x}", notes[at + i]);
      }
      at = round_up(at + note.n_descsz, alignment);
    }
  }
  return hex;
}

int note_build_id(dl_phdr_info* object, size_t /*size*/, void* found) {
  const auto holds_this_code = [&](const auto& segment) {
    const uintptr_t offset = reinterpret_cast<uintptr_t>(&note_build_id) - object->dlpi_addr;
    return segment.p_type == PT_LOAD && offset - segment.p_vaddr < segment.p_memsz;
  };
  BuildIds& ids = *static_cast<BuildIds*>(found);
  if (std::ranges::any_of(std::span(object->dlpi_phdr, object->dlpi_phnum), holds_this_code)) {
    ids.own = build_id_of(*object);
  } else if (std::string_view(object->dlpi_name).find("/libm.so") != std::string_view::npos) {
    ids.maths = build_id_of(*object);
  }
  return 0;
}

}  // namespace

std::string build_id() {
  BuildIds ids;
  dl_iterate_phdr(note_build_id, &ids);
  if (ids.own.empty()) fail("this build has no build id; link it with -Wl,--build-id");
  return ids.own + ids.maths;
}

}  // namespace tokenmill
