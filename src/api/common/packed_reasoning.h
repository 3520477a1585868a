// Clients hand `encrypted_content` and `signature` back unread, so reasoning can travel in them
// and no server need remember it. It is no secret from its own client, and is only encoded.
#pragma once

#include <string>
#include <string_view>

namespace tokenmill {

std::string pack_reasoning(std::string_view text);

/// Empty for what another server, or another version of the format, has made.
std::string unpack_reasoning(std::string_view packed);

}  // namespace tokenmill
