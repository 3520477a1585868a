#include "text/reply/literal_reader.h"

#include "base/error.h"
#include "base/json.h"
#include "text/grammar/schema/document.h"
#include "text/reply/syntax.h"

namespace tokenmill {
namespace {

std::string json_quoted(std::string_view text) {
  return '"' + json_escaped(text) + '"';
}

/// Templates print booleans and null as Python does.
std::optional<std::string> word_as_json(std::string_view word) {
  if (word == "True" || word == "False") return lowercase(word);
  if (word == "None") return "null";
  if (word.starts_with("\xEF\xBB\xBF") || !Json::accept(word)) return std::nullopt;
  return std::string(word);
}

grammar::Types type_starting_with(char byte) {
  if (byte == '"') return grammar::kString;
  if (byte == '{') return grammar::kObject;
  if (byte == '[') return grammar::kArray;
  if (byte == 'n') return grammar::kNull;
  return is_among(byte, "tf") ? grammar::kBoolean : grammar::kInteger | grammar::kFraction;
}

}  // namespace

std::string json_escaped(std::string_view text) {
  std::string escaped;
  for (const char byte : text) {
    if (byte == '"' || byte == '\\' || static_cast<unsigned char>(byte) < 0x20) {
      const std::string quoted = dump_json(std::string(1, byte));
      escaped += quoted.substr(1, quoted.size() - 2);
    } else {
      escaped += byte;
    }
  }
  return escaped;
}

std::string decoded_string(std::string_view json) {
  if (!json.starts_with('"')) return {};
  try {
    return parse_json(json, "a tool call").get<std::string>();
  } catch (const UsageError&) {
    return {};
  }
}

std::optional<std::string> literal_as_json(std::string_view text, const ValueTypes& types,
                                           bool may_be_cut) {
  LiteralReader reader(types);
  for (const char byte : trimmed(text)) {
    if (!reader.read(byte)) return std::nullopt;
  }
  if (may_be_cut) reader.close();
  std::string json = reader.take();
  if (!reader.ended() || !Json::accept(json)) return std::nullopt;
  return json;
}

std::string typed_json(std::string_view text, const ValueTypes& types) {
  const std::string_view word = trimmed(text);
  const bool bracketed = word.starts_with('[') || word.starts_with('{');
  std::optional<std::string> json = word_as_json(word);
  // Where a string is allowed, text that only resembles JSON is one.
  if (bracketed && types.allows(type_starting_with(word[0])) &&
      (json || !types.allows(grammar::kString))) {
    json = literal_as_json(word, types);
  }
  if (json && types.allows(type_starting_with(json->front()))) return *json;
  if (types.allows(grammar::kString)) return json_quoted(text);
  if (types.allows(grammar::kArray) && !word.empty() && word[0] != '[' && json != "null") {
    return '[' + typed_json(text, types.element()) + ']';
  }
  return json ? *json : json_quoted(text);
}

bool LiteralReader::in_string() const {
  return state_ == State::string || state_ == State::escape || state_ == State::marked_string ||
         (state_ == State::faulty && faulty_.in_string());
}

void LiteralReader::emit(std::string_view json) {
  if (quoted_depth_ == 0) {
    out_ += json;
  } else {
    out_ += json_escaped(json);
  }
}

bool LiteralReader::read(char byte) {
  switch (state_) {
    case State::value:
      return read_value(byte);
    case State::entry:
      return read_entry(byte);
    case State::colon:
      if (!is_blank_byte(byte) && !is_among(byte, ":=")) return fault(byte);
      emit(byte == '=' ? ": " : std::string_view(&byte, 1));
      if (!is_blank_byte(byte)) state_ = State::value;
      return true;
    case State::word:
      return read_word(byte);
    case State::string:
      read_string(byte);
      return true;
    case State::escape:
      return read_escape(byte);
    case State::quote:
      return read_quote(byte);
    case State::marker:
      if (!ReplySyntax::kStringMarker.starts_with(held_ + byte)) return fault(byte);
      held_ += byte;
      if (held_ == ReplySyntax::kStringMarker) begin_string(State::marked_string);
      return true;
    case State::marked_string:
      read_marked(byte);
      return true;
    case State::faulty:
      return read_faulty(byte);
    default:
      return false;
  }
}

bool LiteralReader::read_value(char byte) {
  if (is_blank_byte(byte)) {
    if (!frames_.empty()) emit({&byte, 1});
  } else if (is_among(byte, "\"'")) {
    quote_ = byte;
    begin_string(State::string);
  } else if (byte == '<' && marked_strings_) {
    held_ = byte;
    state_ = State::marker;
  } else if (is_among(byte, "{[(") && !in_key_) {
    open(byte);
  } else if (is_among(byte, "{[(,:}])<")) {
    return fault(byte);
  } else {
    text_ = byte;
    state_ = State::word;
  }
  return true;
}

void LiteralReader::open(char bracket) {
  const bool is_object = bracket == '{' || (bracket == '(' && frames_.empty());
  if (!frames_.empty() && quoted_depth_ == 0 && types_->allows(grammar::kString) &&
      !types_->allows(is_object ? grammar::kObject : grammar::kArray)) {
    emit("\"");
    quoted_depth_ = frames_.size() + 1;
  }
  frames_.push_back({types_, is_object, "}])"[std::string_view("{[(").find(bracket)]});
  emit(is_object ? "{" : "[");
  state_ = State::entry;
}

void LiteralReader::close_frame() {
  if (std::exchange(has_comma_, false)) std::erase(held_, ',');
  emit(std::exchange(held_, {}));
  emit(frames_.back().is_object ? "}" : "]");
  if (quoted_depth_ == frames_.size()) {
    quoted_depth_ = 0;
    emit("\"");
  }
  frames_.pop_back();
  end_token();
}

bool LiteralReader::read_entry(char byte) {
  Frame& frame = frames_.back();
  const bool needs_comma = frame.filled && !has_comma_;
  if (is_blank_byte(byte) || (byte == ',' && needs_comma)) {
    has_comma_ = has_comma_ || byte == ',';
    held_ += byte;
    return true;
  }
  if (byte == frame.closer) {
    close_frame();
    return true;
  }
  if (needs_comma && is_among(byte, "<`")) {  // A closing tag, where brackets are missing.
    held_.clear();
    close();
    return false;
  }
  if (needs_comma) return fault(byte);
  emit(std::exchange(held_, {}));
  has_comma_ = false;
  frame.filled = true;
  in_key_ = frame.is_object;
  types_ = &frame.types->element();
  state_ = State::value;
  return read_value(byte);
}

void LiteralReader::end_token() {
  if (std::exchange(in_key_, false)) {
    types_ = &frames_.back().types->member(text_);
    state_ = State::colon;
  } else {
    state_ = frames_.empty() ? State::ended : State::entry;
  }
  text_.clear();
}

bool LiteralReader::read_word(char byte) {
  if (is_among(byte, "\"{[(")) return fault(byte);
  if (!is_among(byte, ",}])<\n") && !(is_among(byte, ":=") && (in_key_ || frames_.empty()))) {
    text_ += byte;
    return true;
  }
  end_word();
  return read(byte);
}

void LiteralReader::end_word() {
  const size_t size = text_.find_last_not_of(kBlankBytes) + 1;
  const std::string blanks = text_.substr(size);
  text_.resize(size);
  if (in_key_) {
    emit(json_quoted(text_));
  } else {
    emit(word_as_json(text_) == "null" ? "null" : typed_json(text_, *types_));
  }
  if (!frames_.empty()) emit(blanks);
  end_token();
}

void LiteralReader::begin_string(State state) {
  state_ = state;
  held_.clear();
  holds_string_ = !in_key_ && !types_->allows(grammar::kString);
  if (!holds_string_) emit("\"");
}

void LiteralReader::add_to_string(std::string_view json) {
  if (in_key_ || holds_string_) text_ += json;
  if (!holds_string_) emit(json);
}

void LiteralReader::end_string() {
  if (!std::exchange(holds_string_, false)) {
    emit("\"");
  } else if (const std::string text = decoded_string('"' + text_ + '"'); text.empty()) {
    emit('"' + text_ + '"');
  } else {
    emit(typed_json(text, *types_));
  }
  end_token();
}

void LiteralReader::read_string(char byte) {
  if (byte == '\\') {
    held_ = byte;
    state_ = State::escape;
  } else if (byte != quote_) {
    add_to_string(json_escaped({&byte, 1}));
  } else if (quote_ == '\'' || (frames_.size() == 1 && frames_[0].closer == ')')) {
    state_ = State::quote;  // Templates in Python's style do not escape quotes.
  } else {
    end_string();
  }
}

bool LiteralReader::read_escape(char byte) {
  const bool first = held_.size() == 1;
  const bool valid = is_among(byte, first ? "\"\\/bfnrtu'" : "0123456789abcdefABCDEF");
  if (valid) held_ += byte;
  if (valid && held_[1] == 'u' && held_.size() < 6) return true;
  const std::string escape = std::exchange(held_, {});
  state_ = State::string;
  if (valid) {
    add_to_string(byte == '\'' ? "'" : escape);
  } else {  // As in a regular expression or a Windows path.
    add_to_string(json_escaped(escape));
    read_string(byte);
  }
  return true;
}

bool LiteralReader::read_quote(char byte) {
  if (is_blank_byte(byte)) {
    held_ += byte;
    return true;
  }
  const std::string blanks = std::exchange(held_, {});
  if (frames_.empty() ? is_among(byte, ",:}")
                      : is_among(byte, in_key_ ? ":=" : ",") || byte == frames_.back().closer) {
    end_string();
  } else {
    add_to_string(json_escaped(quote_ + blanks));
    state_ = State::string;
  }
  return read(byte);
}

void LiteralReader::read_marked(char byte) {
  for (held_ += byte; !ReplySyntax::kStringMarker.starts_with(held_); held_.erase(0, 1)) {
    add_to_string(json_escaped(held_.substr(0, 1)));
  }
  if (held_ != ReplySyntax::kStringMarker) return;
  held_.clear();
  end_string();
}

bool LiteralReader::fault(char byte) {
  flush();
  faulty_ = JsonNesting(static_cast<int>(frames_.size()));
  state_ = frames_.empty() ? State::ended : State::faulty;
  return read(byte);
}

bool LiteralReader::read_faulty(char byte) {
  if (byte == '<' && !faulty_.in_string()) {
    state_ = State::ended;
    return false;
  }
  out_ += byte;
  faulty_.read(byte);
  if (faulty_.depth() == 0) state_ = State::ended;
  return true;
}

void LiteralReader::flush() {
  if (state_ == State::quote) end_string();
  if (std::exchange(holds_string_, false)) emit('"' + text_);
  if (state_ == State::word) emit(text_);
  text_.clear();
  emit(state_ == State::marked_string ? json_escaped(held_) : held_);
  held_.clear();
}

void LiteralReader::close() {
  if (state_ == State::word) end_word();
  if (state_ == State::quote || (in_string() && state_ != State::faulty)) {
    held_.clear();
    end_string();
  }
  while (state_ == State::entry) close_frame();
  flush();
}

}  // namespace tokenmill
