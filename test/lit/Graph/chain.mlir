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

// CHECK-LABEL: @only_narrow_layers_are_chained
//       CHECK:   kix.fused chain "2.linear.chain"
//       CHECK:   kix.fused contract "3.linear"
//       CHECK:   kix.fused contract "5.linear"
kix.problem @only_narrow_layers_are_chained version 1 {
  %x = kix.input f32[4096, 64]
  %a = kix.parameter "a" f32[256, 64]
  %b = kix.parameter "b" f32[64, 256]
  %c = kix.parameter "c" f32[256, 64]
  %d = kix.parameter "d" f32[192, 256]
  %first = kix.linear(%x, %a)
  %active = kix.elementwise relu(%first)
  %narrow = kix.linear(%active, %b)
  %second = kix.linear(%narrow, %c)
  %again = kix.elementwise relu(%second)
  %wide = kix.linear(%again, %d)
  kix.output %wide, %narrow
}
