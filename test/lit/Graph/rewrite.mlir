// RUN: kix-opt %s --kix-rewrite --mlir-print-local-scope | FileCheck %s
// RUN: kix-opt %s --kix-rewrite='choose=1.pool.fold:hoist=false,1.pool.fold:unroll=0' \
// RUN:   | FileCheck %s --check-prefix=DECLINED
// RUN: not kix-opt %s --kix-rewrite='choose=1.pool.fold:hoist=3' 2>&1 | FileCheck %s --check-prefix=BAD

// BAD: graph choice '1.pool.fold:hoist' is 3, but must be one of [false,true]

// CHECK-LABEL: @pool_moves_before_a_pointwise_convolution
//       CHECK:   %[[POOLED:.+]] = kix.map {{.*}} : tensor<2x3x2x3xf32>
// CHECK-COUNT-4:   kix.read
//       CHECK:   kix.contract {{.*}} : tensor<2x5x2x3xf32>
//  CHECK-NEXT:     kix.read %[[POOLED]]
// DECLINED-LABEL: @pool_moves_before_a_pointwise_convolution
//       DECLINED:   kix.contract {{.*}} : tensor<2x5x4x6xf32>
//       DECLINED:   kix.fold sum over [2, 2]
kix.problem @pool_moves_before_a_pointwise_convolution version 1 {
  %x = kix.input f32[2, 3, 4, 6]
  %w = kix.input f32[5, 3, 1, 1]
  %bias = kix.input f32[5]
  %mixed = kix.conv(%x, %w, %bias)
  %y = kix.pool avg(%mixed, window = 2)
  kix.output %y
}

// CHECK-LABEL: @not_past_an_activation
//       CHECK:   kix.contract {{.*}} : tensor<2x5x4x6xf32>
kix.problem @not_past_an_activation version 1 {
  %x = kix.input f32[2, 3, 4, 6]
  %w = kix.input f32[5, 3, 1, 1]
  %mixed = kix.conv(%x, %w)
  %active = kix.elementwise relu(%mixed)
  %y = kix.pool avg(%active, window = 2)
  kix.output %y
}

// CHECK-LABEL: @not_past_padding
//       CHECK:   kix.contract {{.*}} : tensor<2x5x4x6xf32>
kix.problem @not_past_padding version 1 {
  %x = kix.input f32[2, 3, 4, 6]
  %w = kix.input f32[5, 3, 1, 1]
  %mixed = kix.conv(%x, %w)
  %y = kix.pool avg(%mixed, window = 2, padding = 1)
  kix.output %y
}

// CHECK-LABEL: @not_with_a_second_user
//       CHECK:   kix.contract {{.*}} : tensor<2x5x4x6xf32>
//   CHECK-NOT:   kix.contract
//       CHECK:   kix.output
kix.problem @not_with_a_second_user version 1 {
  %x = kix.input f32[2, 3, 4, 6]
  %w = kix.input f32[5, 3, 1, 1]
  %mixed = kix.conv(%x, %w)
  %y = kix.pool avg(%mixed, window = 2)
  kix.output %y, %mixed
}

// CHECK-LABEL: @not_a_maximum
//       CHECK:   kix.contract {{.*}} : tensor<2x5x4x6xf32>
kix.problem @not_a_maximum version 1 {
  %x = kix.input f32[2, 3, 4, 6]
  %w = kix.input f32[5, 3, 1, 1]
  %mixed = kix.conv(%x, %w)
  %y = kix.pool max(%mixed, window = 2)
  kix.output %y
}

// CHECK-LABEL: @not_where_both_operands_vary
//       CHECK:   kix.contract {{.*}} : tensor<7x3x5xf32>
kix.problem @not_where_both_operands_vary version 1 {
  %a = kix.input f32[7, 3, 6]
  %b = kix.input f32[7, 6, 5]
  %products = kix.matmul(%a, %b)
  %y = kix.reduction sum(%products, axes = 0)
  kix.output %y
}

// CHECK-LABEL: @not_with_a_weight_for_each_term
//       CHECK:   kix.contract {{.*}} : tensor<3x5xf32>
kix.problem @not_with_a_weight_for_each_term version 1 {
  %a = kix.input f32[3, 6]
  %b = kix.input f32[6, 5]
  %weights = kix.input f32[5]
  %products = kix.matmul(%a, %b)
  %weighted = kix.elementwise mul(%products, %weights)
  %y = kix.reduction sum(%weighted, axes = 1)
  kix.output %y
}

// CHECK-LABEL: @long_fold_stays
//       CHECK:   kix.fold max over [200]
kix.problem @long_fold_stays version 1 {
  %x = kix.input f32[200, 8]
  %y = kix.reduction max(%x, axes = 0)
  kix.output %y
}

