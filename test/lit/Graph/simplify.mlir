// RUN: kix-opt %s --kix-simplify --mlir-print-local-scope | FileCheck %s

// CHECK-LABEL: @views_become_index_maps
//       CHECK:   %[[X:.+]] = kix.input
//  CHECK-NEXT:   kix.fold sum
//  CHECK-NEXT:     kix.read %[[X]] at affine_map<(d0, d1, d2) -> (d2 + 1, d0 * 3 + d1)>
kix.problem @views_become_index_maps version 1 {
  %x = kix.input f32[5, 6]
  %tail = kix.slice(%x, axis = 0, start = 1)
  %turned = kix.permute(%tail, order = [1, 0])
  %split = kix.reshape(%turned, shape = [2, 3, 4])
  %y = kix.reduction sum(%split, axes = 2)
  kix.output %y
}

// Past the slice lies more of %x, where the padding must be zero.
// CHECK-LABEL: @padding_of_a_slice_is_masked
//       CHECK:   kix.contract
//   CHECK-DAG:     %[[READ:.+]] = kix.read
//   CHECK-DAG:     %[[INSIDE:.+]] = kix.inside
//       CHECK:     arith.select %[[INSIDE]], %[[READ]]
kix.problem @padding_of_a_slice_is_masked version 1 {
  %x = kix.input f32[1, 2, 9]
  %w = kix.input f32[3, 2, 3]
  %head = kix.slice(%x, axis = 2, end = 5)
  %y = kix.conv(%head, %w, padding = 1)
  kix.output %y
}

// CHECK-LABEL: @padding_of_a_transpose_needs_no_mask
//   CHECK-NOT:   kix.inside
//       CHECK:   kix.output
kix.problem @padding_of_a_transpose_needs_no_mask version 1 {
  %x = kix.input f32[1, 9, 2]
  %w = kix.input f32[3, 2, 3]
  %turned = kix.permute(%x, order = [0, 2, 1])
  %y = kix.conv(%turned, %w, padding = 1)
  kix.output %y
}

// CHECK-LABEL: @constant_triangle_is_an_outermost_test
//   CHECK-DAG:   %[[ZERO:.+]] = arith.constant 0.0
//   CHECK-DAG:   %[[LOWER:.+]] = kix.inside affine_set<(d0, d1) : (d0 - d1 >= 0)>
//       CHECK:   %[[ACTIVE:.+]] = arith.maximumf
//  CHECK-NEXT:   %[[MASKED:.+]] = arith.select %[[LOWER]], %[[ACTIVE]], %[[ZERO]]
//  CHECK-NEXT:   kix.emit %[[MASKED]]
kix.problem @constant_triangle_is_an_outermost_test version 1 {
  %x = kix.input f32[7, 7]
  %ones = kix.fill(shape = [7, 7], value = 1)
  %lower = kix.triangle lower(%ones)
  %mask = kix.constant(%lower, key = "mask")
  %future = kix.elementwise eq(%mask, 0)
  %masked = kix.elementwise where(%future, -inf, %x)
  %y = kix.elementwise relu(%masked)
  kix.output %y
}

// CHECK-LABEL: @parameter_is_never_a_test
//   CHECK-NOT:   kix.inside
//       CHECK:   arith.cmpf
kix.problem @parameter_is_never_a_test version 1 {
  %x = kix.input f32[7, 7]
  %mask = kix.parameter "mask" f32[7, 7] constant(1)
  %future = kix.elementwise eq(%mask, 0)
  %y = kix.elementwise where(%future, 0, %x)
  kix.output %y
}

// CHECK-LABEL: @compared_positions_are_a_test
//       CHECK:   kix.inside affine_set<(d0, d1) : (d0 - d1 + 1 >= 0)>
//   CHECK-NOT:   arith.cmpi
kix.problem @compared_positions_are_a_test version 1 {
  %x = kix.input f32[7, 7]
  %columns = kix.iota(length = 7)
  %rows = kix.reshape(%columns, shape = [7, 1])
  %limit = kix.elementwise add(%rows, 2)
  %near = kix.elementwise lt(%columns, %limit)
  %y = kix.elementwise where(%near, %x, 0)
  kix.output %y
}

// CHECK-LABEL: @equal_ops_merge_and_dead_ones_go
//       CHECK:   %[[SUM:.+]] = kix.fold sum
//   CHECK-NOT:   kix.{{fold|contract}}
//       CHECK:   kix.output %[[SUM]], %[[SUM]]
kix.problem @equal_ops_merge_and_dead_ones_go version 1 {
  %x = kix.input f32[5, 5]
  %a = kix.reduction sum(%x, axes = 1)
  %b = kix.reduction sum(%x, axes = 1)
  %dead = kix.matmul(%x, %x)
  kix.output %a, %b
}

// CHECK-LABEL: @slice_narrows_its_producer
//       CHECK:   kix.contract {{.*}} : tensor<2x3xf32>
//  CHECK-NEXT:     (d0 + 7, d2)
kix.problem @slice_narrows_its_producer version 1 {
  %x = kix.input f32[9, 4]
  %w = kix.input f32[4, 3]
  %y = kix.matmul(%x, %w)
  %last = kix.slice(%y, axis = 0, start = 7)
  kix.output %last
}
