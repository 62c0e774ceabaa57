// The product of matrices that all of cuBLAS is made from. It is checked as a copy is.
#pragma once

#include <opbook/sim/libraries.h>

#include "../matrices.h"
#include "transfers.h"

namespace opbook::sim {

// One matrix of a product, as runs of neighbouring elements.
class Operand {
 public:
  Operand(const Strided& matrix, int64_t rows, int64_t columns, Kind kind)
      : matrix_(matrix), rows_(rows), columns_(columns), type_(element_of(matrix.type)) {
    const bool runs_down = matrix.row_step == 1 && (matrix.column_step != 1 || rows >= columns);
    const int64_t step = runs_down ? matrix.column_step : matrix.row_step, size = bytes_of(type_);
    const int64_t count = runs_down ? columns : rows;
    end_ = End(static_cast<const char*>(matrix.data) + (step < 0) * (count - 1) * step * size,
               std::abs(step) * size, kind, step ? count : 1, (runs_down ? rows : columns) * size);
  }

  End& end() { return end_; }

  // Row by row.
  std::vector<double> read(const Request& request) const {
    std::vector<double> values(rows_ * columns_);
    Array& array = *end_.array;
    for_each([&](char* element, size_t index) {
      if (array.is_unwritten(element - array.data, bytes_of(type_))) {
        report_unwritten(array, element - array.data, bytes_of(type_), Kind::read, request.caller,
                         request.function);
      }
      values[index] = read_element(type_, element, 0);
    });
    return values;
  }

  void write(const std::vector<double>& values) const {
    for_each([&](char* element, size_t index) {
      write_element(type_, element, 0, values[index]);
      end_.array->unwritten.write(element - end_.array->data, bytes_of(type_));
    });
  }

 private:
  static Element element_of(cudaDataType type) {
    switch (type) {
      case CUDA_R_16F:
        return Element::f16;
      case CUDA_R_16BF:
        return Element::bf16;
      case CUDA_R_64F:
        return Element::f64;
      case CUDA_R_8I:
        return Element::s8;
      case CUDA_R_8U:
        return Element::u8;
      case CUDA_R_32I:
        return Element::s32;
      default:
        return Element::f32;
    }
  }

  template <class Visit>
  void for_each(const Visit& visit) const {
    char* const first = static_cast<char*>(const_cast<void*>(matrix_.data));
    for (int64_t row = 0, index = 0; row < rows_; ++row) {
      for (int64_t column = 0; column < columns_; ++column) {
        const int64_t offset = row * matrix_.row_step + column * matrix_.column_step;
        visit(first + offset * bytes_of(type_), index++);
      }
    }
  }

  Strided matrix_;
  int64_t rows_, columns_;
  Element type_;
  End end_{nullptr, 0, Kind::read, 0, 0};
};

// sums += alpha a b. A block of b stays in the cache while all rows pass over it.
inline void add_product(const Gemm& gemm, const double* a, const double* b, double* sums) {
  typedef double Two __attribute__((vector_size(16), aligned(8)));  // clang aligns no `using`
  constexpr int64_t kBlock = 128;
  for (int64_t top = 0; top < gemm.k; top += kBlock) {
    for (int64_t left = 0; left < gemm.n; left += kBlock) {
      const int64_t bottom = std::min(top + kBlock, gemm.k),
                    width = std::min(kBlock, gemm.n - left);
      for (int64_t row = 0; row < gemm.m; ++row) {
        for (int64_t k = top; k < bottom; ++k) {
          const double scale = gemm.alpha * a[row * gemm.k + k], *from = b + k * gemm.n + left;
          double* const to = sums + row * gemm.n + left;
          for (int64_t at = 0; at + 1 < width; at += 2)
            *(Two*)(to + at) += scale * *(Two*)(from + at);
          if (width % 2) to[width - 1] += scale * from[width - 1];
        }
      }
    }
  }
}

inline cudaError_t run_gemm(const Request& request, cudaStream_t handle, const Gemm& gemm) {
  if (gemm.m <= 0 || gemm.n <= 0) return cudaSuccess;
  OPBOOK_STREAM(stream, handle);
  if (stream->capture) {
    return stream->record(
        [gemm](const Request& replay, cudaStream_t lane) { return run_gemm(replay, lane, gemm); });
  }
  Operand a(gemm.a, gemm.m, gemm.k, Kind::read), b(gemm.b, gemm.k, gemm.n, Kind::read);
  Operand c(gemm.c, gemm.m, gemm.n, Kind::write);
  const bool reads_a = gemm.k && gemm.alpha != 0, reads_b = reads_a && !gemm.has_ones;
  std::vector<End> ends;
  const Rows rows{request, 0, 0, handle, true};
  for (Operand* operand : {reads_a ? &a : nullptr, reads_b ? &b : nullptr, &c}) {
    if (!operand) continue;
    // On a GPU its kernel would crash, so this is a finding whoever reads the result.
    if (const cudaError_t error = rows.locate(operand->end(), Side::device)) {
      return here.has_just_failed = false, here.failure->report(), error;
    }
    ends.push_back(operand->end());
  }
  OPBOOK_TRY(rows.enqueue(ends, false));
  std::vector<double> sums(gemm.m * gemm.n);
  if (gemm.beta != 0) sums = c.read(request);
  for (double& sum : sums) sum *= gemm.beta;
  if (reads_a) {
    const auto right = reads_b ? b.read(request) : std::vector<double>(gemm.k * gemm.n, 1);
    add_product(gemm, a.read(request).data(), right.data(), sums.data());
  }
  return c.write(sums), cudaSuccess;
}

cudaError_t opbook_gemm(const char* function, cudaStream_t stream, const Gemm& gemm) {
  const Request request(function, OPBOOK_CALLER);
  OPBOOK_TRY(sticky_error);
  return run_gemm(request, stream, gemm);
}

cudaError_t opbook_refuse(const char* function, const char* reason) {
  const Request request(function, OPBOOK_CALLER);
  // Only the runtime's own functions leave their errors for cudaGetLastError.
  const cudaError_t last = here.last_error;
  request.fail(cudaErrorInvalidValue, Finding("api")
                                          .at(request.caller)
                                          .with_text("error", "invalid value")
                                          .says("%s fails, because %s", function, reason));
  if (std::strncmp(function, "cuda", 4)) here.last_error = last;
  return cudaErrorInvalidValue;
}

}  // namespace opbook::sim
