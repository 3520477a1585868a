// Reads OpenAI's requests for embeddings, and Cohere's and Jina's for reranking. It needs no model.
#pragma once

#include "api/fields.h"
#include "service/pooling.h"

namespace tokenmill {

struct ParsedEmbedding {
  EmbeddingRequest request;
  bool base64 = false;
};

struct ParsedRerank {
  RerankRequest request;
  int top_n = 0;  ///< 0 for all.
  bool returns_documents = true;
};

/// Both throw a 400.
ParsedEmbedding parse_embedding(Fields& fields, Omissions& omissions);
ParsedRerank parse_rerank(Fields& fields, Omissions& omissions);

}  // namespace tokenmill
