// RUN: kix-opt %s --kix-fuse | FileCheck %s

// CHECK-LABEL: @softmax_joins_the_chain
//       CHECK:   kix.fused chain
//       CHECK:     softmax = "nan"
//   CHECK-NOT:   kix.fused
kix.problem @softmax_joins_the_chain version 1 {
  %q = kix.input f32[9, 8]
  %k = kix.input f32[8, 7]
  %v = kix.input f32[7, 6]
  %scores = kix.matmul(%q, %k)
  %weights = kix.softmax(%scores, axis = 1)
  %y = kix.matmul(%weights, %v)
  kix.output %y
}

// CHECK-LABEL: @attention_gives_zero_for_masked_rows
//       CHECK:   kix.fused chain
//       CHECK:     softmax = "zero"
//   CHECK-NOT:   kix.fused
kix.problem @attention_gives_zero_for_masked_rows version 1 {
  %x = kix.input f32[1, 2, 9, 8]
  %y = kix.attention(%x, %x, %x, causal = true)
  kix.output %y
}

// CHECK-LABEL: @softmax_across_the_queries_does_not
//   CHECK-NOT:   softmax =
kix.problem @softmax_across_the_queries_does_not version 1 {
  %x = kix.input f32[9, 9]
  %scores = kix.matmul(%x, %x)
  %weights = kix.softmax(%scores, axis = 0)
  %y = kix.matmul(%weights, %x)
  kix.output %y
}

// CHECK-LABEL: @weights_with_a_second_user_do_not
//   CHECK-NOT:   kix.fused chain
kix.problem @weights_with_a_second_user_do_not version 1 {
  %x = kix.input f32[9, 9]
  %scores = kix.matmul(%x, %x)
  %weights = kix.softmax(%scores, axis = 1)
  %y = kix.matmul(%weights, %x)
  kix.output %y, %weights
}

// CHECK-LABEL: @work_after_the_softmax_does_not
//   CHECK-NOT:   softmax =
kix.problem @work_after_the_softmax_does_not version 1 {
  %x = kix.input f32[9, 9]
  %scores = kix.matmul(%x, %x)
  %weights = kix.softmax(%scores, axis = 1)
  %roots = kix.elementwise sqrt(%weights)
  %y = kix.matmul(%roots, %x)
  kix.output %y
}

// CHECK-LABEL: @wide_layers_stay_apart
//   CHECK-NOT:   kix.fused chain
kix.problem @wide_layers_stay_apart version 1 {
  %x = kix.input f32[1024, 1024]
  %hidden = kix.matmul(%x, %x)
  %active = kix.elementwise relu(%hidden)
  %y = kix.matmul(%active, %x)
  kix.output %y
}
