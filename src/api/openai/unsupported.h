#pragma once

#include "api/fields.h"

namespace tokenmill {

/// Throws a 400 for any field that asks for an answer this server cannot give.
void refuse_unsupported(Fields& fields, bool chat);

}  // namespace tokenmill
