kix.problem @transpose version 1 axes(rows = 8192, columns = 4096) {
  %x = kix.input f32[rows, columns]
  %y = kix.permute(%x, order = [1, 0])
  kix.output %y
}
