#include "service/pooling_inputs.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <limits>
#include <ranges>

#include "base/json.h"
#include "service/prompts.h"
#include "text/jinja/unicode.h"

namespace tokenmill {
namespace {

constexpr size_t kAnyTokenCount = std::numeric_limits<size_t>::max();

constexpr std::string_view kForeignIdsRemedy =
    "LangChain's OpenAIEmbeddings sends tiktoken's ids unless it is given "
    "check_embedding_ctx_length=False.";

std::string lowercase_letters(std::string_view text) {
  std::string lower;
  while (!text.empty()) {
    const Utf8Char letter = first_char(text);
    lower += jinja::unicode::convert(letter.code, jinja::unicode::Case::kLower);
    text.remove_prefix(letter.size);
  }
  return lower;
}

Truncation truncation_for(const PoolingOptions& options, int context) {
  const int asked = options.truncate_prompt_tokens.value_or(-1);
  return {static_cast<size_t>(asked < 0 ? context : std::min(asked, context)),
          options.truncation_keeps_end};
}

bool has_frame(std::span<const TokenId> ids, const Framing& framing) {
  const auto text = std::ranges::find(framing.single, Framing::kFirstText, &Framing::Part::token);
  const auto is_same = [](const Framing::Part& part, TokenId id) { return part.token == id; };
  return ids.size() >= framing.single_size() &&
         std::equal(framing.single.begin(), text, ids.begin(), is_same) &&
         std::equal(text + 1, framing.single.end(), ids.end() - (framing.single.end() - text - 1),
                    is_same);
}

}  // namespace

PoolingInputs::PoolingInputs(const PoolingRuntime& runtime, const PoolingOptions& options,
                             bool trusted, const std::atomic<bool>& cancelled)
    : runtime_(runtime),
      tokenizer_(runtime.tokenizer()),
      trusted_(trusted),
      truncates_(options.truncate_prompt_tokens.has_value()),
      context_(runtime.max_model_len()),
      truncation_(truncation_for(options, runtime.max_model_len())),
      // The refusal gives the length, so a text that nearly fits is still counted whole.
      worth_counting_(truncates_ ? truncation_.max_tokens + 1
                                 : std::max<size_t>(8192, 2 * context_)),
      limits_(request_encode_limits(kAnyTokenCount, runtime.max_model_len(), &cancelled)) {}

std::string PoolingInputs::prompt_for(TextRole role, const std::optional<std::string>& name) const {
  const PoolingConfig& config = runtime_.config();
  if (name && config.prompts.contains(*name)) return config.prompts.at(*name);
  if (name == "query") {
    role = TextRole::query;
  } else if (name == "document") {
    role = TextRole::document;
  } else if (name) {
    refuse_field("prompt_name",
                 config.prompts.empty()
                     ? "cannot be honoured: the model has no prompts"
                     : fmt::format("must be one of the model's: {}",
                                   fmt::join(std::views::keys(config.prompts), ", ")));
  }
  if (role == TextRole::unknown) return config.default_prompt;
  for (const std::string_view key : {"query", "document", "passage", "corpus"}) {
    const auto found = config.prompts.find(std::string(key));
    if ((key == "query") == (role == TextRole::query) && found != config.prompts.end()) {
      return found->second;
    }
  }
  return "";
}

PoolingInputs::Form PoolingInputs::form_of(std::string prompt, bool adds_special,
                                           std::optional<int> most_text_tokens) const {
  Form form{std::move(prompt), adds_special, most_text_tokens ? *most_text_tokens : kAnyTokenCount};
  if (runtime_.input_template() != nullptr) {
    form.chat = {.role = "user"};
    if (!form.prompt.empty()) form.chat->messages = {{"system", form.prompt}};
    measure(*form.chat);
  } else if (!form.prompt.empty() && !runtime_.config().pools_prompt) {
    std::vector<TokenId> tokens = encode(form.prompt, kAnyTokenCount);
    if (adds_special) tokens = tokenizer_.framing().apply(tokens).tokens;
    const bool is_closed = !tokens.empty() && tokenizer_.is_special(tokens.back());
    form.unpooled = static_cast<int>(tokens.size()) - (is_closed ? 1 : 0);
  }
  return form;
}

void PoolingInputs::add(const EmbeddingRequest& request) {
  const Form form = form_of(prompt_for(request.role, request.prompt_name),
                            request.add_special_tokens.value_or(true), std::nullopt);
  const bool asks_for_prompt = request.prompt_name || request.role != TextRole::unknown;
  for (size_t index = 0; index < request.inputs.size(); ++index) {
    const Place place{"input", index, request.inputs.size()};
    if (const auto* text = std::get_if<std::string>(&request.inputs[index])) {
      add_text(form, *text, place);
      continue;
    }
    if (asks_for_prompt && !form.prompt.empty()) {
      refuse_field("input",
                   fmt::format("must be text for a prompt to be added. {}", kForeignIdsRemedy));
    }
    add_ids(std::get<std::vector<TokenId>>(request.inputs[index]), request.add_special_tokens,
            place);
  }
}

void PoolingInputs::add(const RerankRequest& request) {
  if (runtime_.config().reranks) {
    const std::string prompt = request.instruction.value_or(runtime_.config().default_prompt);
    if (runtime_.input_template() != nullptr) {
      add_rendered_pairs(request, prompt);
    } else {
      add_pairs(request, prompt);
    }
    return;
  }
  const std::string prompt = request.instruction.value_or(prompt_for(TextRole::query, {}));
  add_text(form_of(prompt, true, std::nullopt), request.query, {"query"});
  const Form form = form_of(prompt_for(TextRole::document, {}), true, request.max_document_tokens);
  for (size_t index = 0; index < request.documents.size(); ++index) {
    add_text(form, request.documents[index], {"documents", index, request.documents.size()});
  }
}

void PoolingInputs::add_text(const Form& form, const std::string& text, Place place) {
  if (form.chat) {
    add_rendered(*form.chat, text, form.most_text_tokens, place);
    return;
  }
  static const Framing kBare;
  const Framing& framing = form.adds_special ? tokenizer_.framing() : kBare;
  std::vector<TokenId> tokens = encode(form.prompt + text, worth_counting_);
  cut(tokens, form.most_text_tokens);
  check_length(tokens.size() + framing.single_size(), framing.single_size(), place);
  push({framing.apply(tokens, truncation_), form.unpooled}, place);
}

void PoolingInputs::add_ids(std::span<const TokenId> ids, std::optional<bool> adds_special,
                            Place place) {
  const int vocabulary = runtime_.shape().vocabulary;
  for (const TokenId id : ids) {
    if (id < vocabulary) continue;
    refuse_field(place.field, fmt::format("has token {}, outside the vocabulary of {}. {}", id,
                                          vocabulary, kForeignIdsRemedy));
  }
  static const Framing kBare;
  const Framing* framing = &tokenizer_.framing();
  if (has_frame(ids, *framing)) {
    const auto text =
        std::ranges::find(framing->single, Framing::kFirstText, &Framing::Part::token);
    ids = ids.subspan(text - framing->single.begin(), ids.size() - framing->single_size());
  } else if (!adds_special) {
    // Another vocabulary's ids would give a vector that looks right and means nothing.
    refuse_field(
        place.field,
        fmt::format("has ids that lack this model's special tokens, so they may be another "
                    "tokenizer's. {} If they are this model's, set 'add_special_tokens'.",
                    kForeignIdsRemedy));
  } else if (!*adds_special) {
    framing = &kBare;
  }
  check_length(ids.size() + framing->single_size(), framing->single_size(), place);
  push({framing->apply(ids, truncation_)}, place);
}

void PoolingInputs::add_pairs(const RerankRequest& request, const std::string& prompt) {
  const Framing& framing = tokenizer_.framing();
  // Whole, since the longer text of a pair is the one that is cut.
  const std::vector<TokenId> query =
      encode(prompt + request.query, truncates_ ? kAnyTokenCount : worth_counting_);
  for (size_t index = 0; index < request.documents.size(); ++index) {
    std::vector<TokenId> document =
        encode(request.documents[index], std::max(worth_counting_, query.size() + 1));
    if (request.max_document_tokens) cut(document, *request.max_document_tokens);
    const Place place{"documents", index, request.documents.size()};
    check_length(query.size() + document.size() + framing.pair_size(), framing.pair_size(), place);
    push({framing.apply(query, document, truncation_)}, place);
  }
}

void PoolingInputs::add_rendered_pairs(const RerankRequest& request, const std::string& prompt) {
  Chat chat{.role = "document"};
  if (!prompt.empty()) chat.messages = {{"system", prompt}};
  chat.messages.emplace_back("query", request.query);
  measure(chat);
  if (const size_t frame = chat.head + chat.tail; truncates_ && frame >= truncation_.max_tokens) {
    // The query and a document share what the template leaves.
    std::vector<TokenId> query = encode(request.query, kAnyTokenCount);
    const size_t fixed = frame - std::min(frame, query.size());
    cut(query, (truncation_.max_tokens - std::min(truncation_.max_tokens, fixed)) / 2);
    chat.messages.back().second = tokenizer_.decode(query, false);
    measure(chat);
  }
  const size_t most = request.max_document_tokens ? *request.max_document_tokens : kAnyTokenCount;
  for (size_t index = 0; index < request.documents.size(); ++index) {
    add_rendered(chat, request.documents[index], most,
                 {"documents", index, request.documents.size()});
  }
}

std::vector<TokenId> PoolingInputs::encode(std::string_view text, size_t enough) const {
  EncodeOptions options{.add_special = false, .limits = limits_};
  if (enough != kAnyTokenCount && !(truncates_ && truncation_.keeps_end))
    options.keep_first = enough;
  if (runtime_.config().lowercases) return tokenizer_.encode(lowercase_letters(text), options);
  return tokenizer_.encode(text, options);
}

std::vector<TokenId> PoolingInputs::render(const Chat& chat, const std::string& text) const {
  Json messages = Json::array();
  const auto add_message = [&](const char* role, const std::string& content) {
    messages.push_back(
        {{"role", role},
         {"content", runtime_.config().lowercases ? lowercase_letters(content) : content}});
  };
  for (const auto& [role, content] : chat.messages) add_message(role, content);
  add_message(chat.role, text);
  Prompt prompt = runtime_.input_template()->render(
      {{"messages", std::move(messages)}, {"add_generation_prompt", false}});
  if (trusted_) prompt.user_text.clear();
  return tokenizer_.encode_prompt(prompt, limits_);
}

/// What two texts' renderings share is the template's.
void PoolingInputs::measure(Chat& chat) const {
  const std::vector<TokenId> one = render(chat, "a");
  const std::vector<TokenId> other = render(chat, "b");
  if (one == other) fail<UsageError>("the chat template leaves out the role '{}'", chat.role);
  chat.head = std::ranges::mismatch(one, other).in1 - one.begin();
  chat.tail =
      std::mismatch(one.rbegin(), one.rend(), other.rbegin(), other.rend()).first - one.rbegin();
}

void PoolingInputs::add_rendered(const Chat& chat, const std::string& text, size_t most_text_tokens,
                                 Place place) {
  std::vector<TokenId> tokens = render(chat, text);
  const size_t frame = std::min(tokens.size(), chat.head + chat.tail);
  size_t kept = std::min(tokens.size() - frame, most_text_tokens);
  check_length(frame + kept, frame, place);
  kept = std::min(kept, truncation_.max_tokens - frame);
  if (const size_t dropped = tokens.size() - frame - kept; dropped > 0) {
    const auto first = tokens.begin() + chat.head + (truncation_.keeps_end ? 0 : kept);
    tokens.erase(first, first + dropped);
    tokens.shrink_to_fit();
  }
  push({{std::move(tokens)}}, place);
}

void PoolingInputs::cut(std::vector<TokenId>& tokens, size_t most) const {
  if (tokens.size() <= most) return;
  const auto first = truncation_.keeps_end ? tokens.begin() : tokens.begin() + most;
  tokens.erase(first, first + (tokens.size() - most));
}

void PoolingInputs::check_length(size_t size, size_t fixed, Place place) const {
  if (size <= truncation_.max_tokens) return;
  if (truncates_) {
    if (fixed < truncation_.max_tokens) return;
    refuse_field("truncate_prompt_tokens",
                 fmt::format("leaves no room for text beside the model's own {} tokens", fixed));
  }
  const bool is_pair = runtime_.config().reranks;
  throw ApiError(
      400,
      fmt::format(
          "This model's maximum context length is {} tokens. However, {}{}{} has {}{} "
          "tokens. Please shorten it, or send \"truncate_prompt_tokens\": -1 to have it cut.",
          context_, place.field, place.count > 1 ? fmt::format("[{}]", place.index) : "",
          is_pair ? " with the query" : "", size >= worth_counting_ ? "at least " : "", size),
      {.param = place.field, .code = "context_length_exceeded"});
}

void PoolingInputs::push(PoolingInput input, Place place) {
  limits_.check_cancelled();
  if (input.tokens.empty()) refuse_field(place.field, "has an entry with no tokens");
  tokens_ += std::ssize(input.tokens);
  if (tokens_ > kMaxPoolingTokens) {
    refuse_field(place.field,
                 fmt::format("may have {} tokens in all; send fewer at once", kMaxPoolingTokens));
  }
  inputs_.push_back(std::move(input));
}

}  // namespace tokenmill
