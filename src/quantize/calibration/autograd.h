#pragma once

#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "backend/backend.h"
#include "quantize/algebra/matrix.h"

namespace tokenmill::quantize {

/// The tensors whose rows or values scale a variable's columns, one channel each.
struct Producer {
  std::vector<std::string> tensors;  ///< Empty if none do.
  std::vector<int> channels;         ///< One for each column.
};

/// Activations of one sequence, a row for each position from 0.
struct Variable {
  Matrix value;
  Producer producer;
  Matrix gradient;  ///< Empty until one arrives.

  /// The gradient, to be added to.
  Matrix& slope();
};

using Var = std::shared_ptr<Variable>;

inline Var constant(Matrix value) {
  return std::make_shared<Variable>(Variable{std::move(value)});
}

/// Replaces scores with probabilities.
void softmax(std::span<float> scores);

/// Reverse-mode differentiation. Each op gives a new variable, and notes the way back.
class Autograd {
 public:
  explicit Autograd(ThreadPool& pool) : pool_(pool) {}

  /// `backward` gets the result's gradient, and adds to those of the op's inputs.
  Var record(Matrix value, std::function<void(const Matrix& gradient)> backward);
  void backward();
  void clear() { steps_.clear(); }

  Var add(const Var& left, const Var& right);
  Var multiply(const Var& left, const Var& right);
  /// As Backend::scale().
  Var scale(const Var& x, float factor, float softcap);
  Var activate(const Var& x, Activation activation);
  /// activation(gate) * up.
  Var gate(const Var& gates, const Var& ups, Activation activation);
  /// Of each `width` values of a row, along which `weight` repeats; it may be empty. With a bias it
  /// is LayerNorm.
  Var normalise(const Var& x, size_t width, std::span<const float> weight,
                std::span<const float> bias, float epsilon);
  /// `rotations` are a row of cosines, then sines, for each position.
  Var rotate(const Var& x, const Var& rotations, const Attention& op, int head_dim);
  /// Column i of the result is column `columns[i]` of x.
  Var gather(const Var& x, const std::vector<int>& columns);
  /// `whole` with column i of `part` in place of its column `columns[i]`.
  Var scatter(const Var& whole, const Var& part, const std::vector<int>& columns);

  /// For a result that was computed elsewhere, without `op`'s gates.
  Var attention(Matrix result, const Var& queries, const Var& keys, const Var& values,
                const Attention& op, int head_dim, std::span<const float> sinks);
  /// For the result of an op without a derivative. Each input gets noise, of the size that it would
  /// if a relative error in it reached the result times the input's gain.
  Var estimate(Matrix result, const std::vector<std::pair<Var, float>>& gains);

 private:
  template <typename Function>
  Var map(const Var& x, Function value_and_slope);
  /// Calls body(row, column) for every value.
  template <typename Body>
  void for_each(const Matrix& shape, Body body);

  ThreadPool& pool_;
  std::vector<std::pair<Var, std::function<void(const Matrix&)>>> steps_;
};

}  // namespace tokenmill::quantize
