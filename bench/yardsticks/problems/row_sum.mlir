kix.problem @row_sum version 1 axes(rows = 2048, columns = 16384) {
  %x = kix.input f32[rows, columns]
  %y = kix.reduction sum(%x, axes = 1)
  kix.output %y
}
