#include "text/grammar/grammar.h"

#include <algorithm>

#include "text/grammar/builder.h"
#include "text/grammar/matcher.h"
#include "text/grammar/token_index.h"

namespace tokenmill {

Grammar::Grammar(grammar::Network network, std::shared_ptr<const grammar::TokenIndex> tokens,
                 std::vector<std::string> unenforced)
    : network_(std::make_shared<const grammar::Network>(std::move(network))),
      tokens_(std::move(tokens)),
      unenforced_(std::move(unenforced)) {}

int Grammar::vocab_size() const {
  return tokens_->vocab_size();
}

bool Grammar::matches(std::string_view text) const {
  grammar::Automaton automaton(*network_);
  automaton.budget() = grammar::Budget(Matcher::kMostSavedSteps);
  grammar::Entries entries;
  grammar::Place place{automaton.start()};
  for (const char byte : text) {
    automaton.budget().refill(Matcher::kStepsPerToken);
    if (!grammar::RepeatCheck(automaton, entries).advance(place, {&byte, 1})) return false;
    entries.commit(place.entries);
  }
  return automaton.is_complete(place.state);
}

GrammarCache::GrammarCache(const Tokenizer& tokenizer, int vocab_size, std::vector<TokenId> markers,
                           std::shared_ptr<GrammarQuota> quota)
    : tokenizer_(tokenizer),
      vocab_size_(vocab_size),
      markers_(std::move(markers)),
      quota_(std::move(quota)) {}

std::shared_ptr<const Grammar> GrammarCache::get(const Constraint& constraint,
                                                 const GrammarOwner& owner) {
  return get(
      fmt::format("{} {} {}", static_cast<int>(constraint.kind), constraint.strict,
                  constraint.text),
      [&](grammar::Builder& builder) { return add_constraint(builder, constraint); },
      CompileBudget::full, owner);
}

std::shared_ptr<const Grammar> GrammarCache::get(
    const std::string& source, const std::function<grammar::Rule(grammar::Builder&)>& build,
    CompileBudget compile_budget, const GrammarOwner& owner) {
  if (source.size() > kMaxSourceBytes) {
    fail<UsageError>("it is longer than {} bytes", kMaxSourceBytes);
  }
  const std::string key =
      fmt::format("{} {} {}{}", owner.tenant, owner.cache_salt.size(), owner.cache_salt, source);
  if (auto known = find(key, owner.tenant)) return known;
  const std::shared_ptr<const Grammar> made = compile(build, compile_budget);
  if (auto known = find(key, owner.tenant)) return known;
  auto charged = quota_->charge(*made, owner.tenant);
  const std::lock_guard lock(mutex_);
  entries_.push_front({key, *made, charged});
  evict();
  return charged;
}

std::shared_ptr<const Grammar> GrammarCache::compile(
    const std::function<grammar::Rule(grammar::Builder&)>& build, CompileBudget compile_budget) {
  const bool brief = compile_budget == CompileBudget::brief;
  for (int level = 0;; ++level) {
    grammar::Builder builder(brief ? kBriefSteps : kFullSteps);
    grammar::Leniency& leniency = builder.leniency();
    leniency.level = level;
    const auto may_relax = [&] {
      return leniency.has_schemas && level < grammar::Leniency::kLastLevel;
    };
    std::shared_ptr<const Grammar> made;
    try {
      grammar::Network network = builder.finish(build(builder));
      made = std::make_shared<const Grammar>(
          std::move(network), token_index(),
          std::vector<std::string>(leniency.unenforced.begin(), leniency.unenforced.end()));
      // A grammar that is too ambiguous usually shows it at once, where it can still be refused.
      std::vector<uint32_t> mask;
      Matcher matcher(made);
      if (brief) matcher.budget().begin_slice(kBriefSteps);
      matcher.fill_mask(matcher.place(), mask);
      return made;
    } catch (const grammar::Interrupted&) {
      throw CompileBudgetExceeded();
    } catch (const UsageError&) {
      if (!made && !builder.budget().exhausted()) throw;
      if (brief) throw CompileBudgetExceeded();
      if (!may_relax()) throw;
    }
  }
}

std::shared_ptr<const grammar::TokenIndex> GrammarCache::token_index() {
  const std::lock_guard lock(index_mutex_);
  if (!tokens_) tokens_ = std::make_shared<grammar::TokenIndex>(tokenizer_, vocab_size_, markers_);
  return tokens_;
}

std::shared_ptr<const Grammar> GrammarCache::find(const std::string& key, uint64_t tenant) {
  const std::lock_guard lock(mutex_);
  const auto found = std::ranges::find(entries_, key, &Entry::key);
  if (found == entries_.end()) return nullptr;
  entries_.splice(entries_.begin(), entries_, found);
  std::shared_ptr<const Grammar> charged = found->charged.lock();
  if (!charged) found->charged = charged = quota_->charge(found->grammar, tenant);
  return charged;
}

void GrammarCache::evict() {
  constexpr size_t kMostEntries = 256;
  constexpr size_t kMostBytes = size_t{48} << 20;
  size_t bytes = 0;
  auto entry = entries_.begin();
  for (size_t kept = 0; entry != entries_.end() && kept < kMostEntries; ++kept, ++entry) {
    bytes += entry->key.size() + entry->grammar.bytes();
    if (bytes > kMostBytes) break;
  }
  entries_.erase(entry, entries_.end());
}

}  // namespace tokenmill
