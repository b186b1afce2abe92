kix.problem @bias_gelu version 1 axes(rows = 8192, columns = 4096) {
  %x = kix.input f32[rows, columns] normal(0, 1)
  %bias = kix.parameter "bias" f32[columns]
  %shifted = kix.elementwise add(%x, %bias)
  %y = kix.elementwise gelu_tanh(%shifted)
  kix.output %y
}
