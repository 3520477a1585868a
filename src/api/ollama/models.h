// The routes that list and describe models. None loads one.
#pragma once

#include <string>

#include "api/dialect.h"
#include "api/fields.h"

namespace tokenmill::ollama {

/// The member `model`, or `name` as older clients send. Throws a 400 without either.
std::string read_model_name(Fields& fields);

/// Ollama's 404, whose words apps look for.
ApiError not_found(const std::string& model);

/// The service's name for a model that a request spells in any of Ollama's ways. Throws a 404.
std::string listed_name(Service& service, const std::string& model);

ApiReply answer_tags(Service& service, const ApiRequest& request, Call& call);
ApiReply answer_ps(Service& service, const ApiRequest& request, Call& call);
ApiReply answer_show(Service& service, const ApiRequest& request, Call& call);

}  // namespace tokenmill::ollama
