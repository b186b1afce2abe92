// RUN: kix-opt %s --kix-fuse --mlir-print-local-scope | FileCheck %s

// CHECK-LABEL: @statistics_leave_parts
//       CHECK:   kix.fused contract_folds "0.matmul.folds"
//       CHECK:     kix.fold moments over [200000, 1] {in_parts, {{.*}} : tensor<1x48xf32>
//       CHECK:     math.rsqrt
//       CHECK:   kix.fused map
//   CHECK-NOT:   kix.fused
//       CHECK:   kix.output
kix.problem @statistics_leave_parts version 1 {
  %x = kix.input f32[200000, 64]
  %w = kix.input f32[64, 48]
  %y = kix.matmul(%x, %w)
  %normed = kix.batch_norm(%y)
  kix.output %normed
}

// CHECK-LABEL: @softmax_of_few_columns_is_an_epilogue
//       CHECK:   kix.fused contract_folds "0.matmul.folds" : tensor<1000x40xf32>
//   CHECK-NOT:   {{in_parts|kix.fused}}
//       CHECK:   kix.output
kix.problem @softmax_of_few_columns_is_an_epilogue version 1 {
  %x = kix.input f32[1000, 64]
  %w = kix.input f32[64, 40]
  %y = kix.matmul(%x, %w)
  %shares = kix.softmax(%y, axis = 1)
  kix.output %shares
}

// CHECK-LABEL: @softmax_of_many_columns_is_not
//       CHECK:   kix.fused contract "0.matmul"
//       CHECK:   kix.fused rows
kix.problem @softmax_of_many_columns_is_not version 1 {
  %x = kix.input f32[1000, 64]
  %w = kix.input f32[64, 1000]
  %y = kix.matmul(%x, %w)
  %shares = kix.softmax(%y, axis = 1)
  kix.output %shares
}

// CHECK-LABEL: @fold_of_a_slice_is_no_epilogue
//       CHECK:   kix.fused contract "0.matmul"
//       CHECK:   kix.fused fold
kix.problem @fold_of_a_slice_is_no_epilogue version 1 {
  %x = kix.input f32[1000, 64]
  %w = kix.input f32[64, 100]
  %y = kix.matmul(%x, %w)
  %most = kix.slice(%y, axis = 1, end = 90)
  %peak = kix.reduction max(%most, axes = 1)
  kix.output %peak
}

// CHECK-LABEL: @short_softmax_is_computed_in_its_reader
//   CHECK-NOT:   kix.fused rows
//       CHECK:   kix.fused contract
//       CHECK:     kix.fold max over [48] {inlined
//       CHECK:     kix.fold sum over [48] {inlined
//       CHECK:     kix.contract
kix.problem @short_softmax_is_computed_in_its_reader version 1 {
  %scores = kix.input f32[500, 100, 48]
  %x = kix.input f32[500, 256, 100]
  %shares = kix.softmax(%scores, axis = 2)
  %y = kix.matmul(%x, %shares)
  kix.output %y
}

// CHECK-LABEL: @softmax_with_a_second_reader_is_not
//       CHECK:   kix.fused rows
//   CHECK-NOT:   inlined
//       CHECK:   kix.output
kix.problem @softmax_with_a_second_reader_is_not version 1 {
  %scores = kix.input f32[500, 100, 48]
  %x = kix.input f32[500, 256, 100]
  %shares = kix.softmax(%scores, axis = 2)
  %y = kix.matmul(%x, %shares)
  kix.output %y, %shares
}

// CHECK-LABEL: @pooled_norm_stays_on_chip_and_is_stored_as_half
//       CHECK:   kix.fused resident "0.batch_norm.fold.resident" : tensor<{{.*}}64x32x64x64xf16>
//       CHECK:   kix.fused contract
kix.problem @pooled_norm_stays_on_chip_and_is_stored_as_half version 1 {
  %x = kix.input f32[64, 32, 128, 128]
  %w = kix.input f32[16, 32, 1, 1]
  %normed = kix.batch_norm(%x)
  %active = kix.elementwise relu(%normed)
  %pooled = kix.pool avg(%active, window = 2, stride = 2)
  %y = kix.conv(%pooled, %w)
  kix.output %y
}

// CHECK-LABEL: @fp32_product_reads_no_half
//       CHECK:   kix.fused resident
//   CHECK-NOT:   f16
//       CHECK:   kix.output
kix.problem @fp32_product_reads_no_half version 1 {
  %x = kix.input f32[64, 32, 128, 128]
  %w = kix.input f32[64, 16]
  %normed = kix.batch_norm(%x)
  %pooled = kix.pool max(%normed, window = 2, stride = 2)
  %y = kix.matmul(%pooled, %w)
  kix.output %y
}

