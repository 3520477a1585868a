// Answers all questions at once, and prints each answer as it grows.
#include <tokenmill/tokenmill.h>

#include <iostream>

int main(int argc, char** argv) {
  if (argc < 3) {
    std::cerr << "Usage: ask MODEL QUESTION...\n";
    return 2;
  }
  try {
    const tokenmill::Llm llm(argv[1], {"--quantization", "int8"});
    tokenmill::SamplingParams params;
    params.temperature = 0;
    params.max_tokens = 32;

    std::vector<tokenmill::Answer> answers;
    for (int i = 2; i < argc; ++i) answers.push_back(llm.chat({{"user", argv[i]}}, params));
    for (tokenmill::Answer& answer : answers) {
      while (const auto piece = answer.next()) std::cout << *piece << std::flush;
      std::cout << " [" << answer.get().output_tokens << " tokens]\n";
    }
  } catch (const tokenmill::Error& error) {
    std::cerr << error.what() << '\n';
    return 1;
  }
}
