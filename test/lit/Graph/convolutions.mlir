// RUN: kix-opt %s --kix-fuse --mlir-print-local-scope | FileCheck %s

// The last row is in no window, and is not computed.
// CHECK-LABEL: @pool_is_an_epilogue
//       CHECK:   kix.fused contract_folds "0.conv.folds" : tensor<8x16x16x16xf32>
//       CHECK:     kix.contract {{.*}}kix.windows = array<i64: 3, 5>{{.*}} tensor<8x16x16x2x16x2xf32>
//   CHECK-NOT:   kix.fused
//       CHECK:   kix.output
kix.problem @pool_is_an_epilogue version 1 {
  %x = kix.input f32[8, 16, 35, 34]
  %w = kix.input f32[16, 16, 3, 3]
  %sums = kix.conv(%x, %w)
  %active = kix.elementwise tanh(%sums)
  %y = kix.pool max(%active, window = 2)
  kix.output %y
}

// CHECK-LABEL: @overlapping_windows_are_not
//   CHECK-NOT:   {{kix.windows|contract_folds}}
//       CHECK:   kix.output
kix.problem @overlapping_windows_are_not version 1 {
  %x = kix.input f32[8, 16, 35, 34]
  %w = kix.input f32[16, 16, 3, 3]
  %sums = kix.conv(%x, %w)
  %y = kix.pool max(%sums, window = 3, stride = 2)
  kix.output %y
}

// CHECK-LABEL: @windows_with_gaps_are_not
//   CHECK-NOT:   {{kix.windows|contract_folds}}
//       CHECK:   kix.output
kix.problem @windows_with_gaps_are_not version 1 {
  %x = kix.input f32[8, 16, 35, 34]
  %w = kix.input f32[16, 16, 3, 3]
  %sums = kix.conv(%x, %w)
  %y = kix.pool max(%sums, window = 2, stride = 3)
  kix.output %y
}

// CHECK-LABEL: @padded_windows_are_not
//   CHECK-NOT:   {{kix.windows|contract_folds}}
//       CHECK:   kix.output
kix.problem @padded_windows_are_not version 1 {
  %x = kix.input f32[8, 16, 35, 34]
  %w = kix.input f32[16, 16, 3, 3]
  %sums = kix.conv(%x, %w)
  %y = kix.pool max(%sums, window = 2, padding = 1)
  kix.output %y
}

// CHECK-LABEL: @overhanging_windows_are_not
//   CHECK-NOT:   {{kix.windows|contract_folds}}
//       CHECK:   kix.output
kix.problem @overhanging_windows_are_not version 1 {
  %x = kix.input f32[8, 16, 35, 34]
  %w = kix.input f32[16, 16, 3, 3]
  %sums = kix.conv(%x, %w)
  %y = kix.pool max(%sums, window = 2, ceil_mode = true)
  kix.output %y
}

// CHECK-LABEL: @pool_with_a_second_user_is_not
//   CHECK-NOT:   {{kix.windows|contract_folds}}
//       CHECK:   kix.output
kix.problem @pool_with_a_second_user_is_not version 1 {
  %x = kix.input f32[8, 16, 35, 34]
  %w = kix.input f32[16, 16, 3, 3]
  %sums = kix.conv(%x, %w)
  %y = kix.pool max(%sums, window = 2)
  kix.output %y, %sums
}

// CHECK-LABEL: @fold_of_one_axis_is_not
//   CHECK-NOT:   {{kix.windows|contract_folds}}
//       CHECK:   kix.output
kix.problem @fold_of_one_axis_is_not version 1 {
  %x = kix.input f32[8, 16, 35, 34]
  %w = kix.input f32[16, 16, 3, 3]
  %sums = kix.conv(%x, %w)
  %y = kix.reduction max(%sums, axes = 3)
  kix.output %y
}

// CHECK-LABEL: @strided_transposed_is_one_region
//       CHECK:   kix.fused contract "0.conv_transpose"
//       CHECK:     kix.contract convolution over [16, 2, 2] {{.*}} tensor<8x16x69x67xf32>
//   CHECK-NOT:   kix.fused
//       CHECK:   kix.output
kix.problem @strided_transposed_is_one_region version 1 {
  %x = kix.input f32[8, 16, 35, 34]
  %w = kix.input f32[16, 16, 3, 3]
  %sums = kix.conv_transpose(%x, %w, stride = 2, padding = 1)
  %y = kix.elementwise relu(%sums)
  kix.output %y
}
