#include "text/grammar/grammar.h"

#include <algorithm>

#include "text/grammar/builder.h"
#include "text/grammar/matcher.h"
#include "text/grammar/tables.h"
#include "text/grammar/token_index.h"

namespace tokenmill {

Grammar::Grammar(grammar::Network network, std::shared_ptr<const grammar::TokenIndex> tokens,
                 size_t table_bytes)
    : network_(std::move(network)),
      tokens_(std::move(tokens)),
      table_bytes_(table_bytes),
      tables_(std::make_shared<grammar::Tables>(network_)) {}

int Grammar::vocab_size() const {
  return tokens_->vocab_size();
}

size_t Grammar::bytes() const {
  return network_.bytes() + tables()->bytes;
}

bool Grammar::matches(std::string_view text) const {
  grammar::Automaton automaton(network_);
  automaton.budget() = grammar::Budget(Matcher::kMostSavedSteps);
  grammar::State state = automaton.start();
  for (const char byte : text) {
    automaton.budget().refill(Matcher::kStepsPerToken);
    state = automaton.next(state, static_cast<uint8_t>(byte));
  }
  return automaton.is_complete(state);
}

std::shared_ptr<grammar::Tables> Grammar::tables() const {
  const std::lock_guard lock(mutex_);
  if (tables_->bytes > table_bytes_) tables_ = std::make_shared<grammar::Tables>(network_);
  return tables_;
}

GrammarCache::GrammarCache(const Tokenizer& tokenizer, int vocab_size, std::vector<TokenId> markers)
    : tokenizer_(tokenizer), vocab_size_(vocab_size), markers_(std::move(markers)) {}

std::shared_ptr<const Grammar> GrammarCache::get(const Constraint& constraint) {
  return get(
      fmt::format("{} {}", static_cast<int>(constraint.kind), constraint.text),
      [&](grammar::Builder& builder) { return add_constraint(builder, constraint); },
      Patience::full);
}

std::shared_ptr<const Grammar> GrammarCache::get(
    const std::string& source, const std::function<grammar::Rule(grammar::Builder&)>& build,
    Patience patience) {
  if (source.size() > kMaxSourceBytes) {
    fail<UsageError>("it is longer than {} bytes", kMaxSourceBytes);
  }
  if (auto known = find(source)) return known;

  grammar::Builder builder(patience == Patience::brief ? kBriefSteps : kFullSteps);
  std::shared_ptr<const Grammar> made;
  try {
    grammar::Network network = builder.finish(build(builder));
    made = std::make_shared<const Grammar>(std::move(network), token_index());
  } catch (const UsageError&) {
    if (patience == Patience::brief && builder.budget().exhausted()) throw NeedsPatience();
    throw;
  }
  // A grammar that is too ambiguous usually shows it at once, where it can still be refused.
  std::vector<uint32_t> mask;
  const Matcher matcher(made);
  matcher.fill_mask(matcher.place(), mask);

  if (auto known = find(source)) return known;
  const std::lock_guard lock(mutex_);
  entries_.emplace_front(source, made);
  evict();
  return made;
}

std::shared_ptr<const grammar::TokenIndex> GrammarCache::token_index() {
  const std::lock_guard lock(index_mutex_);
  if (!tokens_) tokens_ = std::make_shared<grammar::TokenIndex>(tokenizer_, vocab_size_, markers_);
  return tokens_;
}

std::shared_ptr<const Grammar> GrammarCache::find(const std::string& source) {
  const std::lock_guard lock(mutex_);
  const auto found = std::ranges::find(entries_, source, &Entry::first);
  if (found == entries_.end()) return nullptr;
  entries_.splice(entries_.begin(), entries_, found);
  evict();  // Tables grow with use.
  return entries_.front().second;
}

void GrammarCache::evict() {
  constexpr size_t kMostEntries = 256;
  constexpr size_t kMostBytes = size_t{256} << 20;
  size_t bytes = 0;
  auto entry = entries_.begin();
  for (size_t kept = 0; entry != entries_.end() && kept < kMostEntries && bytes < kMostBytes;
       ++kept, ++entry) {
    bytes += entry->first.size() + entry->second->bytes();
  }
  entries_.erase(entry, entries_.end());
}

}  // namespace tokenmill
