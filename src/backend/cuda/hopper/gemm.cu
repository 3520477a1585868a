#include "backend/cuda/hopper/gemm.h"

#include <cutlass/cutlass.h>
#include <cutlass/gemm/device/gemm_universal_adapter.h>

#include <cutlass/epilogue/collective/collective_builder.hpp>
#include <cutlass/gemm/collective/collective_builder.hpp>
#include <cutlass/gemm/kernel/gemm_universal.hpp>
#include <type_traits>

// In CUTLASS's terms the weights are A, the staged rows are B, and the sums are a column-major D.
// All six kernels share one file, since reading CUTLASS's headers takes longer than any of them.
namespace tokenmill::cuda {

template <GemmType kType, bool kLarge>
struct GemmKernel {
  static constexpr bool kHasBlocks = kType == GemmType::fp8_blocks;
  /// Scaling blocks takes a second set of sums, and two warp groups to hold a large tile of both.
  static constexpr bool kCooperates = kHasBlocks && kLarge;

  using Element =
      std::conditional_t<kType == GemmType::halves, cutlass::half_t, cutlass::float_e4m3_t>;
  static constexpr int kAlignment = 16 / sizeof(Element);
  static constexpr int kSumAlignment = 16 / sizeof(cutlass::half_t);

  using Tile = cute::Shape<cute::Int<gemm_tile(kType, kLarge).outputs>,
                           cute::Int<gemm_tile(kType, kLarge).rows>, cute::Int<8 * kAlignment>>;
  /// Two blocks with neighbouring outputs share each load of the rows.
  using Cluster = cute::Shape<cute::Int<kLarge ? 2 : 1>, cute::_1, cute::_1>;

  using Schedule = std::conditional_t<
      kHasBlocks,
      std::conditional_t<kCooperates,
                         cutlass::gemm::KernelTmaWarpSpecializedCooperativeFP8Blockwise,
                         cutlass::gemm::KernelTmaWarpSpecializedPingpongFP8Blockwise>,
      std::conditional_t<kType == GemmType::fp8,
                         cutlass::gemm::KernelTmaWarpSpecializedPingpongFP8FastAccum,
                         cutlass::gemm::KernelTmaWarpSpecializedPingpong>>;

  using Scales =
      cutlass::detail::Sm90BlockwiseScaleConfig<kScaleBlock, 1, kScaleBlock, cute::GMMA::Major::K,
                                                cute::GMMA::Major::MN>;
  template <typename Layout, typename ScaleLayout>
  using Operand = std::conditional_t<kHasBlocks, cute::tuple<Layout, ScaleLayout>, Layout>;

  using Epilogue = typename cutlass::epilogue::collective::CollectiveBuilder<
      cutlass::arch::Sm90, cutlass::arch::OpClassTensorOp, Tile, Cluster,
      cutlass::epilogue::collective::EpilogueTileAuto, float, float, void,
      cutlass::layout::ColumnMajor, kSumAlignment, cutlass::half_t, cutlass::layout::ColumnMajor,
      kSumAlignment,
      std::conditional_t<kCooperates, cutlass::epilogue::TmaWarpSpecializedCooperative,
                         cutlass::epilogue::TmaWarpSpecialized>,
      cutlass::epilogue::fusion::ScaledAcc<cutlass::half_t, float>>::CollectiveOp;

  using Mainloop = typename cutlass::gemm::collective::CollectiveBuilder<
      cutlass::arch::Sm90, cutlass::arch::OpClassTensorOp, Element,
      Operand<cutlass::layout::RowMajor, decltype(Scales::deduce_layoutSFA())>, kAlignment, Element,
      Operand<cutlass::layout::ColumnMajor, decltype(Scales::deduce_layoutSFB())>, kAlignment,
      float, Tile, Cluster,
      cutlass::gemm::collective::StageCountAutoCarveout<static_cast<int>(
          sizeof(typename Epilogue::SharedStorage))>,
      Schedule>::CollectiveOp;

  /// This scheduler gives each tile to one block, and never splits a sum.
  struct Kernel
      : cutlass::gemm::kernel::GemmUniversal<cute::Shape<int, int, int, int>, Mainloop, Epilogue,
                                             cutlass::gemm::PersistentScheduler> {};
};

template <GemmType kType, bool kLarge>
const char* try_tile(const GemmArgs& args, int multiprocessors, cudaStream_t stream) {
  using Chosen = GemmKernel<kType, kLarge>;
  using Gemm = cutlass::gemm::device::GemmUniversalAdapter<typename Chosen::Kernel>;
  typename Gemm::Arguments all{};
  all.mode = cutlass::gemm::GemmUniversalMode::kGemm;
  all.problem_shape = {static_cast<int>(args.outputs), args.rows, args.inputs, 1};
  all.hw_info.sm_count = multiprocessors;

  // The stride to a batch's next product stays 0, as there is only one.
  all.mainloop.ptr_A = static_cast<const typename Chosen::Element*>(args.weights);
  all.mainloop.ptr_B = static_cast<const typename Chosen::Element*>(args.staged);
  cute::get<0>(all.mainloop.dA) = args.inputs;
  cute::get<0>(all.mainloop.dB) = args.inputs;
  if constexpr (Chosen::kHasBlocks) {
    all.mainloop.ptr_SFA = args.weight_scales;
    all.mainloop.ptr_SFB = args.staged_scales;
    all.mainloop.layout_SFA = Chosen::Scales::tile_atom_to_shape_SFA(all.problem_shape);
    all.mainloop.layout_SFB = Chosen::Scales::tile_atom_to_shape_SFB(all.problem_shape);
  }
  all.epilogue.thread.alpha = args.factor;
  all.epilogue.ptr_D = reinterpret_cast<cutlass::half_t*>(args.sums);
  cute::get<1>(all.epilogue.dD) = args.outputs;

  if (Gemm::get_workspace_size(all) != 0) return "it asks for a workspace";
  cutlass::Status status = Gemm::can_implement(all);
  if (status == cutlass::Status::kSuccess) status = Gemm().run(all, nullptr, stream);
  return status == cutlass::Status::kSuccess ? nullptr : cutlassGetStatusString(status);
}

template <GemmType kType>
const char* try_type(const GemmArgs& args, int multiprocessors, cudaStream_t stream) {
  return args.is_large != 0 ? try_tile<kType, true>(args, multiprocessors, stream)
                            : try_tile<kType, false>(args, multiprocessors, stream);
}

const char* try_gemm(const GemmArgs& args, cudaStream_t stream) {
  // CUTLASS takes whatever error the thread last met for its own launch's.
  static_cast<void>(cudaGetLastError());
  int device = 0;
  int multiprocessors = 0;
  cudaError_t status = cudaGetDevice(&device);
  if (status == cudaSuccess) {
    status = cudaDeviceGetAttribute(&multiprocessors, cudaDevAttrMultiProcessorCount, device);
  }
  if (status != cudaSuccess) return cudaGetErrorString(status);
  if (args.type == GemmType::halves)
    return try_type<GemmType::halves>(args, multiprocessors, stream);
  if (args.type == GemmType::fp8) return try_type<GemmType::fp8>(args, multiprocessors, stream);
  return try_type<GemmType::fp8_blocks>(args, multiprocessors, stream);
}

}  // namespace tokenmill::cuda
