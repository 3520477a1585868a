#include "settings/settings.h"

#include <gmock/gmock.h>

#include <cstdlib>
#include <fstream>

#include "base/json.h"
#include "base/log.h"
#include "settings/engine_flags.h"
#include "settings/help.h"
#include "settings/sampling_flags.h"
#include "support/expect_error.h"
#include "support/temp_dir.h"

namespace tokenmill {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;
using testing::Not;

/// A command with a flag of every kind.
struct Settings {
  RuntimeOptions runtime;
  SamplingOverrides sampling;
  GenerationOptions generation;
  int port = 8000;
  std::string prompt;
  std::vector<std::string> keys;
  std::vector<std::string> names = {"default"};
  bool log_requests = false;
  std::string help;
};

class SettingsTest : public testing::Test {
 protected:
  ~SettingsTest() override {
    for (const char* name : variables_) unsetenv(name);
    set_log_level(LogLevel::info);
  }

  void set_variable(const char* name, const char* value) {
    setenv(name, value, 1);
    variables_.push_back(name);
  }

  static Settings parse(const std::vector<std::string>& arguments) {
    Settings settings;
    Flags flags;
    add_engine_flags(flags, settings.runtime);
    add_sampling_flags(flags, settings.sampling);
    add_template_kwargs_flag(flags, settings.generation);
    flags.add("port", settings.port, "Port").range(0, 65535);
    flags.add("prompt,p", settings.prompt, "Prompt");
    flags.add("api-key", settings.keys, "Keys").secret().variable("VLLM_API_KEY");
    flags.add("served-model-name", settings.names, "Names");
    flags.add("enable-log-requests", settings.log_requests, "Replaces an entry of vLLM's");
    const SharedKeys others = {.own = {"host", "allowed-origins"}};
    if (apply_settings(flags, arguments, others) == Intent::help) {
      settings.help = command_help("demo", "A demonstration", flags);
    }
    return settings;
  }

  std::string write(const std::string& text) const {
    std::ofstream(folder_ / "c.yaml") << text;
    return folder_ / "c.yaml";
  }

  Settings parse_file(const std::string& yaml) const { return parse({"--config", write(yaml)}); }

  static std::string notices(const std::vector<std::string>& arguments) {
    testing::internal::CaptureStderr();
    parse(arguments);
    return testing::internal::GetCapturedStderr();
  }

