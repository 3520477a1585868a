#pragma once

#include <cstdint>
#include <limits>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "base/json_fwd.h"
#include "base/token.h"

namespace tokenmill {

/// Reads a JSON object's members by type. A null member is absent. A wrong type or range throws a
/// 400 that names the member.
class Fields {
 public:
  /// `object` must outlive this. `what` names it if it is not an object.
  Fields(const Json& object, std::string_view what);

  /// An object inside the request. Errors name its members by their whole path.
  static Fields at(const Json& object, const std::string& path);

  std::string path_of(std::string_view name) const;
  [[noreturn]] void refuse(std::string_view name, std::string_view complaint) const;

  const Json* find(std::string_view name);
  std::optional<Fields> object(std::string_view name);
  std::span<const Json> array(std::string_view name);  ///< Empty if absent.
  std::optional<bool> flag(std::string_view name);
  std::optional<std::string> text(std::string_view name);
  std::string required_text(std::string_view name);
  std::optional<float> number(std::string_view name, float least, float most);
  std::optional<int> integer(std::string_view name, int least,
                             int most = std::numeric_limits<int>::max());
  std::optional<std::vector<TokenId>> tokens(std::string_view name);

  /// The member, unless something has asked for it before.
  const Json* find_unread(std::string_view name);

  /// The first few members that nothing has asked for.
  std::vector<std::string> unread() const;

 private:
  const Json& object_;
  std::string prefix_;
  std::vector<const Json*> read_;
};

/// Reads an array of token ids that is, or is inside, the member `name`.
std::vector<TokenId> read_token_ids(const Json& array, std::string_view name);

}  // namespace tokenmill
