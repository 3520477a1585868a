#pragma once

#include <string>
#include <string_view>

namespace tokenmill {

/// `text` with nothing that a terminal would obey. Tabs and line feeds stay, carriage returns go,
/// and other control characters and ill-formed bytes become visible signs.
std::string printable_text(std::string_view text);

}  // namespace tokenmill
