#include "engine/text_stream.h"

#include <algorithm>

namespace tokenmill {

TextStream::TextStream(const Tokenizer& tokenizer, const TextOptions& options)
    : tokenizer_(&tokenizer),
      skip_special_(options.skip_special_tokens),
      kept_tokens_(options.kept_tokens),
      detokenizer_(tokenizer, false, !options.continues_prompt),
      stops_(options.stop, options.include_stop_str_in_output),
      keep_stop_token_(options.include_stop_str_in_output),
      min_tokens_(options.min_tokens) {}

TextDelta TextStream::feed(const GenerationUpdate& update) {
  TextDelta delta;
  if (finished_) return delta;
  for (const ScoredToken& scored : update.tokens) {
    ++delta.tokens;
    ++token_count_;
    const bool is_stop = update.finish == FinishReason::stop && &scored == &update.tokens.back();
    if (is_stop && !keep_stop_token_) break;
    if (skip_special_ && tokenizer_->is_special(scored.token) &&
        std::ranges::count(kept_tokens_, scored.token) == 0) {
      continue;
    }
    stops_.push(detokenizer_.push(scored.token), token_count_ > min_tokens_, delta.text);
    if (stops_.match()) break;
  }
  if (update.finish && !stops_.match()) {
    stops_.push(detokenizer_.finish(), token_count_ > min_tokens_, delta.text);
    stops_.flush(delta.text);
  }
  delta.finish = stops_.match() ? FinishReason::stop : update.finish;
  finished_ = delta.finish.has_value();
  return delta;
}

}  // namespace tokenmill
