// RUN: kix-opt %s --kix-fuse | kix-opt --mlir-print-local-scope | FileCheck %s

// CHECK-LABEL: @epilogue_follows_a_transpose
//       CHECK:   %[[BOTH:.+]]:2 = kix.fused contract "0.matmul" : tensor<6x4xf32>, tensor<2x2x6xf32>
//       CHECK:     kix.store {{.*}} [affine_map<(d0, d1) -> (d0, d1)>, affine_map<(d0, d1) -> (d1 floordiv 2, d1 mod 2, d0)>]
//  CHECK-NEXT:   }
//  CHECK-NEXT:   kix.output %[[BOTH]]#1, %[[BOTH]]#0
kix.problem @epilogue_follows_a_transpose version 1 {
  %x = kix.input f32[6, 5]
  %w = kix.input f32[5, 4]
  %product = kix.matmul(%x, %w)
  %turned = kix.permute(%product, order = [1, 0])
  %split = kix.reshape(%turned, shape = [2, 2, 6])
  %y = kix.elementwise tanh(%split)
  kix.output %y, %product
}

// CHECK-LABEL: @neighbours_are_no_epilogue
//       CHECK:   kix.fused contract
//       CHECK:   kix.fused map
kix.problem @neighbours_are_no_epilogue version 1 {
  %x = kix.input f32[6, 6]
  %product = kix.matmul(%x, %x)
  %turned = kix.permute(%product, order = [1, 0])
  %y = kix.elementwise add(%product, %turned)
  kix.output %y
}

// The root is taken once for each channel, and the norm is the convolution's prologue.
// CHECK-LABEL: @batch_norm_splits_around_its_statistics
//       CHECK:   kix.fused fold "0.batch_norm.fold"
//       CHECK:     kix.map {{.*}} : tensor<8xf32>
//       CHECK:       math.rsqrt
//       CHECK:   kix.fused contract "2.conv"
//   CHECK-NOT:     math.rsqrt
//       CHECK:       arith.maximumf
//       CHECK:     } times {
//   CHECK-NOT:   kix.fused
//       CHECK:   kix.output
kix.problem @batch_norm_splits_around_its_statistics version 1 {
  %x = kix.input f32[64, 8, 128, 128]
  %w = kix.input f32[16, 8, 1, 1]
  %normed = kix.batch_norm(%x)
  %active = kix.elementwise relu(%normed)
  %y = kix.conv(%active, %w)
  kix.output %y
}

// CHECK-LABEL: @prologue_serves_every_tap
//   CHECK-NOT:   kix.fused map
//       CHECK:   kix.contract
//       CHECK:     math.erfc
kix.problem @prologue_serves_every_tap version 1 {
  %x = kix.input f32[64, 8, 128, 128]
  %w = kix.input f32[16, 8, 3, 3]
  %active = kix.elementwise gelu(%x)
  %y = kix.conv(%active, %w)
  kix.output %y
}

// CHECK-LABEL: @prologue_is_not_repeated_for_many_tiles
//       CHECK:   %[[ACTIVE:.+]] = kix.fused map
//       CHECK:   kix.contract
//  CHECK-NEXT:     kix.read %[[ACTIVE]]
//  CHECK-NEXT:     kix.emit
kix.problem @prologue_is_not_repeated_for_many_tiles version 1 {
  %x = kix.input f32[64, 8, 128, 128]
  %w = kix.input f32[512, 8, 3, 3]
  %active = kix.elementwise gelu(%x)
  %y = kix.conv(%active, %w)
  kix.output %y
}

// CHECK-LABEL: @softmax_on_any_axis_is_one_region
//       CHECK:   kix.fused rows "0.softmax.fold.rows" : tensor<3x50x7xf32>
//       CHECK:     kix.fold max over [50]
//       CHECK:     kix.fold sum over [50]
//   CHECK-NOT:   kix.fused
//       CHECK:   kix.output
kix.problem @softmax_on_any_axis_is_one_region version 1 {
  %x = kix.input f32[3, 50, 7]
  %shares = kix.softmax(%x, axis = 1)
  %y = kix.elementwise tanh(%shares)
  kix.output %y
}

// CHECK-LABEL: @few_long_rows_are_not_kept
//       CHECK:   kix.fused fold
//       CHECK:   kix.fused map
kix.problem @few_long_rows_are_not_kept version 1 {
  %x = kix.input f32[4, 40000000]
  %y = kix.layer_norm(%x)
  kix.output %y
}

// CHECK-LABEL: @update_that_reads_neighbours_is_staged
//       CHECK:   %[[NEXT:.+]] = kix.fused map
//       CHECK:   kix.fused update
//       CHECK:     kix.read %[[NEXT]]
kix.problem @update_that_reads_neighbours_is_staged version 1 {
  %x = kix.state "x" f32[4]
  %flipped = kix.flip(%x, axes = 0)
  %next = kix.elementwise add(%x, %flipped)
  %y = kix.fill(shape = [0], value = 0)
  kix.update %x to %next
  kix.output %y
}

// CHECK-LABEL: @update_waits_for_readers
//       CHECK:   kix.fused contract
//       CHECK:   kix.fused update
//       CHECK:     arith.addf
kix.problem @update_waits_for_readers version 1 {
  %x = kix.state "x" f32[6, 6]
  %next = kix.elementwise add(%x, 1)
  kix.update %x to %next
  %y = kix.matmul(%x, %x)
  kix.output %y
}

// CHECK-LABEL: @a_costly_epilogue_is_not_repeated_for_statistics
//       CHECK:   kix.fused contract_folds "0.conv.folds"
//       CHECK:   kix.fused contract "3.conv"
kix.problem @a_costly_epilogue_is_not_repeated_for_statistics version 1 {
  %x = kix.input f32[8, 64, 256, 256]
  %w = kix.input f32[64, 64, 3, 3]
  %v = kix.input f32[64, 64, 3, 3]
  %first = kix.conv(%x, %w)
  %cheap = kix.elementwise relu(%first)
  %total = kix.reduction sum(%cheap, axes = [0, 2, 3])
  %second = kix.conv(%x, %v)
  %costly = kix.elementwise gelu(%second)
  %sum = kix.reduction sum(%costly, axes = [0, 2, 3])
  kix.output %cheap, %total, %costly, %sum
}