 private:
  TempDir folder_;
  std::vector<const char*> variables_;
};

TEST_F(SettingsTest, TemplateVariablesAreJsonOrAMap) {
  const Json expected = {{"enable_thinking", false}, {"effort", "low"}};
  const Settings typed = parse({"--default-chat-template-kwargs", expected.dump()});
  EXPECT_EQ(*typed.generation.chat_template_kwargs, expected);
  const Settings filed =
      parse_file("default_chat_template_kwargs:\n  enable_thinking: false\n  effort: low\n");
  EXPECT_EQ(*filed.generation.chat_template_kwargs, expected);
  EXPECT_ERROR(parse({"--default-chat-template-kwargs", "[]"}), "expected a JSON object");
}

TEST(SettingValues, UnitsAreThoseOfVllm) {
  EXPECT_EQ(parse_byte_size("4G"), 4ULL << 30);
  EXPECT_EQ(parse_byte_size("4g"), 4'000'000'000);
  EXPECT_EQ(parse_byte_size("1.5 GB"), 1'500'000'000);
  EXPECT_EQ(parse_byte_size("512MiB"), 512 << 20);
  EXPECT_EQ(parse_byte_size("512Mi"), 512 << 20);
  EXPECT_EQ(parse_byte_size("1000"), 1000);
  EXPECT_EQ(parse_token_count("32k"), 32000);
  EXPECT_EQ(parse_token_count("32K"), 32768);
  EXPECT_EQ(parse_token_count("25.6k"), 25600);
  for (const char* bad : {"", "G", "-1G", "0", "4X", "1.5", "nan", "inf", "1e30", "4,096"}) {
    EXPECT_ERROR(parse_byte_size(bad), "expected a size") << bad;
  }
  EXPECT_ERROR(parse_token_count("4G"), "expected a token count");
  EXPECT_ERROR(parse_token_count("4KiB"), "expected a token count");
}

TEST_F(SettingsTest, ReadsEverySpelling) {
  const Settings s = parse({"--max_model_len=32K", "org/model", "--no-enable_prefix_caching", "-q",
                            "INT8", "--threads", "3", "--kv-cache-memory-bytes", "1G", "--top-k",
                            "-1", "--served-model-name", "a", "b", "--served_model_name", "c"});
  EXPECT_EQ(s.runtime.model, "org/model");
  EXPECT_EQ(s.runtime.engine.max_model_len, 32768);
  EXPECT_FALSE(s.runtime.engine.prefix_caching);
  EXPECT_EQ(s.runtime.loading.quantization, Quantization::int8);
  EXPECT_EQ(s.runtime.threads, 3);
  EXPECT_EQ(s.runtime.engine.kv_cache_bytes, 1 << 30);
  EXPECT_EQ(s.sampling.top_k, -1);
  EXPECT_THAT(s.names, ElementsAre("a", "b", "c"));

  EXPECT_EQ(parse({"--model", "m"}).runtime.model, "m");
  EXPECT_EQ(parse({"--", "-m"}).runtime.model, "-m");
  EXPECT_EQ(parse({"--port", "1", "--port", "2"}).port, 2);
  EXPECT_EQ(parse({"--max-model-len", "-1"}).runtime.engine.max_model_len, std::nullopt);
  EXPECT_FALSE(parse({"--enable-prefix-caching=False"}).runtime.engine.prefix_caching);
  EXPECT_FALSE(parse({"--no-enable-prefix-caching=true"}).runtime.engine.prefix_caching);
  EXPECT_TRUE(parse({"--enable-log-requests"}).log_requests);
}

TEST_F(SettingsTest, TextStaysText) {
  for (const char* text : {"", "[a, b]", "--max_model_len", "-tp", "--help", "a=b", "{}", "--"}) {
    EXPECT_EQ(parse({"-p", text, "m"}).prompt, text);
    const Settings joined = parse({std::string("--prompt=") + text, "m"});
    EXPECT_EQ(joined.prompt, text);
    EXPECT_EQ(joined.runtime.model, "m");
  }
  EXPECT_THAT(parse({"--api-key", "[a,b]"}).keys, ElementsAre("[a,b]"));
}

TEST_F(SettingsTest, NamesTheMistake) {
  EXPECT_ERROR(parse({"--max-modle-len", "5"}), "did you mean '--max-model-len'?");
  EXPECT_ERROR(parse({"--quant=int8"}), "did you mean '--quantization'?");
  EXPECT_ERROR(parse({"--port"}), "--port needs a value");
  EXPECT_ERROR(parse({"--port", "http"}), "--port: expected a whole number, not 'http'");
  EXPECT_ERROR(parse({"--port", "70000"}), "--port: must be from 0 to 65535");
  EXPECT_ERROR(parse({"--threads", "4294967297"}), "out of range");
  EXPECT_ERROR(parse({"--temperature", "nan"}), "expected a number");
  EXPECT_ERROR(parse({"--device", "tpu"}), "expected auto|cpu|cuda|reference, not 'tpu'");
  EXPECT_ERROR(parse({"a", "b"}), "too many arguments");
  EXPECT_ERROR(parse({"--model", "a", "b"}), "too many arguments");
  set_variable("TOKENMILL_PORT", "x");
  EXPECT_ERROR(parse({}), "TOKENMILL_PORT: expected a whole number");
}

TEST_F(SettingsTest, FlagBeatsVariableBeatsFile) {
  const std::string file = write("port: 1\nthreads: 1\nmax-num-seqs: 1\napi-key: [file]\n");
  set_variable("TOKENMILL_CONFIG", file.c_str());
  set_variable("TOKENMILL_PORT", "2");
  set_variable("TOKENMILL_THREADS", "2");
  set_variable("TOKENMILL_MAX_NUM_SEQS", "");
  set_variable("TOKENMILL_NO_ENABLE_PREFIX_CACHING", "1");
  set_variable("VLLM_API_KEY", "old,key");
  const Settings s = parse({"--port", "3"});
  EXPECT_EQ(s.port, 3);
  EXPECT_EQ(s.runtime.threads, 2);
  EXPECT_EQ(s.runtime.engine.max_num_seqs, 1);
  EXPECT_EQ(s.runtime.engine.max_num_batched_tokens, EngineOptions().max_num_batched_tokens);
  EXPECT_FALSE(s.runtime.engine.prefix_caching);
  EXPECT_THAT(s.keys, ElementsAre("old,key"));
  set_variable("TOKENMILL_API_KEY", "a, b");
  EXPECT_THAT(parse({}).keys, ElementsAre("a", "b"));
}

TEST_F(SettingsTest, FilesAreFlatOrInSections) {
  for (const char* yaml : {
           "model: m\nport: 1\napi_key: [a, 007]\ntemperature: 0.5\nno-enable-prefix-caching: yes",
           "\xEF\xBB\xBF---\r\nmodel:\r\n  model: m\r\n  enable_prefix_caching: false\r\n"
           "server:\r\n  port: '1'\r\n  api-key:\r\n    - a\r\n    - 007\r\n"
           "generation:\r\n  temperature: .5\r\n",
           R"({"model": "m", "port": 1, "api-key": ["a", "007"], "enable-prefix-caching": false,
               "threads": null, "override-generation-config": {"temperature": 0.5}})",
       }) {
    const Settings s = parse_file(yaml);
    EXPECT_EQ(s.runtime.model, "m");
    EXPECT_EQ(s.port, 1);
    EXPECT_THAT(s.keys, ElementsAre("a", "007"));
    EXPECT_EQ(s.sampling.temperature, 0.5F);
    EXPECT_FALSE(s.runtime.engine.prefix_caching);
  }
  EXPECT_EQ(parse_file("threads: 1\rport: 1\r").port, 1);
  EXPECT_EQ(parse_file("# Nothing.\n").port, 8000);
  EXPECT_EQ(parse_file("host: ::1\nallowed-origins: [a]\nport: 1").port, 1);
}

TEST_F(SettingsTest, NamesTheLineOfABadFile) {
  EXPECT_ERROR(parse_file("port: 1\nserver:\n  hots: a"),
               "c.yaml:3: hots: unknown key; did you mean 'host'?");
  EXPECT_ERROR(parse_file("port: 1\nserver: {port: 2}"), "c.yaml:2: port: set twice");
  EXPECT_ERROR(parse_file("port: [1, 2]"), "takes one value");
  EXPECT_ERROR(parse_file("\nport: x"), "c.yaml:2: port: expected a whole number");
  EXPECT_ERROR(parse_file("port: [1"), "not valid YAML");
  EXPECT_ERROR(parse_file("server:\n\tport: 1\nthreads: 1"), "not tabs");
  EXPECT_ERROR(parse_file("port:\u00A01\nthreads: 1"), "no-break spaces");
  EXPECT_ERROR(parse_file("- port"), "key: value");
  EXPECT_ERROR(parse_file("port: 1\n---\nport: 2"), "several YAML documents");
  EXPECT_ERROR(parse_file("config: other.yaml"), "not allowed in a file");
  EXPECT_ERROR(parse_file("speculative-config: &a {b: *a}"), "more than 1000 values");
  EXPECT_ERROR(parse({"--config", "/nonexistent.yaml"}), "cannot open /nonexistent.yaml");
}

TEST_F(SettingsTest, ErrorsKeepSecrets) {
  const auto keeps_secret = testing::ThrowsMessage<UsageError>(Not(HasSubstr("hunter2")));
  for (const char* word : {"--api-kye=hunter2", "-api-key=hunter2", "--hf-token=hunter2"}) {
    EXPECT_THAT([&] { parse({word}); }, keeps_secret);
  }
  EXPECT_THAT([&] { parse({"m", "--apikey", "hunter2"}); }, keeps_secret);
  EXPECT_THAT([&] { parse({"m", "--api-key=a", "--port=1", "hunter2"}); }, keeps_secret);
  for (const char* yaml :
       {"api-kye: hunter2", "api-key:hunter2", "api-key=hunter2: 1", "api-key: *hunter2",
        "api-key: \"hunter2", "port: 1\n api-key:hunter2"}) {
    EXPECT_THAT([&] { parse_file(yaml); }, keeps_secret) << yaml;
  }
}

TEST_F(SettingsTest, AnEmptyKeyNeverOpensTheServer) {
  EXPECT_ERROR(parse({"--api-key", ""}), "--api-key: is empty");
  EXPECT_ERROR(parse({"--api-key="}), "--api-key: is empty");
  EXPECT_ERROR(parse({"--api-key", "--port", "1"}), "--api-key needs a value");
  EXPECT_ERROR(parse_file("api-key: #x"), "has no value");
  EXPECT_ERROR(parse_file("api-key: []"), "has no value");
  EXPECT_ERROR(parse_file("\n"), "c.yaml: is empty");
  EXPECT_ERROR(parse_file("api-key: [a, ' ']"), "is empty");
  EXPECT_ERROR(parse_file("api-key: ${KEY}"), "the name of a variable");
  EXPECT_ERROR(parse_file("api-key: {{ key }}"), "must be text");
  set_variable("TOKENMILL_API_KEY", "");
  EXPECT_ERROR(parse({}), "TOKENMILL_API_KEY: is empty");
  EXPECT_THAT(parse({"--api-key", "a"}).keys, ElementsAre("a"));
}

TEST_F(SettingsTest, AServicesAddressIsNoPort) {
  set_variable("TOKENMILL_PORT", "tcp://10.0.0.1:80");
  EXPECT_EQ(parse({}).port, 8000);
  EXPECT_EQ(parse_file("port: 1").port, 1);
}

TEST_F(SettingsTest, VllmFlagsPassOnlyIfTheyChangeNoAnswer) {
  EXPECT_EQ(notices({"-tp", "1", "--pipeline-parallel-size=1", "--no-speculation", "--dtype",
                     "auto", "--enable-chunked-prefill", "--enable-lora", "--device", "cpu"}),
            "");
  EXPECT_THAT(notices({"--swap-space", "4"}), HasSubstr("is ignored"));
  EXPECT_FALSE(parse({"--enforce-eager"}).runtime.loading.backend.gpu.graphs);
  EXPECT_THAT(notices({"--num-speculative-tokens", "3"}), HasSubstr("is ignored"));
  EXPECT_THAT(notices({"--dtype", "half"}), HasSubstr("stored precision"));
  EXPECT_THAT(notices({"--kv-cache-dtype", "fp8_e4m3"}), HasSubstr("stored as int8"));
  EXPECT_EQ(notices({"--trust-remote-code", "--log-level", "error"}), "");
  EXPECT_EQ(parse({"--kv-cache-dtype", "fp8"}).runtime.loading.backend.kv_type, KvType::int8);
  EXPECT_EQ(parse({"-q", "awq_marlin"}).runtime.loading.quantization, Quantization::awq);
  EXPECT_EQ(parse({"-q", "gptq"}).runtime.loading.quantization, Quantization::gptq);
  EXPECT_EQ(parse({"-q", "gguf"}).runtime.loading.quantization, Quantization::none);

  EXPECT_EQ(parse({"-tp", "2"}).runtime.loading.parallel.tensor, 2);
  EXPECT_ERROR(parse({"-dp", "2"}), "can only be 1");
  EXPECT_ERROR(parse({"--quantization", "bitsandbytes"}), "bitsandbytes is not supported");
  EXPECT_ERROR(parse({"--lora-modules", "a=b", "c=d"}), "takes no adapters");
  EXPECT_ERROR(parse_file("uds: socket"), "could expose");
}

TEST_F(SettingsTest, LlamaCppFlagsWorkOrNameOurs) {
  const Settings s = parse({"-m", "a.gguf", "-c", "8192", "-t", "3", "-np", "4", "--temp", "0.5",
                            "-n", "9", "-a", "name", "-fa", "on", "--jinja"});
  EXPECT_EQ(s.runtime.model, "a.gguf");
  EXPECT_EQ(s.runtime.engine.max_model_len, 8192);
  EXPECT_EQ(s.runtime.threads, 3);
  EXPECT_EQ(s.runtime.engine.max_num_seqs, 4);
  EXPECT_EQ(s.sampling.temperature, 0.5F);
  EXPECT_EQ(s.sampling.max_tokens, 9);
  EXPECT_THAT(s.names, ElementsAre("name"));
  EXPECT_EQ(parse({"-fa", "-hf", "org/model:Q8_0"}).runtime.model, "org/model:Q8_0");
  EXPECT_EQ(parse({"-p", "-c"}).prompt, "-c");

  const Settings unset = parse({"-c", "64", "--ctx-size=0", "-n", "-1"});
  EXPECT_EQ(unset.runtime.engine.max_model_len, std::nullopt);
  EXPECT_EQ(unset.sampling.max_tokens, std::nullopt);

  EXPECT_EQ(notices({"--jinja", "-ngl", "0", "-fa", "auto", "--no-context-shift", "-s", "-1"}), "");
  EXPECT_THAT(notices({"-ngl", "99"}), HasSubstr("--device cuda"));
  EXPECT_THAT(notices({"-ctk", "q8_0"}), HasSubstr("--kv-cache-dtype"));
  EXPECT_ERROR(parse({"-c", "many"}), "-c: expected a token count");
  EXPECT_ERROR(parse({"--repeat-penalty", "1.1"}), "--repetition-penalty");
  EXPECT_ERROR(parse({"--api-key-file", "keys"}), "TOKENMILL_API_KEY");
  EXPECT_ERROR(parse({"-sys", "Be brief."}), "unknown flag '-sys'");
}

TEST_F(SettingsTest, SpeculativeConfigIsReadAsVllmWritesIt) {
  const auto with = [&](const char* json) { return parse({"--speculative-config", json}).runtime; };
  EXPECT_TRUE(parse({}).runtime.engine.speculation.enabled);
  EXPECT_FALSE(
      parse({"--no-speculation", "--speculative-config", "{}"}).runtime.engine.speculation.enabled);

  const SpeculationOptions ngram =
      with(R"({"method": "ngram", "num_speculative_tokens": 4})").engine.speculation;
  EXPECT_FALSE(ngram.recycling || ngram.suffix_store);
  EXPECT_EQ(ngram.max_draft_tokens, 4);
  const SpeculationOptions suffix =
      with(R"({"model": "suffix", "num_speculative_tokens": 32})").engine.speculation;
  EXPECT_TRUE(suffix.suffix_store && !suffix.recycling);
  EXPECT_EQ(suffix.max_draft_tokens, kMaxDraftTokens);
  EXPECT_FALSE(
      with(R"({"suffix_decoding_max_cached_requests": 0})").engine.speculation.suffix_store);
  const auto draft = with(R"({"model": "a/b", "quantization": "none", "method": null})").draft;
  EXPECT_EQ(draft.model, "a/b");
  EXPECT_EQ(draft.quantization, Quantization::none);
  EXPECT_EQ(parse_file("speculative-config: {method: ngram, num_speculative_tokens: 2}")
                .runtime.engine.speculation.max_draft_tokens,
            2);

  using Method = DraftModelOptions::Method;
  EXPECT_EQ(with(R"({"method": "eagle3", "model": "a/b"})").draft.method, Method::eagle3);
  EXPECT_EQ(with(R"({"method": "qwen3_next_mtp"})").draft.method, Method::mtp);
  EXPECT_EQ(with(R"({"method": "recycling"})").draft.method, Method::none);
  EXPECT_EQ(with(R"({"method": "medusa", "model": "a/b"})").draft.model, "");
  EXPECT_TRUE(with(R"({"fixed_length": true})").engine.speculation.model_only);
  EXPECT_ERROR(with(R"({"method": "ngram", "fixed_length": true})"), "needs a draft model or head");
  EXPECT_ERROR(with(R"({"method": "dflash"})"), "needs a model");
  EXPECT_THAT(notices({"--speculative-config", R"({"prompt_lookup_max": 4})"}),
              HasSubstr("prompt_lookup_max is ignored"));
  EXPECT_ERROR(with("[]"), "expected a JSON object");
  EXPECT_ERROR(with(R"({"metod": "ngram"})"), "did you mean 'method'");
  EXPECT_ERROR(with(R"({"method": "magic"})"), "the method must be");
  EXPECT_ERROR(with(R"({"method": "draft_model"})"), "needs a model");
  EXPECT_ERROR(with(R"({"method": "ngram", "model": "a/b"})"), "takes no model");
  EXPECT_ERROR(with(R"({"num_speculative_tokens": -1})"), "at least 1");
  EXPECT_ERROR(with(R"({"model": 3})"), "model must be text");
}

TEST_F(SettingsTest, ChatTemplateIsAFileOrSource) {
  EXPECT_EQ(parse({"--chat-template", write("{{ a }}")}).runtime.chat_template, "{{ a }}");
  EXPECT_EQ(parse({"--chat-template", "{{ b }}"}).runtime.chat_template, "{{ b }}");
  EXPECT_ERROR(parse({"--chat-template", "missing.jinja"}), "cannot open missing.jinja");
}

TEST_F(SettingsTest, SamplingFlagsReplaceOnlyWhatTheyName) {
  const Settings s =
      parse({"--override-generation-config",
             R"({"top_p": 0.5, "temperature": 2, "max_new_tokens": 9})", "--temperature", "0"});
  const SamplingParams params = s.sampling.applied_to({.temperature = 0.7F, .top_k = 20});
  EXPECT_EQ(params.temperature, 0);
  EXPECT_EQ(params.top_p, 0.5F);
  EXPECT_EQ(params.top_k, 20);
  EXPECT_EQ(params.max_tokens, 9);
  EXPECT_ERROR(parse({"--override-generation-config", R"({"port": 1})"}), "not a sampling setting");
}

TEST_F(SettingsTest, HelpShowsDefaultsAndHidesVllmFlags) {
  const std::string help = parse({"--port", "x", "-h"}).help;
  EXPECT_THAT(help, HasSubstr("Usage: tokenmill demo [MODEL] [FLAGS]"));
  EXPECT_THAT(help, HasSubstr("--[no-]enable-prefix-caching"));
  EXPECT_THAT(help, HasSubstr("Port (default: 8000)"));
  EXPECT_THAT(help, Not(HasSubstr("lora")));
}

}  // namespace
}  // namespace tokenmill
