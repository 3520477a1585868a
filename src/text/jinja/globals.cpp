#include <array>
#include <ctime>

#include "text/jinja/builtins.h"
#include "text/jinja/print.h"

namespace tokenmill::jinja {
namespace {

/// The limit of Jinja's sandbox.
constexpr size_t kMaxRangeSize = 100'000;

Value make_range(const Call& call) {
  Range range{0, call[0].integer(), call.get(2, 1).integer()};
  if (call.arguments.positional.size() > 1)
    range.start = std::exchange(range.stop, call[1].integer());
  if (range.step == 0) fail<UsageError>("the step of a range cannot be zero");
  if (length_of(range) > kMaxRangeSize) {
    fail<UsageError>("a range is longer than the limit of {}", kMaxRangeSize);
  }
  return range;
}

Dict* dict_from_arguments(const Call& call) {
  if (call.arguments.positional.size() > 1) fail<UsageError>("expected at most one argument");
  Dict& dict = Dict::create();
  for (const Value& source : call.arguments.positional) {
    if (source.is<const Dict*>()) {
      dict.update(source.dict());
      continue;
    }
    for (const Value& item : items_of(source)) {
      const Items pair(item);
      if (pair.size() != 2) fail<UsageError>("expected pairs of a key and a value");
      dict.set(pair[0], pair[1]);
    }
  }
  dict.update(call.arguments.keywords);
  return &dict;
}

Value format_current_time(const Call& call) {
  const Text& pattern = call[0].text();
  const std::time_t now = std::time(nullptr);
  std::tm local{};
  localtime_r(&now, &local);
  Arena::spend(256 + pattern.size());
  std::array<char, 1024> buffer{};
  // The mark tells an empty result from one that does not fit.
  const std::string marked = "." + std::string(pattern.view());
  const size_t size = std::strftime(buffer.data(), buffer.size(), marked.c_str(), &local);
  if (size == 0) fail<UsageError>("the formatted time is over {} bytes", buffer.size());
  const bool from_request = !pattern.to_prompt().user_text.empty();
  return Text::copy({buffer.data() + 1, size - 1},
                    from_request ? Origin::kRequest : Origin::kTemplate);
}

// Cyclers and joiners keep their state in a namespace.

Dict& state_of(const Call& call) {
  return *call.self.get<Namespace>()->attributes;
}

Value move_cycler(Dict& state, int64_t position) {
  const Items items(*state.find("items"));
  if (items.size() == 0) fail<UsageError>("a cycler needs at least one item");
  const size_t index = static_cast<size_t>(position) % items.size();
  state.set("pos", index);
  state.set("current", items[index]);
  return None{};
}

Value advance_cycler(const Call& call) {
  Dict& state = state_of(call);
  const Value current = *state.find("current");
  move_cycler(state, state.find("pos")->integer() % INT32_MAX + 1);
  return current;
}

Value make_cycler(const Call& call) {
  static constexpr Builtin kNext{"next", "", advance_cycler};
  static constexpr Builtin kReset{"reset", "",
                                  [](const Call& c) { return move_cycler(state_of(c), 0); }};
  const Namespace cycler{&Dict::create()};
  cycler.attributes->set("items", make_list(call.arguments.positional, List::Kind::kTuple));
  cycler.attributes->set("next", make_function(kNext, cycler));
  cycler.attributes->set("reset", make_function(kReset, cycler));
  move_cycler(*cycler.attributes, 0);
  return cycler;
}

Value next_joint(const Call& call) {
  Dict& state = state_of(call);
  const Value joint = *state.find("next");
  state.set("next", *state.find("separator"));
  return joint;
}

Value make_joiner(const Call& call) {
  static constexpr Builtin kJoiner{"joiner", "", next_joint};
  const Namespace state{&Dict::create()};
  state.attributes->set("next", Text());
  state.attributes->set("separator", call.get(0, Text::borrow(", ")));
  return make_function(kJoiner, state);
}

constexpr auto kGlobals = std::to_array<Builtin>({
    {"range", "start stop step", make_range},
    {"dict", "*", [](const Call& c) -> Value { return dict_from_arguments(c); }},
    {"namespace", "*", [](const Call& c) -> Value { return Namespace{dict_from_arguments(c)}; }},
    {"cycler", "*", make_cycler},
    {"joiner", "sep", make_joiner},
    {"strftime_now", "format", format_current_time},
    {"raise_exception", "message",
     [](const Call& c) -> Value { fail<Refusal>("{:.2000}", to_text(c[0]).view()); }},
});

}  // namespace

const Builtin* find_global(std::string_view name) {
  return find_builtin(kGlobals, name);
}

}  // namespace tokenmill::jinja
