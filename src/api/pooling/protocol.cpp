#include "api/pooling/protocol.h"

#include <limits>

#include "api/common/unsupported.h"
#include "base/json.h"
#include "base/json_member.h"

namespace tokenmill {
namespace {

PoolingOptions read_pooling_options(Fields& fields) {
  fields.find("user");
  PoolingOptions options{fields.text("model"), fields.integer("truncate_prompt_tokens", -1)};
  if (options.truncate_prompt_tokens == 0) refuse_field("truncate_prompt_tokens", "may not be 0");
  // As other servers' clients ask for it.
  for (const char* name : {"truncate", "truncation"}) {
    if (fields.flag(name).value_or(false) && !options.truncate_prompt_tokens) {
      options.truncate_prompt_tokens = -1;
    }
  }
  const std::string side = fields.text("truncation_side").value_or("right");
  if (side != "left" && side != "right") {
    refuse_field("truncation_side", R"(must be "left" or "right")");
  }
  options.truncation_keeps_end = side == "left";
  options.priority = fields.integer("priority", std::numeric_limits<int>::min()).value_or(0);
  options.cache_salt = fields.text("cache_salt").value_or("");
  return options;
}

void read_embedding_inputs(const Json* given, EmbeddingRequest& request) {
  if (given == nullptr) refuse_field("input", "is required");
  constexpr std::string_view kForms =
      "must be a string, an array of token ids, or a list of either";
  const auto add = [&](const Json& input) {
    if (input.is_string()) {
      request.inputs.emplace_back(input.get<std::string>());
    } else if (input.is_array() && !input.empty()) {
      request.inputs.emplace_back(read_token_ids(input, "input"));
    } else {
      refuse_field("input", kForms);
    }
  };
  if (!given->is_array() || given->empty() || given->front().is_number()) {
    add(*given);
    return;
  }
  for (const Json& input : *given) add(input);
}

TextRole read_input_type(Fields& fields) {
  const std::optional<std::string> type = fields.text("input_type");
  if (!type) return TextRole::unknown;
  if (type == "query" || type == "search_query") return TextRole::query;
  if (type == "document" || type == "search_document" || type == "passage") {
    return TextRole::document;
  }
  refuse_field("input_type", R"(must be "query" or "document")");
}

/// A string, or an object with one as its `text`.
std::string read_rerank_text(const Json& given, std::string_view field) {
  const Json& text = given.is_object() ? json_member(given, "text") : given;
  if (!text.is_string()) refuse_field(field, "must be a string, or an object whose 'text' is one");
  return text.get<std::string>();
}

}  // namespace

ParsedEmbedding parse_embedding(Fields& fields, Omissions& omissions) {
  EmbeddingRequest request{read_pooling_options(fields)};
  read_embedding_inputs(fields.find("input"), request);
  request.role = read_input_type(fields);
  request.prompt_name = fields.text("prompt_name");
  request.add_special_tokens = fields.flag("add_special_tokens");
  request.dimensions = fields.integer("dimensions", 1);
  request.normalize = fields.flag("normalize");
  const std::string format = fields.text("encoding_format").value_or("float");
  if (format != "float" && format != "base64") {
    refuse_field("encoding_format", R"(must be "float" or "base64")");
  }
  refuse_or_ignore_rest(fields, omissions,
                        {{"embed_dtype", R"(["float32"])"},
                         {"endianness", R"(["native", "little"])"},
                         {"use_activation", "[true]"},
                         {"output_dtype", R"(["float"])"},
                         {"output_dimension"},
                         {"instruction", R"([""])"},
                         {"prompt", R"([""])"},
                         {"task"},
                         {"late_chunking", "[false]"},
                         {"stream", "[false]"}});
  return {std::move(request), format == "base64"};
}

ParsedRerank parse_rerank(Fields& fields, Omissions& omissions) {
  RerankRequest request{read_pooling_options(fields)};
  const Json* query = fields.find("query");
  if (query == nullptr) refuse_field("query", "is required");
  request.query = read_rerank_text(*query, "query");
  if (fields.find("documents") == nullptr) refuse_field("documents", "is required");
  for (const Json& document : fields.array("documents")) {
    const std::string field = fmt::format("documents[{}]", request.documents.size());
    request.documents.push_back(read_rerank_text(document, field));
  }
  request.instruction = fields.text("instruction");
  request.use_activation = fields.flag("use_activation").value_or(true);
  if (const int most = fields.integer("max_tokens_per_doc", 0).value_or(0); most > 0) {
    request.max_document_tokens = most;
    request.options.truncate_prompt_tokens = request.options.truncate_prompt_tokens.value_or(-1);
  }
  const int top_k = fields.integer("top_k", 0).value_or(0);
  ParsedRerank parsed{std::move(request), fields.integer("top_n", 0).value_or(top_k),
                      fields.flag("return_documents").value_or(true)};
  refuse_or_ignore_rest(fields, omissions,
                        {{"rank_fields", R"([["text"], []])"},
                         {"max_chunks_per_doc", "[1]"},
                         {"max_tokens_per_query", "[0]"},
                         {"chat_template_kwargs", "[{}]"},
                         {"stream", "[false]"}});
  return parsed;
}

}  // namespace tokenmill
