#pragma once

#include <cstddef>
#include <filesystem>
#include <span>

// Reading a mapped page that its file no longer has raises SIGBUS, and nothing can supply the page.
// For a watched mapping the process then names the file and exits with status 1. Any other SIGBUS
// goes to the handler that was there before.
namespace tokenmill {

void watch_mapping(std::span<const std::byte> bytes, const std::filesystem::path& path);
void forget_mapping(std::span<const std::byte> bytes);

}  // namespace tokenmill
