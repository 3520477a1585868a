#include "engine/pooling/pooling_runtime.h"

#include <algorithm>
#include <utility>

#include "base/error.h"
#include "base/log.h"
#include "base/numa.h"
#include "engine/sizing.h"
#include "model/checkpoint/checkpoint.h"

namespace tokenmill {
namespace {

/// The prompt that Qwen3's rerankers were trained on, which not every copy of them carries.
constexpr const char* kQwenRerankTemplate =
    "{% set said = namespace(system='Given a web search query, retrieve relevant passages that "
    "answer the query', query='', document='') %}"
    "{% for each in messages %}"
    "{% if each.role == 'system' %}{% set said.system = each.content %}"
    "{% elif each.role == 'query' %}{% set said.query = each.content %}"
    "{% elif each.role == 'document' %}{% set said.document = each.content %}{% endif %}"
    "{% endfor %}"
    "<|im_start|>system\nJudge whether the Document meets the requirements based on the Query and "
    "the Instruct provided. Note that the answer can only be \"yes\" or \"no\".<|im_end|>\n"
    "<|im_start|>user\n<Instruct>: {{ said.system }}\n<Query>: {{ said.query }}\n"
    "<Document>: {{ said.document }}<|im_end|>\n"
    "<|im_start|>assistant\n<think>\n\n</think>{{ '\\n\\n' }}";

bool has_document_role(const std::string& source) {
  return source.find("\"document\"") != std::string::npos ||
         source.find("'document'") != std::string::npos;
}

std::shared_ptr<const ChatTemplate> load_input_template(const std::filesystem::path& path,
                                                        const PoolingConfig& config,
                                                        const std::optional<std::string>& given) {
  if (given) return ChatTemplate::load(path, given);
  if (!config.reranks || !config.is_decoder) {
    return config.renders_messages ? ChatTemplate::load(path) : nullptr;
  }
  auto own = ChatTemplate::load(path);
  if (own && has_document_role(own->source())) return own;
  if (read_model_config(path).architecture != "qwen3") return nullptr;
  return ChatTemplate::load(path, kQwenRerankTemplate);
}

}  // namespace

PoolingRuntime::PoolingRuntime(RuntimeOptions options, const std::filesystem::path& path)
    : options_(std::move(options)),
      config_(read_pooling_config(path)),
      tokenizer_(Tokenizer::load(path)),
      template_(load_input_template(path, config_, options_.chat_template)),
      pool_(options_.threads
                ? *options_.threads
                : RankAffinity(config_.is_decoder ? options_.loading.parallel.ranks() : 1)
                      .thread_share()) {
  const Instant start = steady_now();
  const PoolingWorker::Source source{path, config_, options_, *tokenizer_, pool_};
  worker_ = config_.is_decoder ? make_decoder_worker(source) : make_encoder_worker(source);
  shape_ = worker_->shape();
  if (config_.reranks && shape_.width != 1) {
    fail("{} classifies into {} labels, but a reranker has one", options_.model, shape_.width);
  }
  warm_up();
  log_info("loaded {} in {:.2f} s: {}, {}, {} of weights, context {}, {} thread{}", options_.model,
           seconds_between(start, steady_now()), shape_.architecture, describe(task()),
           describe_bytes(shape_.weight_bytes), shape_.context, pool_.size(),
           pool_.size() == 1 ? "" : "s");
  thread_ = std::thread([this] { run(); });
}

PoolingRuntime::~PoolingRuntime() {
  {
    const std::lock_guard lock(mutex_);
    stopping_ = true;
  }
  changed_.notify_one();
  thread_.join();
}

/// Reads every weight once, so that the first request meets no page faults.
void PoolingRuntime::warm_up() {
  PoolingRequest request;
  request.inputs.emplace_back().tokens = {0};
  const auto job = std::make_shared<PoolingJob>(std::move(request), shape_.width, [] {});
  for (worker_->add(job); worker_->plan();) worker_->compute();
  if (const std::string error = job->progress().error; !error.empty()) fail("{}", error);
  stats_ = worker_->stats();
}

EngineStats PoolingRuntime::stats() const {
  const std::lock_guard lock(mutex_);
  return stats_;
}

std::shared_ptr<PoolingJob> PoolingRuntime::submit(PoolingRequest request,
                                                   std::function<void()> wake) {
  const auto is_token = [this](TokenId token) { return token >= 0 && token < shape_.vocabulary; };
  for (const PoolingInput& input : request.inputs) {
    if (input.tokens.empty() || std::ssize(input.tokens) > shape_.context ||
        !std::ranges::all_of(input.tokens, is_token)) {
      fail<UsageError>("an input must have from 1 to {} tokens, each below {}", shape_.context,
                       shape_.vocabulary);
    }
  }
  auto job = std::make_shared<PoolingJob>(std::move(request), shape_.width, std::move(wake));
  {
    const std::lock_guard lock(mutex_);
    arrivals_.push_back(job);
    stats_.waiting += static_cast<int>(job->request.inputs.size());
  }
  changed_.notify_one();
  return job;
}

void PoolingRuntime::run() {
  const auto has_news = [this] { return stopping_ || !arrivals_.empty(); };
  std::unique_lock lock(mutex_);
  for (uint64_t steps = 0; !stopping_;) {
    std::vector<std::shared_ptr<PoolingJob>> arrivals = std::exchange(arrivals_, {});
    lock.unlock();
    for (auto& job : arrivals) worker_->add(std::move(job));
    const bool has_step = worker_->plan();
    const std::optional<Instant> next_check = has_step ? std::nullopt : worker_->while_idle();
    lock.lock();
    stats_ = worker_->stats();
    stats_.steps = steps;
    for (const auto& job : arrivals_) stats_.waiting += job->unfinished();
    if (has_step) {
      lock.unlock();
      worker_->compute();
      ++steps;
      lock.lock();
    } else if (next_check) {
      changed_.wait_until(lock, *next_check, has_news);
    } else {
      changed_.wait(lock, has_news);
    }
  }
}

}  // namespace tokenmill
