#pragma once

#include <initializer_list>
#include <string_view>

#include "api/fields.h"
#include "service/call.h"

namespace tokenmill {

struct UnsupportedField {
  std::string_view name;
  std::string_view neutral = "[]";  ///< A JSON array of the values that ask for nothing.
};

/// Throws a 400 if the field is unread, and asks for anything.
void require_neutral(Fields& fields, const UnsupportedField& field);

/// For when a dialect has read all that it knows. Throws a 400 for any field that is left and asks
/// for another answer, be it one of the `route`'s own or of any API, and notes the others as
/// ignored.
void refuse_or_ignore_rest(Fields& fields, Omissions& omissions,
                           std::initializer_list<UnsupportedField> route = {});

}  // namespace tokenmill
