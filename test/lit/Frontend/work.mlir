// RUN: kix-opt %s --kix-print-work -o /dev/null | FileCheck %s --check-prefix=WRITTEN
// RUN: kix-opt %s --kix-simplify --kix-print-work -o /dev/null | FileCheck %s --check-prefix=DONE

// The convolution is dead, and with it go its input and its weight.
// WRITTEN: {"bytes":732.0,"convolution_flops":432.0,"matmul_flops":210.0}
//    DONE: {"bytes":284.0,"convolution_flops":0.0,"matmul_flops":210.0}
kix.problem @dead_convolution version 1 {
  %a = kix.input f32[3, 5]
  %b = kix.input f32[5, 7]
  %image = kix.input f32[1, 2, 50]
  %weight = kix.parameter "weight" f32[2, 2, 3]
  %dead = kix.conv(%image, %weight, stride = 3, padding = 2)
  %y = kix.matmul(%a, %b)
  kix.output %y
}
