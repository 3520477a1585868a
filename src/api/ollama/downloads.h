// The routes that add models to the Hugging Face cache and remove them. Their calls' queue is the
// loader's.
#pragma once

#include "api/dialect.h"

namespace tokenmill::ollama {

ApiReply answer_pull(Service& service, const ApiRequest& request, Call& call);
ApiReply answer_delete(Service& service, const ApiRequest& request, Call& call);

}  // namespace tokenmill::ollama
