kix.problem @gemm version 1 axes(m = 300, n = 200, k = 352) {
  %a = kix.input f32[m, k] uniform(0, 1)
  %b = kix.input f32[k, n] uniform(0, 1)
  %c = kix.matmul(%a, %b)
  kix.output %c
}