// CHECK-LABEL: @short_softmax_stays
// CHECK-COUNT-2:   kix.fold
kix.problem @short_softmax_stays version 1 {
  %x = kix.input f32[3, 8]
  %y = kix.softmax(%x, axis = 0)
  kix.output %y
}

// CHECK-LABEL: @bias_along_the_sum_is_summed_apart
//       CHECK:   kix.contract {{.*}} : tensor<6xf32>
//       CHECK:   kix.fold sum over [200] {origin = "1.reduction.fold.offset"} : tensor<1xf32>
kix.problem @bias_along_the_sum_is_summed_apart version 1 {
  %x = kix.input f32[6, 50]
  %w = kix.input f32[200, 50]
  %bias = kix.input f32[200]
  %y = kix.linear(%x, %w, %bias)
  %mean = kix.reduction mean(%y, axes = 1)
  kix.output %mean
}

// CHECK-LABEL: @not_past_a_scale_along_the_sum
//       CHECK:   kix.contract {{.*}} : tensor<6x200xf32>
kix.problem @not_past_a_scale_along_the_sum version 1 {
  %x = kix.input f32[6, 50]
  %w = kix.input f32[50, 200]
  %scale = kix.input f32[200]
  %y = kix.matmul(%x, %w)
  %scaled = kix.elementwise mul(%y, %scale)
  %mean = kix.reduction mean(%scaled, axes = 1)
  kix.output %mean
}

// CHECK-LABEL: @long_sum_is_multiplied_as_a_matmul_is
//       CHECK:   kix.contract matmul {{.*}} : tensor<2x5xf32>
kix.problem @long_sum_is_multiplied_as_a_matmul_is version 1 {
  %x = kix.input f32[2, 6, 30]
  %w = kix.input f32[5, 6, 1]
  %mixed = kix.conv(%x, %w)
  %y = kix.reduction sum(%mixed, axes = 2)
  kix.output %y
}

// CHECK-LABEL: @a_mean_comes_from_the_moments_beside_it
//   CHECK-NOT:   kix.fold
//       CHECK:   %[[MOMENTS:.+]]:2 = kix.fold moments over [3, 70]
//   CHECK-NOT:   kix.fold
//       CHECK:   kix.read %[[MOMENTS]]#0
//  CHECK-NEXT:   kix.emit
//   CHECK-NOT:   kix.fold
//       CHECK:   kix.output
kix.problem @a_mean_comes_from_the_moments_beside_it version 1 {
  %x = kix.input f32[3, 5, 70]
  %mean = kix.reduction mean(%x, axes = [0, 2])
  %variance = kix.reduction var(%x, axes = [0, 2])
  kix.output %mean, %variance
}

// CHECK-LABEL: @not_a_sum_or_a_mean_of_other_terms
// CHECK-COUNT-2:   kix.fold sum
//       CHECK:   kix.fold moments
kix.problem @not_a_sum_or_a_mean_of_other_terms version 1 {
  %x = kix.input f32[200, 200]
  %sum = kix.reduction sum(%x, axes = 1)
  %mean = kix.reduction mean(%x, axes = 0)
  %variance = kix.reduction var(%x, axes = 1)
  kix.output %sum, %mean, %variance
}

// CHECK-LABEL: @only_a_sum_in_an_exponent_is_widened
//       CHECK:   kix.prefix sum along 1 {{.*}} : tensor<4x9xf64>
//       CHECK:   kix.prefix sum along 0 {{.*}} : tensor<4x9xf32>
kix.problem @only_a_sum_in_an_exponent_is_widened version 1 {
  %x = kix.input f32[4, 9]
  %along = kix.cumulative sum(%x, axis = 1)
  %across = kix.cumulative sum(%x, axis = 0)
  %bounded = kix.elementwise tanh(%across)
  %exponent = kix.elementwise sub(%along, %bounded)
  %y = kix.elementwise exp(%exponent)
  kix.output %y
}

// CHECK-LABEL: @a_tiny_matrix_needs_no_tensor_cores
//   CHECK-NOT:   kix.contract
//       CHECK:   kix.output
kix.problem @a_tiny_matrix_needs_no_tensor_cores version 1 {
  %mix = kix.input f32[6, 3, 3]
  %x = kix.input f32[6, 3, 500]
  %y = kix.matmul(%mix, %x)
  kix.output %y
}

// CHECK-LABEL: @a_softmax_of_sums_stays_in_f32
//   CHECK-NOT:   f64
//       CHECK:   kix.output
kix.problem @a_softmax_of_sums_stays_in_f32 version 1 {
  %x = kix.input f32[4, 90]
  %sums = kix.cumulative sum(%x, axis = 1)
  %y = kix.softmax(%sums, axis = 1)
  kix.output %y
}
