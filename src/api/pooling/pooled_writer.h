#pragma once

#include <functional>
#include <span>
#include <string>

#include "api/json_writer.h"
#include "service/pooling.h"

namespace tokenmill {

using WritePooled = std::function<std::string(const Pooled& pooled)>;

/// The reply that `write` makes of the results. `is_large` says that it is, however few its values.
StreamPtr<std::string> write_pooled(StreamPtr<Pooled> results, Call& call, bool is_large,
                                    WritePooled write);

/// The shortest digits that read back as the same 32 bits.
void write_float(JsonWriter& json, float value);
void write_floats(JsonWriter& json, std::span<const float> values);

}  // namespace tokenmill
