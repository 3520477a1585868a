#include "text/reply/call_reader.h"

#include <algorithm>

#include "text/reply/reply_parser.h"

namespace tokenmill {
namespace {

/// Without the namespace and the number that some models add, as in `functions.NAME:0`.
std::string_view plain_tool_name(std::string_view name, const ReplyPlan& plan) {
  constexpr std::string_view kNamespace = "functions.";
  if (plan.find_tool(name) != nullptr) return name;
  const size_t colon = name.find_last_not_of("0123456789");
  if (colon != std::string::npos && colon > 0 && name[colon] == ':') name = name.substr(0, colon);
  if (plan.find_tool(name) != nullptr || name == kNamespace) return name;
  return name.substr(name.starts_with(kNamespace) ? kNamespace.size() : 0);
}

class AnyCallReader final : public CallReader {
 public:
  AnyCallReader(CallSink sink, bool marked) : sink_(sink), marked_(marked) {}

  bool read(char byte) override {
    if (!reader_) {
      if (is_blank_byte(byte) || (byte == '[' && !in_list_)) {
        in_list_ = in_list_ || byte == '[';
        lead_ += byte;
        return true;
      }
      reader_ = reader_for(byte);
      const auto takes = [&](char each) { return reader_->read(each); };
      if (!std::ranges::all_of(lead_, takes)) reader_.reset();
    }
    return reader_ && reader_->read(byte);
  }

  std::string finish(bool cut) override { return reader_ ? reader_->finish(cut) : lead_; }

 private:
  std::unique_ptr<CallReader> reader_for(char byte) const {
    const CallForm form = sink_.plan().syntax.form;
    if (is_among(byte, "{`")) return json_call_reader(sink_, marked_);
    if (form == CallForm::python_list && byte != '<') return python_call_reader(sink_, marked_);
    if (in_list_ || !marked_) return json_call_reader(sink_, marked_);
    if (form == CallForm::name_and_json || form == CallForm::name_and_literal) {
      return named_call_reader(sink_);
    }
    if (byte == '<') return xml_call_reader(sink_, true);
    if (form == CallForm::tagged_pairs) return pairs_call_reader(sink_);
    return json_call_reader(sink_, true);
  }

  CallSink sink_;
  bool marked_;
  bool in_list_ = false;
  std::string lead_;
  std::unique_ptr<CallReader> reader_;
};

}  // namespace

std::unique_ptr<CallReader> call_reader(CallSink sink, bool marked) {
  return std::make_unique<AnyCallReader>(sink, marked);
}

const ReplyPlan& CallSink::plan() const {
  return parser_->plan_;
}

const Tool* CallSink::find_tool(std::string_view name) const {
  return plan().find_tool(plain_tool_name(name, plan()));
}

const ValueTypes& CallSink::begin(std::string_view name) {
  const int index = parser_->calls_++;
  name = plain_tool_name(name, plan());
  if (index == 0 || plan().parallel_calls) {
    parser_->call_open_ = true;
    parser_->out_->calls.push_back({index, std::string(name)});
  }
  const Tool* tool = plan().find_tool(name);
  return tool != nullptr ? tool->types : ValueTypes::any();
}

void CallSink::add_arguments(std::string_view json) {
  const int index = parser_->calls_ - 1;
  if (json.empty() || (index > 0 && !plan().parallel_calls)) return;
  std::vector<CallDelta>& calls = parser_->out_->calls;
  if (calls.empty() || calls.back().index != index) calls.push_back({index});
  calls.back().arguments += json;
}

void CallSink::end() {
  parser_->call_open_ = false;
}

StreamedArguments::StreamedArguments(CallSink sink, std::string_view name)
    : sink_(sink),
      reader_(sink_.begin(name), sink_.plan().syntax.form == CallForm::name_and_literal) {}

void StreamedArguments::pass_on() {
  sink_.add_arguments(reader_.take());
  if (reader_.ended()) sink_.end();
}

bool StreamedArguments::read(char byte) {
  const bool taken = reader_.read(byte);
  pass_on();
  return taken;
}

void StreamedArguments::finish(bool cut) {
  cut || reader_.in_string() ? reader_.flush() : reader_.close();
  pass_on();
}

}  // namespace tokenmill