// CHECK-LABEL: @unbounded_map_is_no_half
//       CHECK:   kix.fused resident
//   CHECK-NOT:   f16
//       CHECK:   kix.output
kix.problem @unbounded_map_is_no_half version 1 {
  %x = kix.input f32[64, 32, 128, 128]
  %w = kix.input f32[16, 32, 1, 1]
  %normed = kix.batch_norm(%x)
  %active = kix.elementwise exp(%normed)
  %pooled = kix.pool avg(%active, window = 2, stride = 2)
  %y = kix.conv(%pooled, %w)
  kix.output %y
}

// CHECK-LABEL: @second_user_reads_no_half
//       CHECK:   kix.fused resident
//   CHECK-NOT:   f16
//       CHECK:   kix.output
kix.problem @second_user_reads_no_half version 1 {
  %x = kix.input f32[64, 32, 128, 128]
  %w = kix.input f32[16, 32, 1, 1]
  %normed = kix.batch_norm(%x)
  %pooled = kix.pool avg(%normed, window = 2, stride = 2)
  %y = kix.conv(%pooled, %w)
  kix.output %y, %pooled
}

// CHECK-LABEL: @overlapping_windows_are_not_resident
//   CHECK-NOT:   kix.fused resident
//       CHECK:   kix.output
kix.problem @overlapping_windows_are_not_resident version 1 {
  %x = kix.input f32[64, 32, 128, 128]
  %normed = kix.batch_norm(%x)
  %y = kix.pool max(%normed, window = 3, stride = 2, padding = 1)
  kix.output %y
}

// CHECK-LABEL: @row_far_larger_than_the_card_is_not_resident
//   CHECK-NOT:   kix.fused resident
//       CHECK:   kix.output
kix.problem @row_far_larger_than_the_card_is_not_resident version 1 {
  %x = kix.input f32[256, 8, 512, 512]
  %y = kix.batch_norm(%x)
  kix.output %y
}

// CHECK-LABEL: @parts_are_stored_in_place
//       CHECK:   kix.fused contract "0.conv" : tensor<2x12x9x9xf32>
//       CHECK:   kix.fused contract "1.conv" : tensor<2x12x9x9xf32>
//       CHECK:     kix.store {{.*}} -> (d0, d1 + 8, d2, d3)>]
//       CHECK:   kix.fused join
kix.problem @parts_are_stored_in_place version 1 {
  %x = kix.input f32[2, 3, 9, 9]
  %w1 = kix.input f32[8, 3, 1, 1]
  %w2 = kix.input f32[4, 3, 3, 3]
  %a = kix.conv(%x, %w1)
  %b = kix.conv(%x, %w2, padding = 1)
  %active = kix.elementwise relu(%b)
  %y = kix.cat(%a, %active, axis = 1)
  kix.output %y
}

// CHECK-LABEL: @inputs_are_not_joined
//   CHECK-NOT:   kix.fused join
//       CHECK:   kix.output
kix.problem @inputs_are_not_joined version 1 {
  %a = kix.input f32[20, 30]
  %b = kix.input f32[20, 50]
  %both = kix.cat(%a, %b, axis = 1)
  %y = kix.elementwise tanh(%both)
  kix.output %y
}

// CHECK-LABEL: @cheap_product_is_repeated_for_its_statistics
//       CHECK:   kix.fused contract_folds "0.matmul.again.folds" : tensor<96xf32>, tensor<96xf32> {
//       CHECK:   kix.fused contract "0.matmul" : tensor<1000000x96xf32>
//   CHECK-NOT:   kix.fused
//       CHECK:   kix.output
kix.problem @cheap_product_is_repeated_for_its_statistics version 1 {
  %x = kix.input f32[1000000, 16]
  %w = kix.input f32[16, 96]
  %y = kix.matmul(%x, %w)
  %active = kix.elementwise tanh(%y)
  %normed = kix.batch_norm(%active)
  kix.output %normed
}

// CHECK-LABEL: @product_that_is_stored_anyway_is_not
//   CHECK-NOT:   again
//       CHECK:   kix.output
kix.problem @product_that_is_stored_anyway_is_not version 1 {
  %x = kix.input f32[1000000, 16]
  %w = kix.input f32[16, 96]
  %y = kix.matmul(%x, %w)
  %normed = kix.batch_norm(%y)
  kix.output %normed, %y
}
