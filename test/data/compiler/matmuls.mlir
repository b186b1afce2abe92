// Each way in which an operand reaches the tensor cores. The tests set the axes.

kix.problem @row_major version 1 axes(m = 70, n = 40, k = 72) {
  %a = kix.input f32[m, k]
  %b = kix.input f32[k, n]
  %y = kix.matmul(%a, %b)
  kix.output %y
}

kix.problem @transposed_with_epilogue version 1 axes(m = 70, n = 40, k = 72) {
  %a = kix.input f32[k, m]
  %w = kix.parameter "w" f32[n, k] normal(0, 0.1)
  %bias = kix.parameter "bias" f32[n]
  %turned = kix.permute(%a, order = [1, 0])
  %sums = kix.linear(%turned, %w, %bias)
  %y = kix.elementwise tanh(%sums)
  kix.output %y
}

kix.problem @bf16_row_major version 1 axes(m = 70, n = 40, k = 72) {
  %a = kix.input bf16[2, m, k]
  %b = kix.input bf16[k, n]
  %y = kix.matmul(%a, %b)
  kix.output %y
}

kix.problem @f16_column_major version 1 axes(m = 70, n = 40, k = 72) {
  %a = kix.input f16[k, m]
  %w = kix.parameter "w" f16[n, k] normal(0, 0.1)
  %turned = kix.permute(%a, order = [1, 0])
  %y = kix.linear(%turned, %w)
  kix.output %y
}

kix.problem @joined_heads version 1 axes(m = 70, n = 40, k = 72) {
  %heads = kix.input f32[2, m, k]
  %w = kix.parameter "w" f32[n, 2 * k] normal(0, 0.1)
  %by_row = kix.permute(%heads, order = [1, 0, 2])
  %joined = kix.reshape(%by_row, shape = [m, 2 * k])
  %y = kix.linear(%joined, %w)
  kix.output %y
}

kix.problem @with_a_residual version 1 axes(m = 70, n = 40, k = 72) {
  %x = kix.input f32[2, m, k]
  %residual = kix.input f32[2, m, n]
  %w = kix.parameter "w" f32[n, k] normal(0, 0.1)
  %sums = kix.linear(%x, %w)
  %y = kix.elementwise add(%sums, %residual)
  kix.output %y
}
