// RUN: kix-opt %s --split-input-file --kix-specialize=set=n=6 | FileCheck %s

// CHECK-LABEL: @expressions version 1 axes(k = 4, n = 6)
//  CHECK-NEXT:   %[[X:.+]] = kix.input normal(-1, 0.5) : tensor<3x1x15x4xf32>
//  CHECK-NEXT:   kix.elementwise clamp(%[[X]], 1e-05, 1.5, dtype = f32)
kix.problem @expressions version 1 axes(n = 100, k = 4) {
  %x = kix.input f32[n / 2, floor(n / k), (n - 1) * (k - 1), if(n - 6, 9, min(n, k))]
      normal(-1, 1 / sqrt(k))
  %y = kix.elementwise clamp(%x, 1e-5, n / k)
  kix.output %y
}

// -----

// CHECK-LABEL: @attributes_become_canonical
//       CHECK:   kix.reshape({{.*}}, shape = [1, 2, 6, 3])
//  CHECK-NEXT:   kix.pool max({{.*}}, dilation = [1, 1], {{.*}}, stride = [2, 2], window = [2, 2])
//  CHECK-NEXT:   kix.slice({{.*}}, axis = 2, end = 3, start = 1, step = 1) {origin = "2.slice"}
//  CHECK-SAME:   -> tensor<1x2x2x1xf16>
kix.problem @attributes_become_canonical version 1 axes(n = 1) {
  %x = kix.input f16[n, n]
  %image = kix.reshape(%x, shape = [1, 2, n, -1])
  %pooled = kix.pool max(%image, window = 2)
  %y = kix.slice(%pooled, axis = -2, start = -2)
  kix.output %y
}

// -----

// An op's origin does not move when a list before it grows.
// CHECK-LABEL: @lists_are_written_out
//       CHECK:   kix.parameter "w5" {{.*}} : tensor<5xf32>
//       CHECK:   kix.cat({{.*}}) {origin = "1.cat"} {{.*}} -> tensor<15xf32>
kix.problem @lists_are_written_out version 1 axes(n = 1) {
  %parts = kix.list i in n {
    %w = kix.parameter "w{i}" f32[i]
    %scaled = kix.elementwise mul(%w, i)
    kix.collect %scaled
  }
  %all = kix.cat(%parts)
  kix.output %all
}
