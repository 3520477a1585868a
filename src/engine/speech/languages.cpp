#include "engine/speech/languages.h"

#include <algorithm>
#include <cctype>
#include <utility>

namespace tokenmill {
namespace {

using LanguageName = std::pair<std::string_view, std::string_view>;

/// A code's first entry is its name. Later ones are other names and codes for it.
constexpr LanguageName kSpeechLanguages[] = {{"af", "afrikaans"},   {"am", "amharic"},
                                             {"ar", "arabic"},      {"as", "assamese"},
                                             {"az", "azerbaijani"}, {"ba", "bashkir"},
                                             {"be", "belarusian"},  {"bg", "bulgarian"},
                                             {"bn", "bengali"},     {"bo", "tibetan"},
                                             {"br", "breton"},      {"bs", "bosnian"},
                                             {"ca", "catalan"},     {"cs", "czech"},
                                             {"cy", "welsh"},       {"da", "danish"},
                                             {"de", "german"},      {"el", "greek"},
                                             {"en", "english"},     {"es", "spanish"},
                                             {"et", "estonian"},    {"eu", "basque"},
                                             {"fa", "persian"},     {"fi", "finnish"},
                                             {"fo", "faroese"},     {"fr", "french"},
                                             {"gl", "galician"},    {"gu", "gujarati"},
                                             {"ha", "hausa"},       {"haw", "hawaiian"},
                                             {"he", "hebrew"},      {"hi", "hindi"},
                                             {"hr", "croatian"},    {"ht", "haitian creole"},
                                             {"hu", "hungarian"},   {"hy", "armenian"},
                                             {"id", "indonesian"},  {"is", "icelandic"},
                                             {"it", "italian"},     {"ja", "japanese"},
                                             {"jw", "javanese"},    {"ka", "georgian"},
                                             {"kk", "kazakh"},      {"km", "khmer"},
                                             {"kn", "kannada"},     {"ko", "korean"},
                                             {"la", "latin"},       {"lb", "luxembourgish"},
                                             {"ln", "lingala"},     {"lo", "lao"},
                                             {"lt", "lithuanian"},  {"lv", "latvian"},
                                             {"mg", "malagasy"},    {"mi", "maori"},
                                             {"mk", "macedonian"},  {"ml", "malayalam"},
                                             {"mn", "mongolian"},   {"mr", "marathi"},
                                             {"ms", "malay"},       {"mt", "maltese"},
                                             {"my", "myanmar"},     {"ne", "nepali"},
                                             {"nl", "dutch"},       {"nn", "nynorsk"},
                                             {"no", "norwegian"},   {"oc", "occitan"},
                                             {"pa", "punjabi"},     {"pl", "polish"},
                                             {"ps", "pashto"},      {"pt", "portuguese"},
                                             {"ro", "romanian"},    {"ru", "russian"},
                                             {"sa", "sanskrit"},    {"sd", "sindhi"},
                                             {"si", "sinhala"},     {"sk", "slovak"},
                                             {"sl", "slovenian"},   {"sn", "shona"},
                                             {"so", "somali"},      {"sq", "albanian"},
                                             {"sr", "serbian"},     {"su", "sundanese"},
                                             {"sv", "swedish"},     {"sw", "swahili"},
                                             {"ta", "tamil"},       {"te", "telugu"},
                                             {"tg", "tajik"},       {"th", "thai"},
                                             {"tk", "turkmen"},     {"tl", "tagalog"},
                                             {"tr", "turkish"},     {"tt", "tatar"},
                                             {"uk", "ukrainian"},   {"ur", "urdu"},
                                             {"uz", "uzbek"},       {"vi", "vietnamese"},
                                             {"yi", "yiddish"},     {"yo", "yoruba"},
                                             {"yue", "cantonese"},  {"zh", "chinese"},
                                             {"ca", "valencian"},   {"es", "castilian"},
                                             {"he", "iw"},          {"ht", "haitian"},
                                             {"jw", "jv"},          {"lb", "letzeburgesch"},
                                             {"my", "burmese"},     {"nl", "flemish"},
                                             {"no", "nb"},          {"pa", "panjabi"},
                                             {"ps", "pushto"},      {"ro", "moldavian"},
                                             {"ro", "moldovan"},    {"si", "sinhalese"},
                                             {"tl", "fil"},         {"zh", "mandarin"}};

}  // namespace

std::string speech_language_code(std::string_view language) {
  std::string plain(language.substr(0, language.find_first_of("-_", 1)));
  for (char& letter : plain) {
    letter = static_cast<char>(std::tolower(static_cast<unsigned char>(letter)));
  }
  const auto* named = std::ranges::find(kSpeechLanguages, plain, &LanguageName::second);
  return named != std::end(kSpeechLanguages) ? std::string(named->first) : plain;
}

std::string_view speech_language_name(std::string_view code) {
  const auto* found = std::ranges::find(kSpeechLanguages, code, &LanguageName::first);
  return found != std::end(kSpeechLanguages) ? found->second : code;
}

}  // namespace tokenmill
