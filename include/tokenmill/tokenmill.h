// tokenmill's C++ API. It needs C++17; docs/libraries.md is its manual.
//
//     tokenmill::Llm llm("HuggingFaceTB/SmolLM2-360M-Instruct", {"--quantization", "int8"});
//     std::cout << llm.chat({{"user", "Hello"}}).get().text;
//
// Later releases add members to the structs, only at their ends.
#pragma once

#include <chrono>
#include <cstdint>
#include <memory>
#include <optional>
#include <stdexcept>
#include <string>
#include <vector>

#define TOKENMILL_API __attribute__((visibility("default")))

namespace tokenmill {
inline namespace v1 {

/// The library's version, such as "0.1.0".
TOKENMILL_API const char* version() noexcept;

/// A failure, with a message that is fit to show to a user.
class TOKENMILL_API Error : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

/// The caller asked for something wrong: an unknown flag, a prompt over the context, a bad schema.
class TOKENMILL_API InvalidArgument : public Error {
 public:
  using Error::Error;
};

struct TOKENMILL_API Message {
  std::string role;
  std::string content;
  std::vector<std::string> images{};  ///< The bytes of JPEG, PNG or WebP files. They come first.
};

/// The members mean what they do in the HTTP API. Those left empty take the model's defaults.
struct TOKENMILL_API SamplingParams {
  std::optional<int> max_tokens{};  ///< Default: 16 for generate(), the context for chat().
  std::optional<double> temperature{};
  std::optional<double> top_p{};
  std::optional<int> top_k{};
  std::optional<double> min_p{};
  std::optional<double> presence_penalty{};
  std::optional<double> frequency_penalty{};
  std::optional<double> repetition_penalty{};
  std::optional<std::uint64_t> seed{};
  std::vector<std::string> stop{};
  std::string json_schema{};  ///< If not empty, the answer is JSON that fits this schema.
  std::string adapter{};      ///< A name from the flag --lora-modules. Default: the model alone.
};

struct TOKENMILL_API PoolingParams {
  /// Cuts an input to so many tokens, or with -1 to what fits. Default: a long one is refused.
  std::optional<int> truncate_prompt_tokens{};
  std::optional<int> dimensions{};  ///< For embed(): keeps only the first so many.
  std::string prompt_name{};        ///< For embed(): "query", "document" or another of the model's.
};

struct TOKENMILL_API Output {
  std::string text;
  std::string reasoning;      ///< What a reasoning model thought before a chat's `text`.
  std::string finish_reason;  ///< "stop", "length", or "abort" after cancel().
  int prompt_tokens = 0;
  int output_tokens = 0;
};

/// The JSON that answers Llm::post(). The request runs whether or not it is read, until this is
/// destroyed. Thread-safe.
class TOKENMILL_API Reply {
 public:
  Reply(Reply&&) noexcept;
  Reply& operator=(Reply&&) noexcept;
  ~Reply();

  /// Waits for the reply, or for its next chunk if the request has `"stream": true`. Empty after
  /// the last. Throws if the request was refused or failed.
  std::optional<std::string> next();

  /// Waits until next() would not block. False if `timeout` passed first.
  bool wait_for(std::chrono::milliseconds timeout);

  /// Stops the work within a step, and drops what was not read.
  void cancel();

 private:
  friend class Llm;
  struct Impl;
  explicit Reply(std::unique_ptr<Impl> impl);

  std::unique_ptr<Impl> impl_;
};

/// Text that is being generated, whether or not it is read, until this is destroyed. One thread at
/// a time may read it, and any may cancel it.
class TOKENMILL_API Answer {
 public:
  Answer(Answer&&) noexcept;
  Answer& operator=(Answer&&) noexcept;
  ~Answer();

  /// Waits for the next piece of the text, in whole UTF-8 characters. Empty after the last. Throws
  /// if the request was refused or failed.
  std::optional<std::string> next();

  /// Waits for the end and returns the whole output, with what next() has given. Throws as it does.
  Output get();

  /// Stops the work within a step, and drops what was not read.
  void cancel();

 private:
  friend class Llm;
  struct Impl;
  explicit Answer(std::unique_ptr<Impl> impl);

  std::unique_ptr<Impl> impl_;
};

/// A loaded model. Thread-safe. All requests that are running share its steps, so start many
/// before reading any: only embed() and score() wait. Copies share the model, which is freed with
/// the last copy, Answer and Reply. It does not work across fork().
class TOKENMILL_API Llm {
 public:
  /// `model` is a Hugging Face id, a model folder or a GGUF file. `flags` are the command line's
  /// model, engine and generation flags, such as {"--threads", "4"}.
  explicit Llm(const std::string& model, const std::vector<std::string>& flags = {});
  Llm(const Llm&) = default;
  Llm& operator=(const Llm&) = default;

  /// Continues `prompt`, in which special tokens are parsed.
  [[nodiscard]] Answer generate(const std::string& prompt, const SamplingParams& params = {}) const;

  /// The assistant's next turn.
  [[nodiscard]] Answer chat(const std::vector<Message>& messages,
                            const SamplingParams& params = {}) const;

  /// Waits for an embedding of each text.
  [[nodiscard]] std::vector<std::vector<float>> embed(const std::vector<std::string>& texts,
                                                      const PoolingParams& params = {}) const;

  /// Waits for each document's relevance to `query`, in the documents' order.
  [[nodiscard]] std::vector<float> score(const std::string& query,
                                         const std::vector<std::string>& documents,
                                         const PoolingParams& params = {}) const;

  /// The whole HTTP API without a socket: tools, log-probabilities, tokenizing, speech. `route` is
  /// "/v1/chat/completions", "/v1/responses", "/v1/messages", "/tokenize" or another POST route.
  [[nodiscard]] Reply post(const std::string& route, std::string json) const;

 private:
  struct Impl;

  std::shared_ptr<Impl> impl_;
};

}  // namespace v1
}  // namespace tokenmill
