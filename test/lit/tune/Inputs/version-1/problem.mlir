kix.problem @shifted version 1 axes(rows = 3, columns = 5) {
  %x = kix.input f32[rows, columns] uniform(0, 1)
  %bias = kix.parameter "bias" f32[columns] normal(0, 1)
  %y = kix.elementwise add(%x, %bias)
  kix.output %y
}
