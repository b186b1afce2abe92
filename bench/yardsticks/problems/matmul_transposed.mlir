// Both operands run along k.
kix.problem @matmul_transposed version 1 axes(m = 2048, n = 2048, k = 2048) {
  %a = kix.input f32[m, k]
  %b = kix.input f32[n, k]
  %y = kix.linear(%a, %b)
  kix.output %y
}
