// Row-major bf16 matrices.
kix.problem @matmul_bf16 version 1 axes(m = 4096, n = 4096, k = 4096) {
  %a = kix.input bf16[m, k]
  %b = kix.input bf16[k, n]
  %y = kix.matmul(%a, %b)
  kix.output %y
}
