// Row-major fp32 matrices.
kix.problem @matmul version 1 axes(m = 4096, n = 4096, k = 4096) {
  %a = kix.input f32[m, k]
  %b = kix.input f32[k, n]
  %y = kix.matmul(%a, %b)
  kix.output %y
}
